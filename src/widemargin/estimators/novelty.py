"""Novelty detection."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from widemargin.estimators.kernel import KernelChoice, KernelMachine
from widemargin.estimators.parameters import documented
from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array
from widemargin.training.formulations import Formulation, Novelty


@documented
class OneClassSVM(OutlierMixin, KernelMachine):  # type: ignore[misc]
    """The region that holds all but a share nu of the data: a drop-in for `sklearn.svm.OneClassSVM`.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        `score_samples` less `decision_function`.
    training_scores_ : ndarray of shape (n_samples,)
        Each training row's `decision_function` without the row's own term. The lowest are the most unusual, even
        where their own terms hold them exactly on the boundary.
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

    def formulation(self) -> Formulation:
        return Novelty(float(self.nu))

    def fit(self, X: Matrix, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the region to the rows of X. `y` is there for pipelines."""
        return super().fit(X, y, sample_weight)

    @property
    def offset_(self) -> Array:
        return np.asarray(-self.intercept_)

    @offset_.setter
    def offset_(self, offset: ArrayLike) -> None:
        self.intercept_ = np.negative(offset)

    @property
    def training_scores_(self) -> Array:
        if (scores := self.fitted().training_scores) is None:
            raise AttributeError("This model was read from a file that has no training_scores_.")
        return scores

    def predict(self, X: Matrix) -> Array:
        """+1 for a row inside the region or on its edge, and -1 for an outlier."""
        model, X, job = self._inputs(X)
        with job:
            return model.inliers(X, job)

    def decision_function(self, X: Matrix) -> Array:
        """Negative for outliers."""
        return self._scores(X, lambda scores: scores[0])

    def score_samples(self, X: Matrix) -> Array:
        """The kernel expansion without its offset: the lower, the more unusual the row."""
        return np.asarray(self.decision_function(X) + self.offset_)
