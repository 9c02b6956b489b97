"""The kernel regressors."""

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from widemargin.estimators.kernel import KernelChoice, KernelMachine
from widemargin.estimators.parameters import documented
from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array
from widemargin.training.formulations import Formulation, NuTube, Tube


class KernelRegressor(MultiOutputMixin, RegressorMixin, KernelMachine):  # type: ignore[misc]
    """One problem for each column of y. They share their kernel values."""

    def predict(self, X: Matrix) -> Array:
        """The fitted function, in float64: flat for one target, and with a column each for several."""
        return self._scores(X, lambda scores: scores[0] if len(scores) == 1 else np.transpose(scores))


@documented
class SVR(KernelRegressor):
    """Support vector regression, for one target or several: a drop-in for `sklearn.svm.SVR`."""

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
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
        n_components: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def formulation(self) -> Formulation:
        return Tube(float(self.C), float(self.epsilon))


@documented
class NuSVR(KernelRegressor):
    """Regression whose tube is as wide as leaves a share nu outside: a drop-in for `sklearn.svm.NuSVR`."""

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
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
        return NuTube(float(self.C), float(self.nu))
