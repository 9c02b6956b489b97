"""How a model changes along C."""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv

from widemargin.estimators.base import Estimator
from widemargin.estimators.parameters import PARAMETERS, InvalidParameterError
from widemargin.estimators.validation import checked_weights
from widemargin.kernels.packing import Matrix
from widemargin.kernels.sparse import canonical
from widemargin.kernels.supplied import length, take
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import DegenerateModelWarning


@dataclass(frozen=True)
class RegularizationPath:
    """One entry for each C, in rising order. Errors are the share misclassified, or the mean squared error."""

    Cs: Array
    margin: Array  # 1 / |w|; the narrowest, where the model has several problems
    n_support: Array
    train_error: Array
    validation_error: Array  # the mean over the folds


def regularization_path(
    estimator: Estimator,
    X: Matrix,
    y: ArrayLike,
    Cs: ArrayLike | None = None,
    cv: object = 5,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> RegularizationPath:
    """Fit along C, each fit starting from the last, on all the rows and on each fold.

    Parameters
    ----------
    estimator : SVC, SVR, NuSVR, LinearSVC or LinearSVR
        It gives every parameter but C, and is left as it is.
    X, y : the data
    Cs : list of float, optional
        By default, 13 values from 0.001 to 1000.
    cv : int, splitter or iterable of splits
    sample_weight : array-like, optional
        Counts in the fits and in the errors.
    groups : array-like, optional
        For the splitter.
    """
    if not {"C", "warm_start"} <= estimator.get_params().keys():
        raise InvalidParameterError(
            f"{type(estimator).__name__} has no path: it needs the parameters C and warm_start."
        )
    if not (rule := PARAMETERS["Cs"][0]).accepts(Cs):
        raise InvalidParameterError(f"Cs must be {rule.kind}. Got {Cs!r} instead.")
    Cs = np.logspace(-3, 3, 13) if Cs is None else np.unique(np.asarray(Cs, float))
    y, weights, everyone = np.asarray(y), checked_weights(sample_weight, length(X)), np.arange(length(X))
    X = canonical(X) if scipy.sparse.issparse(X) else X

    def error(model: Estimator, rows: Array) -> float:
        predicted = model.predict(take(X, rows))
        truth = y[rows].reshape(predicted.shape)
        misses = predicted != truth if is_classifier(model) else (predicted - truth) ** 2
        return float(np.average(misses.reshape(rows.size, -1).mean(axis=1), weights=weights[rows]))

    def follow(train: Array, test: Array) -> Array:
        model = clone(estimator).set_params(warm_start=True)
        its_weights = weights * np.bincount(train, minlength=len(y))
        fits = (model.set_params(C=C).fit(X, y, its_weights) for C in Cs)
        # The smallest values of C are expected to give constant models.
        with warnings.catch_warnings(action="ignore", category=DegenerateModelWarning):
            return np.array([(fit.margin_.min(), np.sum(fit.n_support_), error(fit, test)) for fit in fits])

    whole = follow(everyone, everyone)
    splits = check_cv(cv, y, classifier=is_classifier(estimator)).split(X, y, groups)
    held_out = np.mean([follow(everyone[train], everyone[test])[:, 2] for train, test in splits], axis=0)
    return RegularizationPath(Cs, whole[:, 0], whole[:, 1].astype(int), whole[:, 2], held_out)
