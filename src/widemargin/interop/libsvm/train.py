"""svm-train."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_matrix

from widemargin.estimators.kernel import KernelMachine
from widemargin.estimators.parameters import check_parameters
from widemargin.interop.libsvm.columns import distinct, with_columns
from widemargin.interop.libsvm.conversion import KERNELS
from widemargin.interop.libsvm.data import read_libsvm
from widemargin.interop.libsvm.folds import listed_classes, splits
from widemargin.interop.libsvm.model import ESTIMATORS, record_of
from widemargin.interop.libsvm.predict import LAPLACE, Predictor, Say, Tally, density_marks
from widemargin.interop.libsvm.record import CLASSIFIERS, KERNEL_TYPES, REGRESSORS, SVM_TYPES, Record, write_record
from widemargin.interop.libsvm.summary import summary
from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import refusal

LAPLACE_FOLDS = 5


@dataclass(frozen=True)
class Settings:
    """svm-train's options."""

    kind: int  # -s
    kernel: int  # -t
    parameters: dict[str, float]  # by the estimators' names. As in LIBSVM, a model takes those that it has.
    probability: bool
    weights: list[tuple[float, float]]  # labels, and their factors on C

    @property
    def svm_type(self) -> str:
        return SVM_TYPES[self.kind]

    @property
    def kernel_type(self) -> str:
        return list(KERNEL_TYPES)[self.kernel]

    def estimator(self) -> KernelMachine:
        model = ESTIMATORS[self.svm_type](kernel=KERNELS[self.kernel_type])
        given = self.parameters | {"probability": self.probability}
        model.set_params(**{name: given[name] for name in given.keys() & model.get_params().keys()})
        check_parameters(model)
        return model


def train(data: StrPath, model: StrPath, settings: Settings, say: Say | None) -> None:
    """Fit a model to a file and write it. If `say` is None, the summary is not computed."""
    X, y, settings = _read(data, settings)
    record = _fit(X, y, settings, say)
    if settings.probability and settings.svm_type in REGRESSORS:
        record = replace(record, probA=np.array([scale := _laplace_scale(X, y, settings)]))
        if say:
            say(f"{LAPLACE} {scale:g}")
    write_record(record, model)
    if not _are_integers(record.label):
        warnings.warn("LIBSVM's own programs cannot read this model: its labels are not 32-bit integers", stacklevel=2)


def cross_validate(data: StrPath, folds: int, settings: Settings, say: Say | None) -> str:
    """The lines that give the score over so many folds."""
    X, y, settings = _read(data, settings)
    if folds > y.size:
        warnings.warn(f"there are only {y.size} rows, so each is a fold (leave-one-out)", stacklevel=2)
    tally = Tally()
    tally.add(_held_out(X, y, folds, settings, say), y)
    lines = tally.regression_lines() if settings.svm_type in REGRESSORS else [f"Accuracy = {tally.accuracy}"]
    return "\n".join(f"Cross Validation {line}" for line in lines)


def _are_integers(labels: Array) -> bool:
    return bool(((labels == np.rint(labels)) & (np.abs(labels + 0.5) <= 2**31)).all())


def _read(data: StrPath, settings: Settings) -> tuple[Matrix, Array, Settings]:
    """The rows, whose columns are the file's indices; their labels; and the settings with gamma settled."""
    settings.estimator()  # This reports a wrong option before a large file is read.
    X, y = read_libsvm(data, first_index=0)
    largest = X.shape[1] - 1
    if settings.kernel_type == "precomputed":
        serials = X[:, [0]].toarray()[:, 0]
        if (wrong := ~np.isin(serials, np.arange(1, min(largest, X.nnz) + 1))).any():
            cause = f"with -t 4, the label is followed by 0:N, where the serial number N is from 1 to {largest}"
            raise refusal(data, cause, f"row {wrong.argmax() + 1}")
    if settings.weights and settings.svm_type != "c_svc":
        warnings.warn("-w has no effect: as in LIBSVM, it is only for C-SVC (-s 0)", stacklevel=2)
        settings = replace(settings, weights=[])
    for label in sorted({label for label, _ in settings.weights if label not in y}):
        warnings.warn(f"class label {label:g} specified in weight is not found", stacklevel=2)
    gamma = settings.parameters["gamma"] or 1 / max(1, largest)
    return X, y, replace(settings, parameters=settings.parameters | {"gamma": gamma})


def _fit(X: Matrix, y: Array, settings: Settings, say: Say | None) -> Record:
    model, labels, order = settings.estimator(), np.empty(0), np.empty(0, np.intp)
    targets = y
    if settings.svm_type in CLASSIFIERS:
        labels, y, order = listed_classes(y)
        if labels.size == 1:
            return _one_label(labels, settings)
        # With the file's own labels, the estimator's messages can name them. It would take fractions for a quantity.
        names = labels.astype(np.int64) if _are_integers(labels) else np.arange(labels.size)
        targets = names[y]
        if settings.weights:
            factors = (math.prod(factor for label, factor in settings.weights if label == own) for own in labels)
            model.set_params(class_weight=dict(zip(names.tolist(), factors, strict=True)))
    if settings.kernel_type == "precomputed":
        require(20 * y.size**2, f"A kernel matrix of {y.size:,} rows")
        rows = X[:, X[:, [0]].toarray()[:, 0].astype(np.intp)].toarray()
    else:
        used, places = distinct(X.indices)
        rows = with_columns(X, places, max(1, used.size))
    record = record_of(model.fit(rows, targets), order)
    if say:
        say("\n".join(summary(model, record, rows, y, order)))
    if settings.probability and settings.svm_type == "one_class":
        record = replace(record, prob_density_marks=density_marks(model.decision_function(rows)))
    if settings.kernel_type == "precomputed":
        vectors = X[:, [0]][record.serials.astype(np.intp) - 1]
    else:
        vectors = with_columns(record.vectors, used[record.vectors.indices], X.shape[1])
    return replace(record, vectors=vectors, label=labels[order])


def _one_label(labels: Array, settings: Settings) -> Record:
    """LIBSVM's model with no problems, which always predicts its label."""
    warnings.warn("the training data has only one class", stacklevel=2)
    nothing = np.empty(0) if settings.probability else None
    parts = settings.svm_type, settings.kernel_type, settings.parameters, np.empty((0, 0)), csr_matrix((0, 1))
    return Record(*parts, rho=np.empty(0), label=labels, probA=nothing, probB=nothing, nr_sv=np.zeros(1))


def _held_out(X: Matrix, y: Array, folds: int, settings: Settings, say: Say | None) -> Array:
    """Each row's prediction by the model that was trained without its fold."""
    if y.size < 2:
        raise ValueError("cross-validation needs at least two rows")
    classify, predictions = settings.svm_type in CLASSIFIERS, np.empty(y.size)
    settings = replace(settings, probability=settings.probability and classify)
    for kept, held in splits(y, folds, classify):
        if not kept.size:
            raise ValueError("cross-validation needs a class with at least two rows")
        predictor = Predictor(_fit(X[kept], y[kept], settings, say), settings.probability)
        predictions[held] = predictor(X[held])[:, 0]
    return predictions


def _laplace_scale(X: Matrix, y: Array, settings: Settings) -> float:
    """The mean held-out error, without those past five standard deviations of the Laplace law that it first gives."""
    errors = np.abs(y - _held_out(X, y, LAPLACE_FOLDS, settings, None))
    return float(errors[errors <= 5 * math.sqrt(2) * errors.mean()].mean())
