"""From what a caller gives `fit` to a plan for training, by an estimator's public parameters."""

import math

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from widemargin.backends.placement import CheckedShards, make_trainer
from widemargin.estimators.labels import encode_labels, stated_class_weights
from widemargin.estimators.validation import check_not_negative, checked_matrix, checked_quantities, checked_weights
from widemargin.kernels.kernel import ON_HISTOGRAMS, WITH_GAMMA, Kernel
from widemargin.kernels.packing import Matrix
from widemargin.kernels.supplied import length
from widemargin.model.multiclass import MOST_CLASSES
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import OVERFLOW
from widemargin.runtime.job import Job
from widemargin.runtime.memory import require
from widemargin.training.dataset import Dataset
from widemargin.training.plan import Classes, Plan
from widemargin.training.trainer import Trainer

BYTES_PER_ROW = 400  # the solver's own arrays, for each target


def kernel_name(estimator: BaseEstimator) -> str:
    kernel = getattr(estimator, "kernel", "linear")
    return "callable" if callable(kernel) else str(kernel)


def checked_rows(estimator: BaseEstimator, X: Matrix, kernel: str, reset: bool) -> Matrix:
    """X in the form that this kernel takes. The estimator's feature count and names are set (`reset`) or checked."""
    if isinstance(X, CheckedShards):
        checked_matrix(estimator, X[np.arange(1)], reset)
        return X
    if kernel == "callable" and not scipy.sparse.issparse(X) and not _is_numeric_table(X):
        return X  # The rows may be anything that the function understands.
    if kernel == "precomputed" and scipy.sparse.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    X = checked_matrix(estimator, X, reset)
    if reset and kernel == "precomputed" and X.shape[0] != X.shape[1]:
        raise ValueError(f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} matrix.")
    if kernel in ON_HISTOGRAMS:
        check_not_negative(estimator, X, kernel)
    return X


def _is_numeric_table(X: object) -> bool:
    if not isinstance(X, np.ndarray | list | tuple):
        return False
    try:
        array = np.asarray(X)
    except ValueError:  # The rows differ in length.
        return False
    return array.ndim == 2 and array.dtype.kind == "f"


def checked_classes(estimator: BaseEstimator, y: ArrayLike | None, count: int) -> tuple[Array, Classes]:
    """Each row's index among a classifier's classes, and those classes."""
    strategy = "ovo" if estimator.multi_class == "ovo" else "ovr"
    if strategy == "ovr" and getattr(estimator, "decision_function_shape", None) == "ovo":
        raise ValueError("decision_function_shape='ovo' needs multi_class='ovo': one-vs-rest trains no pairs.")
    names, labels = encode_labels(y, count, MOST_CLASSES[strategy])
    weights = stated_class_weights(estimator.class_weight, names)
    return labels, Classes(names, weights, strategy, bool(getattr(estimator, "break_ties", True)))


def make_plan(estimator: BaseEstimator, X: Matrix, y: ArrayLike | None, sample_weight: ArrayLike | None) -> Plan:
    kernel = kernel_name(estimator)
    X = checked_rows(estimator, X, kernel, reset=True)
    count, classes = length(X), None
    if is_classifier(estimator):
        targets, classes = checked_classes(estimator, y, count)
    else:
        targets = checked_quantities(y, count) if is_regressor(estimator) else np.ones(count)
    weights = checked_weights(sample_weight, count, targets if classes else None)
    require(BYTES_PER_ROW * targets.size, f"Training on {count:,} rows")
    content = X.identity if isinstance(X, CheckedShards) else None if kernel in ("precomputed", "callable") else X
    return Plan.of(X, targets, weights, Dataset.of(content, targets, weights), classes)


def settled_kernel(estimator: BaseEstimator, X: Matrix, dataset: Dataset) -> Kernel:
    """The estimator's kernel, with a number for gamma and without the parameters that it has no use for."""
    if (name := kernel_name(estimator)) not in WITH_GAMMA:
        return Kernel(name, function=estimator.kernel if name == "callable" else None)
    gamma = estimator.gamma
    if gamma == "auto":
        gamma = 1 / X.shape[1]
    elif gamma == "scale":
        if not (variance := dataset.variance(X.outline if isinstance(X, CheckedShards) else X)) < math.inf:
            raise ValueError(OVERFLOW)
        gamma = 1 / (X.shape[1] * variance) if variance > 1e-300 else 1.0
    coef0 = float(estimator.coef0) if name in ("poly", "sigmoid") else 0.0
    return Kernel(name, float(gamma), coef0, int(estimator.degree) if name == "poly" else 1)


def most_steps(estimator: BaseEstimator) -> float:
    return math.inf if estimator.max_iter == -1 else float(estimator.max_iter)


def trainer_for(estimator: BaseEstimator, kernel: Kernel, plan: Plan, job: Job) -> Trainer:
    limits = (estimator.tol, most_steps(estimator), estimator.shrinking)
    is_exact, centred = getattr(estimator, "n_components", None) is None, estimator.formulation().centred
    return make_trainer(kernel, plan.X, plan.dataset.rows, centred, job, limits, estimator.device, is_exact)
