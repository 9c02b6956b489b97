"""What every estimator shares: it holds one fitted model, and its fitted attributes are views of that model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from typing import Any, Self, cast

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.parameters import check_parameters
from widemargin.kernels.packing import Matrix
from widemargin.kernels.sparse import canonical
from widemargin.model.base import Model
from widemargin.model.checks import demand
from widemargin.model.expansion import Finish
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.storage.schema import Stored

Seed = int | np.random.RandomState | None


def drawn_seed(estimator: BaseEstimator) -> int | None:
    state = getattr(estimator, "random_state", None)
    return None if state is None else int(check_random_state(state).randint(2**31))


@contextmanager
def restoring(estimator: BaseEstimator) -> Iterator[None]:
    """Put the estimator's attributes back if the block fails or is interrupted, so that its last fit remains."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def read_only(matrix: Matrix) -> Matrix:
    """The same values, in a form that cannot be changed in place."""
    if scipy.sparse.issparse(matrix):
        return type(matrix)(tuple(map(read_only, (matrix.data, matrix.indices, matrix.indptr))), matrix.shape)
    if isinstance(matrix, np.ndarray):
        matrix = matrix.view()
        matrix.flags.writeable = False
    return matrix


class View:
    """A fitted attribute that shows a part of the model. Assigning to it gives the estimator a changed model.

    Prediction keeps prepared copies of some arrays, which a change in place would miss. So those views are read-only,
    which `live=False` asks for.
    """

    def __init__(self, path: str, live: bool = True) -> None:
        self._path, self._get, self._live = path.split("."), attrgetter(path), live

    def __get__(self, estimator: "Estimator | None", owner: type | None = None) -> Any:
        if estimator is None:
            return self
        value = self._get(estimator.fitted())
        return value if self._live else read_only(value)

    def __set__(self, estimator: "Estimator", value: Any) -> None:
        if scipy.sparse.issparse(value):
            value = canonical(value).astype(np.float64)
        elif isinstance(old := self._get(estimator.fitted()), np.ndarray) or scipy.sparse.issparse(old):
            dtype = np.float64 if old.dtype.kind == "f" and self._path[-1] != "classes" else None
            value = np.full(old.shape, value, dtype) if np.isscalar(value) else np.array(value, dtype, ndmin=old.ndim)
        estimator.fitted_model_ = _replaced(estimator.fitted(), self._path, value)


def _replaced(record: Any, path: list[str], value: object) -> Any:
    """A copy of nested dataclasses, with a new value for the field at the end of the path."""
    return replace(record, **{path[0]: _replaced(getattr(record, path[0]), path[1:], value) if path[1:] else value})


class Estimator(Stored, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn estimator around a `Model`.

    Attributes
    ----------
    intercept_ : ndarray of shape (n_problems,)
    margin_ : ndarray of shape (n_problems,)
        1 / |w| in feature space. For a classifier, the distance from each boundary to its margins.
    duality_gap_ : float
        The primal objective less the dual, summed over the problems. Neither is farther than this from the optimum.
    stop_reason_ : {'converged', 'max_iter', 'max_time', 'precision'}
    fitted_model_ : KernelModel or LinearModel
        The plain record of which the other attributes are views. Its own fields may change between releases.
    """

    fitted_model_: Model
    _model_type: type[Model]

    intercept_ = View("intercepts")
    margin_ = View("margins")
    duality_gap_ = View("certificate.gap")
    stop_reason_ = View("certificate.stop")
    _steps = View("certificate.steps")
    n_iter_: Any = property(lambda self: int(self._steps.max()), _steps.__set__)

    def fitted(self) -> Model:
        """`fitted_model_`, or scikit-learn's NotFittedError."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.fitted_model_

    def with_model(self, model: Model) -> Self:
        """A copy of this estimator that holds the given model."""
        other = object.__new__(type(self))
        other.__dict__ = {**vars(self), "fitted_model_": model}
        if model.features:
            other.n_features_in_ = model.features
        return other

    def aligned(self, X: Matrix) -> tuple[Self, Matrix]:
        """For CSR rows of any width: an estimator and rows that score as if both were padded with zeros to match."""
        model, X = self.fitted().aligned(X)
        return self.with_model(model), X

    def note_source(self, first_index: int | None, validation: dict[str, float], best_params: dict[str, float]) -> Self:
        """Remember how a LIBSVM training file numbered its features, the held-out score, and what was tuned."""
        self.first_index_, self.validation_, self.best_params_ = first_index, validation, best_params
        return self

    def _inputs(self, X: Matrix) -> tuple[Model, Matrix, Job]:
        """The model to predict with, the rows once checked for it, and the job to do it in."""
        raise NotImplementedError

    def _scores(self, X: Matrix, finish: Finish) -> Array:
        """Compute the float64 scores, shaped (problems, rows), and return what `finish` makes of them."""
        model, X, job = self._inputs(X)
        with job:
            return model.expansion.scores(X, job, finish)

    def _check_loaded(self) -> None:
        model = self.fitted_model_
        demand(type(model) is self._model_type and (model.decision is not None) == is_classifier(self), "type")
        model.check()
        demand(type(self.n_features_in_) is int and self.n_features_in_ == model.features > 0, "features")
        demand(not hasattr(self, "feature_names_in_") or self.feature_names_in_.shape == (model.features,), "names")
        check_parameters(self, only=("n_jobs", "cache_size", "device"))  # Prediction reads these.

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_model_" in vars(self)


def plain_estimator(model: BaseEstimator) -> Estimator:
    """The estimator inside an `AutoSVM` or a search, or else the model itself."""
    return cast(Estimator, getattr(model, "estimator_", getattr(model, "best_estimator_", model)))
