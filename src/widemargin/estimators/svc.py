"""The kernel classifiers."""

from typing import Any

from widemargin.estimators.base import KernelChoice
from widemargin.estimators.classifier import KernelClassifier
from widemargin.estimators.parameters import documented
from widemargin.runtime.errors import OneClassLeftError
from widemargin.training.budget import SlackBudget
from widemargin.training.formulations import Formulation, NuMargin, SoftMargin
from widemargin.training.machine import Machine


@documented
class SVC(KernelClassifier):
    """The soft-margin support vector classifier: a drop-in for `sklearn.svm.SVC`.

    It minimises ½|w|² + C Σ slack. With `C=inf` it finds the hard margin, or raises `NotSeparableError`.
    """

    def __init__(
        self,
        *,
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
        n_components: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        multi_class: str = "ovo",
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def _formulation(self) -> Formulation:
        return SoftMargin(float(self.C))


@documented
class NuSVC(KernelClassifier):
    """The classifier with a share of margin errors, nu, in place of C: a drop-in for `sklearn.svm.NuSVC`."""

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
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        multi_class: str = "ovo",
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def _formulation(self) -> Formulation:
        return NuMargin(float(self.nu))

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Any:
        try:
            return super()._prepare(X, y, sample_weight)
        except OneClassLeftError as error:  # scikit-learn's users match on these words
            raise ValueError(f"{error} With one class, any specified nu is infeasible.") from None


@documented
class MaxMarginClassifier(KernelClassifier):
    """The widest margin for which the rows' distances inside it add up to at most a budget.

    A budget that is too small for the data raises `NotSeparableError`, with the least that works.

    Attributes
    ----------
    C_ : float or ndarray of shape (n_problems,)
        The C at which `SVC` gives the same model: one number for two classes, and one for each problem for more.
    """

    def __init__(
        self,
        budget: float = 0.0,
        kernel: KernelChoice = "linear",
        *,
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
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        multi_class: str = "ovo",
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def _formulation(self) -> Formulation:
        return SlackBudget(float(self.budget))

    def _describe(self, machines: list[Machine]) -> None:
        super()._describe(machines)
        self.C_ = machines[0].bound if len(machines) == 1 else self._bounds.copy()
