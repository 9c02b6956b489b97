"""Estimators to and from LIBSVM's model files."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.novelty import OneClassSVM
from widemargin.estimators.svc import SVC, MaxMarginClassifier, NuSVC
from widemargin.estimators.svr import SVR, NuSVR
from widemargin.interop.libsvm.order import ListedScheme, reordered_pairs, reordered_vectors
from widemargin.interop.libsvm.record import CLASSIFIERS, KERNEL_TYPES, SVM_TYPES, Record, read_record, write_record
from widemargin.kernels.kernel import Kernel
from widemargin.model.multiclass import MOST_CLASSES
from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import quoted, refusal

ESTIMATORS: dict[str, Any] = dict(zip(SVM_TYPES, (SVC, NuSVC, OneClassSVM, SVR, NuSVR), strict=True))
KERNELS = {name: "poly" if name == "polynomial" else name for name in KERNEL_TYPES}


def write_libsvm_model(model: Any, path: StrPath, *, first_index: int = 1) -> None:
    """Write a fitted estimator as a model file for svm-predict, atomically and with every digit.

    svm-predict gives tied votes to the first class, as `break_ties=False` does. For a classifier fitted with
    `probability=True`, it is ``svm-predict -b 1`` that gives the labels of `predict`.

    Parameters
    ----------
    model : estimator
        A kernel estimator, or a search whose `best_estimator_` is one.
    path : str or path-like
        The file.
    first_index : {0, 1}
        The index that the first column has in the data files that the model will be used on.

    Raises
    ------
    ValueError
        If the format cannot hold the model. The message names the part: a kernel that LIBSVM lacks, one-vs-rest,
        several targets, or labels other than 32-bit integers.
    """
    check_is_fitted(model)
    _check_first_index(first_index)
    model = getattr(model, "best_estimator_", model)
    record = record_of(model)
    if record.svm_type in CLASSIFIERS:
        record = replace(record, label=_integer_labels(model.classes_)[record.label])
    if record.kernel_type != "precomputed":
        record = replace(record, vectors=_shifted(record.vectors, first_index, model.n_features_in_ + first_index))
    write_record(record, path)


def read_libsvm_model(
    path: StrPath, n_features: int | None = None, *, probability: bool = False, first_index: int | None = None
) -> Any:
    """Read a model that svm-train wrote, as an estimator that predicts as svm-predict does.

    It takes dense and sparse rows. `classes_` is sorted, and tied votes still go to the class that the file lists
    first. The file does not record C, nu or epsilon, so those have their defaults, and `margin_`, `kkt_violation_`
    and `duality_gap_` are NaN.

    Parameters
    ----------
    path : str or path-like
        The file, plain or compressed.
    n_features : int, optional
        The number of columns in the data to predict; with a precomputed kernel, the number of training rows. The file
        does not record it, so by default it is the least that the support vectors need.
    probability : bool
        As svm-predict's ``-b 1``: a classifier gets `predict_proba`, and predicts the most probable class.
    first_index : {0, 1}, optional
        The index of the first column. By default it is 0 if a support vector has an index 0, and otherwise 1.

    Returns
    -------
    SVC, NuSVC, OneClassSVM, SVR or NuSVR

    Raises
    ------
    FileFormatError
        If the file is cut short, incomplete or malformed, or does not fit the arguments.
    """
    record = read_record(path)
    if probability and record.probB is None:
        raise refusal(path, "probability=True needs a classifier that was trained with -b 1")
    if record.kernel_type == "precomputed":
        least = int(record.serials.max(initial=1))
    else:
        numbered_from_one = bool(record.vectors.indices.all())
        _check_first_index(first_index := int(numbered_from_one) if first_index is None else first_index)
        if first_index and not numbered_from_one:
            raise refusal(path, "a vector has index 0, but first_index is 1")
        least = max(1, record.vectors.shape[1] - first_index)
        record = replace(record, vectors=_shifted(record.vectors, -first_index, max(least, n_features or 1)))
    if n_features is not None and n_features < least:
        raise refusal(path, f"the model needs at least {least} columns, and n_features is {n_features}")
    try:
        return estimator_of(record, n_features or least, probability)
    except ValueError as error:
        raise refusal(path, str(error)) from None


def _check_first_index(first_index: int) -> None:
    if first_index not in (0, 1):
        raise ValueError(f"first_index must be 0 or 1, not {first_index!r}")


def _shifted(vectors: Any, shift: int, width: int) -> Any:
    return csr_matrix((vectors.data, vectors.indices + shift, vectors.indptr), (vectors.shape[0], width))


def _cannot_hold(part: str) -> ValueError:
    return ValueError(f"A LIBSVM model file cannot hold {part}.")


def _integer_labels(classes: Array) -> Array:
    numbers = []
    for label in classes.tolist():
        try:
            numbers.append(float(label))
        except (TypeError, ValueError):
            numbers.append(math.nan)
        if not (numbers[-1].is_integer() and -(2**31) <= numbers[-1] < 2**31):
            raise _cannot_hold(f"the label {quoted(str(label))}: its labels are 32-bit integers")
    if len(set(numbers)) < len(numbers):
        raise _cannot_hold("two labels that spell the same integer")
    return np.array(numbers)


def _types(model: Any) -> tuple[str, str]:
    """The file's names for the model and its kernel, if it has them."""
    kinds = (*ESTIMATORS.items(), ("c_svc", MaxMarginClassifier))
    if not (svm_type := next((name for name, owner in kinds if isinstance(model, owner)), None)):
        raise _cannot_hold(f"a {type(model).__name__}: it holds one kernel model, with no preprocessing")
    if not (kernel_type := next((name for name, ours in KERNELS.items() if ours == model._kernel.name), None)):
        raise _cannot_hold(f"the {model._kernel.name} kernel: LIBSVM has {', '.join(KERNELS)}")
    if svm_type not in CLASSIFIERS:
        if model.intercept_.size > 1:
            raise _cannot_hold(f"{model.intercept_.size} targets: fit a model for each")
    elif model.classes_.size > 2 and not model._scheme.paired:
        raise _cannot_hold("a one-vs-rest model: fit with multi_class='ovo'")
    elif model.probA_.size and not model._present.all():
        raise _cannot_hold("probabilities for a class that had no weight")
    return svm_type, kernel_type


def record_of(model: Any, order: Array | None = None) -> Record:
    """The model in LIBSVM's layout, with its classes in this order. Labels and columns are still numbered from 0."""
    svm_type, kernel_type = _types(model)
    parameters = {name: getattr(model._kernel, name) for name in KERNEL_TYPES[kernel_type]}
    vectors = csr_matrix(model.support_[:, None] + 1.0 if kernel_type == "precomputed" else model.support_vectors_)
    coefficients = (model.dual_coef_.toarray() if issparse(model.dual_coef_) else model.dual_coef_).T
    if svm_type not in CLASSIFIERS:
        # LIBSVM's inliers score above 0 and ours at least 0, which is one step of float64 apart.
        rho = -(np.nextafter(model.intercept_, np.inf) if svm_type == "one_class" else model.intercept_)
        return Record(svm_type, kernel_type, parameters, coefficients, vectors, rho)
    classes = model.classes_.size
    sign = -1.0 if classes == 2 else 1.0  # as in scikit-learn, a lone pair's score is positive for its second class
    if order is None:
        order = np.array(getattr(model._scheme, "order", (1, 0) if classes == 2 else range(classes)))
    record = Record(svm_type, kernel_type, parameters, sign * coefficients, vectors, -sign * model.intercept_)
    if model.probA_.size:
        record = replace(record, probA=model.probA_, probB=model.probB_)
    return _reordered(replace(record, label=np.arange(classes), nr_sv=model.n_support_), order)


def _reordered(record: Record, order: Array) -> Record:
    if (np.diff(order) > 0).all():
        return record
    pairs, signs = reordered_pairs(order)
    places, coefficients = reordered_vectors(order, record.nr_sv, record.coefficients)
    if record.probA is not None and record.probB is not None:
        record = replace(record, probA=record.probA[pairs], probB=signs * record.probB[pairs])
    record = replace(record, label=record.label[order], nr_sv=record.nr_sv[order], rho=signs * record.rho[pairs])
    return replace(record, coefficients=coefficients, vectors=record.vectors[places])


def estimator_of(record: Record, n_features: int, probability: bool = False) -> Any:
    """The estimator that predicts as the record does. The record's vectors have `n_features` columns, from 0."""
    model = ESTIMATORS[record.svm_type](kernel=KERNELS[record.kernel_type], **record.parameters)
    sign, intercepts, counts = 1.0, -record.rho, np.array([len(record.coefficients)])
    if record.svm_type in CLASSIFIERS:
        if not 2 <= record.label.size <= MOST_CLASSES["ovo"]:
            raise ValueError(f"nr_class is {record.label.size}, and a classifier has 2 to {MOST_CLASSES['ovo']:,}")
        order = np.argsort(record.label)
        record, sign = _reordered(record, order), -1.0 if order.size == 2 else 1.0
        intercepts, counts = -sign * record.rho, record.nr_sv
        _set_classes(model, record, np.argsort(order), probability)
    elif record.svm_type == "one_class":
        intercepts = np.nextafter(intercepts, -np.inf)
        model.offset_ = -intercepts
    _set_state(model, record, n_features, sign * record.coefficients.T, intercepts, counts)
    return model


def _set_classes(model: Any, record: Record, listed: Array, probability: bool) -> None:
    """What a classifier's `fit` adds to `_set_state`. The record's labels are sorted."""
    labels, pairs = record.label, record.rho.size
    whole = (labels == np.rint(labels)).all() and np.abs(labels).max() < 2**53
    model.set_params(break_ties=False, probability=probability)
    model.classes_, model.class_weight_ = labels.astype(np.int64) if whole else labels, np.ones(labels.size)
    model.n_iter_ = np.zeros(pairs, np.int64)
    model._scheme, model._break_ties = ListedScheme(labels.size, "ovo", tuple(listed.tolist())), False
    model._present, model._tolerance, model._sigmoids = np.ones(labels.size, np.bool_), model.tol, None
    if probability and record.probA is not None and record.probB is not None:
        slopes = np.where(record.probA == 0, 1e-30, -record.probA)  # prediction divides by them
        model._sigmoids = np.column_stack([slopes, record.probB if pairs == 1 else -record.probB])


def _set_state(model: Any, record: Record, n_features: int, table: Array, intercepts: Array, counts: Array) -> None:
    """What `fit` would have left."""
    size, formula = table.shape[1], record.kernel_type != "precomputed"
    model._kernel = Kernel(model.kernel, **record.parameters)
    model._sparse, model._all_rows, model._normals = formula, None, None
    model._bounds, model._support_keys = np.ones(intercepts.size), np.zeros(size, np.uint64)
    model.support_ = (np.arange(size) if formula else record.serials - 1).astype(np.int32)
    model.support_vectors_ = record.vectors if formula else np.empty((0, 0))
    model.dual_coef_ = csr_matrix(table) if formula else np.ascontiguousarray(table)
    model.intercept_, model.n_support_ = intercepts, counts.astype(np.int32)
    model.n_features_in_, model.shape_fit_ = n_features, (size if formula else n_features, n_features)
    model.kkt_violation_, model.duality_gap_, model.margin_ = math.nan, math.nan, np.full(intercepts.size, np.nan)
    model.stop_reason_, model.fit_status_, model.n_iter_ = "converged", 0, getattr(model, "n_iter_", 0)
    model.is_approximate_ = False
    if model.kernel == "linear":  # a sparse product needs memory for every column, so take only those in use
        used, columns = np.unique(record.vectors.indices, return_inverse=True)
        require(12 * min(used.size * intercepts.size, columns.size * len(table)), "The model's normal vectors")
        packed = csr_matrix((record.vectors.data, columns, record.vectors.indptr), (size, used.size))
        normals = csr_matrix(model._weights().T @ packed).sorted_indices()
        model._normals = csr_matrix(
            (normals.data, used[normals.indices], normals.indptr), (intercepts.size, n_features)
        )
