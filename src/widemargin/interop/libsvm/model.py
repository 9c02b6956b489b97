"""Estimators to and from LIBSVM's model files."""

import math
import warnings
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.kernel import KernelMachine
from widemargin.estimators.novelty import OneClassSVM
from widemargin.estimators.svc import SVC, MaxMarginClassifier, NuSVC
from widemargin.estimators.svr import SVR, NuSVR
from widemargin.interop.libsvm.columns import with_columns
from widemargin.interop.libsvm.conversion import KERNELS, model_of
from widemargin.interop.libsvm.record import CLASSIFIERS, KERNEL_TYPES, SVM_TYPES, Record, read_record, write_record
from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import refusal

ESTIMATORS: dict[str, type[KernelMachine]] = dict(zip(SVM_TYPES, (SVC, NuSVC, OneClassSVM, SVR, NuSVR), strict=True))


def write_libsvm_model(model: BaseEstimator, path: StrPath, *, first_index: int = 1) -> None:
    """Write a fitted estimator as a model file for svm-predict, atomically and with every digit.

    svm-predict gives tied votes to the first class, as `break_ties=False` does. For a classifier fitted with
    `probability=True`, it is ``svm-predict -b 1`` that gives the labels of `predict`, unless classes are weighted.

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
        indices, width = record.vectors.indices + first_index, model.n_features_in_ + first_index
        record = replace(record, vectors=with_columns(record.vectors, indices, width))
    write_record(record, path)
    if (decision := model.fitted().decision) and np.ptp(decision.log_costs):
        message = "A LIBSVM model file holds no class weights, so with -b 1 its label is just the most probable class."
        warnings.warn(message, stacklevel=2)


def read_libsvm_model(
    path: StrPath, n_features: int | None = None, *, probability: bool = False, first_index: int | None = None
) -> KernelMachine:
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
        indices, width = record.vectors.indices - first_index, max(least, n_features or 1)
        record = replace(record, vectors=with_columns(record.vectors, indices, width))
    if n_features is not None and n_features < least:
        raise refusal(path, f"the model needs at least {least} columns, and n_features is {n_features}")
    try:
        model = model_of(record, n_features or least, probability)
    except ValueError as error:
        raise refusal(path, str(error)) from None
    voting = {"break_ties": False, "probability": probability} if model.decision else {}
    return ESTIMATORS[record.svm_type](kernel=model.kernel.name, **record.parameters, **voting).with_model(model)


def _check_first_index(first_index: int) -> None:
    if first_index not in (0, 1):
        raise ValueError(f"first_index must be 0 or 1, not {first_index!r}")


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


def _types(estimator: KernelMachine) -> tuple[str, str]:
    """The file's names for the estimator and its kernel, if it has them."""
    kinds: list[tuple[str, type]] = [*ESTIMATORS.items(), ("c_svc", MaxMarginClassifier)]
    if not (svm_type := next((name for name, owner in kinds if isinstance(estimator, owner)), None)):
        raise _cannot_hold(f"a {type(estimator).__name__}: it holds one kernel model, with no preprocessing")
    model = estimator.fitted()
    if not (kernel_type := next((name for name, ours in KERNELS.items() if ours == model.kernel.name), None)):
        raise _cannot_hold(f"the {model.kernel.name} kernel: LIBSVM has {', '.join(KERNELS)}")
    if (decision := model.decision) is None:
        if model.intercepts.size > 1:
            raise _cannot_hold(f"{model.intercepts.size} targets: fit a model for each")
    elif decision.classes.size > 2 and not decision.scheme.paired:
        raise _cannot_hold("a one-vs-rest model: fit with multi_class='ovo'")
    elif decision.sigmoids is not None and not decision.present.all():
        raise _cannot_hold("probabilities for a class that had no weight")
    return svm_type, kernel_type


def record_of(estimator: KernelMachine, order: Array | None = None) -> Record:
    """The model in LIBSVM's layout, with its classes in this order. Labels and columns are still numbered from 0."""
    (svm_type, kernel_type), model = _types(estimator), estimator.fitted()
    parameters = {name: getattr(model.kernel, name) for name in KERNEL_TYPES[kernel_type]}
    vectors = csr_matrix(model.support[:, None] + 1.0 if kernel_type == "precomputed" else model.vectors)
    coefficients = (model.coefficients.toarray() if issparse(model.coefficients) else model.coefficients).T
    if (decision := model.decision) is None:
        # LIBSVM's inliers score above 0 and ours at least 0, which is one step of float64 apart.
        rho = -(np.nextafter(model.intercepts, np.inf) if svm_type == "one_class" else model.intercepts)
        return Record(svm_type, kernel_type, parameters, coefficients, vectors, rho)
    classes = decision.classes.size
    sign = -1.0 if classes == 2 else 1.0  # As in scikit-learn, a lone pair's score is positive for its second class.
    if order is None:
        order = np.array([1, 0]) if classes == 2 and decision.listed is None else decision.tie_order
    record = Record(svm_type, kernel_type, parameters, sign * coefficients, vectors, -sign * model.intercepts)
    if decision.sigmoids is not None:
        probA, probB = decision.platt_parameters()
        record = replace(record, probA=probA, probB=probB)
    return replace(record, label=np.arange(classes), nr_sv=model.support_counts).reordered(order)
