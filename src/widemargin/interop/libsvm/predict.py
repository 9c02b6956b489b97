"""svm-predict."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_matrix

from widemargin.interop.libsvm.columns import distinct, located, with_columns
from widemargin.interop.libsvm.conversion import model_of
from widemargin.interop.libsvm.data import iter_libsvm
from widemargin.interop.libsvm.record import DENSITY_MARKS, REGRESSORS, Record, read_record
from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import open_output, refusal

Say = Callable[[str], object]

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)
_DENSITIES = np.r_[0.001, np.arange(1, DENSITY_MARKS) / DENSITY_MARKS, 0.999]  # before, between and after the marks
_OUTPUTS_AT_ONCE = 2**20


def density_marks(scores: Array) -> Array:
    """Que and Lin's one-class probabilities: the midpoints between quantiles of the scores, half on each side of 0."""
    scores, half = np.sort(scores), DENSITY_MARKS // 2
    outliers, steps = int((scores < 0).sum()), np.arange(half)
    if min(outliers, scores.size - outliers) < half:
        raise ValueError(f"one-class probabilities need at least {half} inliers and {half} outliers: change -n")
    above = outliers - 1 + (steps + 1) * (scores.size - outliers) // half
    edges = np.r_[scores[steps * outliers // half], 0, scores[above]]
    return np.asarray((edges[1:] + edges[:-1]) / 2)


class Predictor:
    """A model for rows whose columns are a data file's indices, however many of them the model has not seen."""

    def __init__(self, record: Record, probability: bool) -> None:
        self.record, self.probability = record, probability and record.svm_type not in REGRESSORS
        if record.kernel_type == "precomputed":
            self._known, places = distinct(record.serials.astype(np.int64))
            vectors = csr_matrix(places[:, None] + 1.0)
        else:
            self._known, places = distinct(record.vectors.indices)
            vectors = with_columns(record.vectors, places, max(1, self._known.size))
        compact = replace(record, vectors=vectors, label=np.arange(record.label.size))
        self._model = None if record.label.size == 1 else model_of(compact, max(1, self._known.size), self.probability)

    def _renumbered(self, X: Matrix) -> Matrix:
        """The rows with the model's columns first, and after them the columns that it has not seen."""
        known = self._known
        if self.record.kernel_type == "precomputed" and known.size and X.shape[1] <= known[-1]:
            raise ValueError(f"the model needs {known[-1]} kernel values a row, and there are {X.shape[1] - 1}")
        places = located(X.indices, known)
        others, ranks = distinct(X.indices[unseen := places == known.size])
        places[unseen] = max(1, known.size) + ranks
        return with_columns(X, places, max(1, known.size) + others.size).sorted_indices()

    def __call__(self, X: Matrix) -> Array:
        """For each row its prediction, then any probabilities in the order of the file's labels."""
        record = self.record
        if self._model is None:  # The training data had one class.
            return np.tile([record.label[0], 1.0][: 1 + self.probability], (X.shape[0], 1))
        model, rows = self._model.aligned(self._renumbered(X))
        with Job() as job:
            if model.decision and self.probability:
                probabilities = model.expansion.scores(rows, job, model.decision.probabilities)
                return np.column_stack([record.label[probabilities.argmax(axis=1)], probabilities])
            if model.decision:
                return np.asarray(record.label[model.labels(rows, job), None])
            if record.svm_type == "one_class" and not self.probability:
                return model.inliers(rows, job)[:, None]
            scores = model.expansion.scores(rows, job, np.transpose)
        if not self.probability or record.prob_density_marks is None:
            return scores
        normal = _DENSITIES[np.searchsorted(record.prob_density_marks, scores, side="right")]
        return np.column_stack([np.where(scores >= 0, 1, -1), normal, 1 - normal])


@dataclass
class Tally:
    """How predictions compare with their targets, a batch at a time."""

    rows: int = 0
    correct: int = 0
    squares: float = 0.0
    _origin: Array | None = None  # The first row's values are subtracted, so that the moments lose no digits.
    _moments: Array = field(default_factory=lambda: np.zeros((3, 3)))

    def add(self, predictions: Array, y: Array) -> None:
        self.rows, self.correct = self.rows + y.size, self.correct + int((predictions == y).sum())
        if self._origin is None:
            self._origin = np.array([predictions[0], y[0], 0])
        with np.errstate(all="ignore"):
            self.squares += float(((predictions - y) ** 2).sum())
            columns = np.column_stack([predictions, y, np.ones(y.size)]) - self._origin
            self._moments += columns.T @ columns

    @property
    def accuracy(self) -> str:
        return f"{self.correct / self.rows * 100:g}%"

    def regression_lines(self) -> list[str]:
        with np.errstate(all="ignore"):
            spread = self._moments - np.outer(self._moments[2], self._moments[2]) / self.rows
            correlation = spread[0, 1] ** 2 / (spread[0, 0] * spread[1, 1])
        return [
            f"Mean squared error = {self.squares / self.rows:g}",
            f"Squared correlation coefficient = {correlation:g}",
        ]


def predict(data: StrPath, model: StrPath, output: StrPath, probability: bool, say: Say) -> None:
    """Write a line for each row of a file of any size, and `say` how well the rows' own labels were met."""
    record, tally = read_record(model), Tally()
    regression = record.svm_type in REGRESSORS
    if probability and not record.has_probabilities:
        raise refusal(model, "the model does not support probability estimates: train it with -b 1")
    if record.has_probabilities and not probability:
        say("Model supports probability estimates, but disabled in prediction.")
    elif regression and record.probA is not None:
        say(f"{LAPLACE}{record.probA[0]:g}")
    predictor = Predictor(record, probability)
    columns = (record.label.size or 2) * predictor.probability
    line, step = b"%.17g" + b" %g" * columns + b"\n", _OUTPUTS_AT_ONCE // (1 + columns)
    with open_output(output) as stream:
        if predictor.probability:
            labels = b"".join(b" %.17g" % label for label in record.label)
            stream.write(b"labels" + labels + b"\n" if labels else b"label normal outlier\n")
        for X, y in iter_libsvm(data, first_index=0):
            for start in range(0, y.size, step):
                try:
                    table = predictor(X[start : start + step])
                except ValueError as error:
                    raise refusal(data, str(error)) from None
                tally.add(table[:, 0], y[start : start + step])
                stream.write(line * len(table) % tuple(table.ravel().tolist()))
    if regression:
        say("\n".join(f"{line} (regression)" for line in tally.regression_lines()))
    else:
        say(f"Accuracy = {tally.accuracy} ({tally.correct}/{tally.rows}) (classification)")
