"""The kernel classifiers."""

from typing import Self

from numpy.typing import ArrayLike

from widemargin.estimators.base import Seed, View
from widemargin.estimators.classifier import Classifier, ClassWeight
from widemargin.estimators.kernel import KernelChoice, KernelMachine
from widemargin.estimators.parameters import documented
from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import OneClassLeftError
from widemargin.training.budget import SlackBudget
from widemargin.training.formulations import Formulation, NuMargin, SoftMargin


class KernelClassifier(Classifier, KernelMachine):
    """A classifier with a kernel.

    Attributes
    ----------
    probA_, probB_ : ndarray of shape (n_problems,)
        With `probability=True`, the sigmoids 1 / (1 + exp(A f + B)), signed as in LIBSVM.
    """

    n_iter_ = View("certificate.steps")

    @property
    def probA_(self) -> Array:
        return self._decision().platt_parameters()[0]

    @property
    def probB_(self) -> Array:
        return self._decision().platt_parameters()[1]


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
        class_weight: ClassWeight = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        multi_class: str = "ovo",
        random_state: Seed = None,
    ) -> None:
        self._keep(locals())

    def formulation(self) -> Formulation:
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
        class_weight: ClassWeight = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        multi_class: str = "ovo",
        random_state: Seed = None,
    ) -> None:
        self._keep(locals())

    def formulation(self) -> Formulation:
        return NuMargin(float(self.nu))

    def fit(self, X: Matrix, y: ArrayLike | None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, as `SVC.fit` does."""
        try:
            return super().fit(X, y, sample_weight)
        except OneClassLeftError as error:  # Programs written for scikit-learn look for these words.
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
        class_weight: ClassWeight = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        multi_class: str = "ovo",
        random_state: Seed = None,
    ) -> None:
        self._keep(locals())

    def formulation(self) -> Formulation:
        return SlackBudget(float(self.budget))

    @property
    def C_(self) -> Array | float:
        bounds = self.fitted().bounds
        return float(bounds[0]) if bounds.size == 1 else bounds.copy()
