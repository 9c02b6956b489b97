"""Finding the estimator inside a model that wraps one, and fitting it to sparse rows of another width."""

from typing import cast

from sklearn.base import BaseEstimator

from widemargin.estimators.base import Estimator
from widemargin.kernels.packing import Matrix


def plain_estimator(model: BaseEstimator) -> Estimator:
    """The estimator inside an `AutoSVM` or a search, or else the model itself."""
    return cast(Estimator, getattr(model, "estimator_", getattr(model, "best_estimator_", model)))


def aligned(estimator: Estimator, X: Matrix) -> tuple[Estimator, Matrix]:
    """`Model.aligned`, for an estimator."""
    model, X = estimator.fitted().aligned(X)
    return estimator.with_model(model), X
