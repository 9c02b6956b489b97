"""Novelty detection."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from widemargin.estimators.base import KernelChoice, KernelMachine
from widemargin.estimators.parameters import documented
from widemargin.runtime.compiler import Array
from widemargin.training.formulations import Formulation, Novelty
from widemargin.training.machine import Machine


@documented
class OneClassSVM(OutlierMixin, KernelMachine):  # type: ignore[misc]
    """The region that holds all but a share nu of the data: a drop-in for `sklearn.svm.OneClassSVM`.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        `score_samples` less `decision_function`.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _formulation(self) -> Formulation:
        return Novelty(float(self.nu))

    def _targets(self, y: Any, count: int) -> Array:
        return np.ones(count)

    def _describe(self, machines: list[Machine]) -> None:
        super()._describe(machines)
        self.offset_ = -self.intercept_

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the region to the rows of X. `y` is there for pipelines."""
        return super().fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """+1 for a row inside the region or on its edge, and -1 for an outlier."""
        inside = self._labels(X, lambda scores: ((scores[0] >= 0).astype(np.intp), np.abs(scores[0])))
        return np.asarray(2 * inside - 1)

    def decision_function(self, X: Any) -> Array:
        """Negative for outliers."""
        return self._scores(X, lambda scores: scores[0])

    def score_samples(self, X: Any) -> Array:
        """The kernel expansion without its offset: the lower, the more unusual the row."""
        return np.asarray(self.decision_function(X) + self.offset_)
