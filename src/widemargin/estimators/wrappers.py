"""Finding the estimator inside a model that wraps one."""

from sklearn.base import BaseEstimator


def plain_estimator(model: BaseEstimator) -> BaseEstimator:
    """The estimator inside an `AutoSVM` or a search, or else the model itself."""
    return getattr(model, "estimator_", getattr(model, "best_estimator_", model))
