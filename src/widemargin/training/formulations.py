"""Each model as an instance of the solver's one problem. With weights s, their sum S, and targets t or y:

    model      variables    p         size of the bound    group sums
    C-SVC      n            t         C s                  0
    ν-SVC      n            0         s                    +νS/2, -νS/2
    ε-SVR      2n           y ∓ ε     C s                  0
    ν-SVR      2n           y         C s                  +CνS/2, -CνS/2
    one-class  n            0         s                    νS

A free variable's row lies on its margin or tube, so the groups' multipliers give the intercept.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.qp.problem import Problem, Solution
from widemargin.qp.solver import Solver
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import NotSeparableError
from widemargin.runtime.job import Stop
from widemargin.runtime.robust import centre_and_spread, is_wild, upper_median

SIGNS = np.array([[1.0], [-1.0]])  # regression's two layers: above the tube, and below


@dataclass(slots=True)
class Task:
    """The data of one binary or single-target problem."""

    members: Array  # of the dataset
    rows: Array  # of the Gram operator
    targets: Array
    weights: Array
    name: str = "the classes"
    factors: tuple[float, float] = (1.0, 1.0)  # the class weights in those of the positive and the negative rows
    classes: tuple[int, int] | None = None  # for one pair of many: its rows are those of one, and then of the other


@dataclass(frozen=True)
class Fit:
    """A solved task: its scores are scale x Σ β k + intercept."""

    formulation: "Formulation"
    solver: Solver
    solution: Solution
    unit: float  # of the violation


class Formulation(ABC):
    centred = True  # the coefficients sum to zero, so that a linear model may move its origin

    @abstractmethod
    def problem(self, task: Task, gram: Gram) -> Problem: ...

    @abstractmethod
    def bound(self) -> float:
        """The bound on a variable of weight 1."""

    def read(self, task: Task, multipliers: Array) -> tuple[float, float]:
        """The scale of the coefficients, and the intercept."""
        return 1.0, float(multipliers[0])

    def unit(self, task: Task, gram: Gram) -> float:
        """What `tol` is a fraction of. It is 1, as in LIBSVM, unless the scores differ by less, or are huge."""
        spread = self.score_spread(task, gram)
        return min(spread, max(1.0, spread / 1e10))

    def score_spread(self, task: Task, gram: Gram) -> float:
        """By how much the scores of typical rows differ."""
        return 1.0

    def check(self, tasks: Sequence[Task]) -> None:  # noqa: B027
        """Refuse parameters that the data cannot meet."""

    def start(self, coefficients: Array, old_bound: float) -> Array:
        """Variables from the coefficients of an earlier fit."""
        return coefficients[None] * min(1.0, self.bound() / old_bound if old_bound < math.inf else 1.0)

    def fit(self, task: Task, solver: Solver, tolerance: float) -> Fit:
        unit = self.unit(task, solver.gram)
        solution = solver.solve(tolerance * unit)
        if solution.stop is Stop.PRECISION:  # Then a violation that is tiny beside the scores will do.
            looser = self.score_spread(task, solver.gram) / 1e4
            if looser > unit and solution.violation < 10 * tolerance * looser:
                unit, solution = looser, solver.solve(tolerance * looser)
        return Fit(self, solver, solution, unit)


def _signed_problem(
    task: Task,
    linear: Array,
    signs: Array,
    bound: float,
    sums: tuple[float, ...],
    reach: float = math.inf,
    inclusive: bool = False,
) -> Problem:
    """Variables that run from zero to sign x bound x weight. Two sums mean a group for each sign."""
    sizes = bound * task.weights if bound < math.inf else np.where(task.weights > 0, bound, 0)
    limits, group = (signs * sizes).reshape(linear.shape), np.zeros(linear.shape, np.int8)
    if len(sums) == 2:
        group[:] = signs < 0
    return Problem(task.rows, linear, np.minimum(limits, 0), np.maximum(limits, 0), group, sums, reach, inclusive)


def _reach(C: float, task: Task, gram: Gram) -> float:
    """Without a bound, how far Σ|β| = 1 / margin² may go before float64 cannot tell the margin from none."""
    if math.inf > C:
        return math.inf
    return (1e14 if gram.factor_shape() is None else 1e18) / gram.magnitude(task.rows)


@dataclass(frozen=True)
class SoftMargin(Formulation):
    C: float

    def problem(self, task: Task, gram: Gram) -> Problem:
        reach = _reach(self.C, task, gram)
        return _signed_problem(task, task.targets[None], task.targets, self.C, sums=(0.0,), reach=reach)

    def bound(self) -> float:
        return self.C

    def fit(self, task: Task, solver: Solver, tolerance: float) -> Fit:
        fit = super().fit(task, solver, tolerance)
        stop = fit.solution.stop
        if math.inf == self.C and (
            stop is Stop.UNBOUNDED
            or (fit.solution.is_useless or (stop is Stop.PRECISION and fit.solution.violation > 0.5))
        ):
            raise NotSeparableError(
                f"No hard margin exists: {task.name} are not separable with this kernel, or by too little for float64 "
                "to find. Use a finite C, or scale the features."
            )
        return fit


@dataclass(frozen=True)
class NuMargin(Formulation):
    nu: float

    def problem(self, task: Task, gram: Gram) -> Problem:
        half = self.half(task)
        return _signed_problem(task, np.zeros((1, task.rows.size)), task.targets, 1.0, sums=(half, -half))

    def half(self, task: Task) -> float:
        """What each class's coefficients add up to."""
        largest, nu = self._largest(task), self.nu
        if nu > largest:  # Class weights, or a fold, have lowered the limit. Lower nu in proportion.
            nu = largest * min(1.0, nu / self._largest(task, task.factors))
        return float(nu * task.weights.sum() / 2)

    def bound(self) -> float:
        return 1.0

    @staticmethod
    def _largest(task: Task, without: tuple[float, float] = (1.0, 1.0)) -> float:
        """The largest feasible nu, with the given factors taken out of the two sides' weights."""
        positive, negative = (
            task.weights[task.targets > 0].sum() / without[0],
            task.weights[task.targets < 0].sum() / without[1],
        )
        return float(2 * min(positive, negative) / (positive + negative))

    def _limit(self, task: Task) -> float:
        return max(self._largest(task), self._largest(task, task.factors))

    def check(self, tasks: Sequence[Task]) -> None:
        largest, name = min((self._limit(task), task.name) for task in tasks)
        if self.nu > largest * (1 + 1e-12):
            shown = largest * (1 + 1e-12) // (step := 10.0 ** (math.floor(math.log10(largest)) - 3)) * step
            raise ValueError(
                f"The specified nu is infeasible: the sizes of {name} allow at most nu={shown:.4g}, not {self.nu:g}."
            )

    def read(self, task: Task, multipliers: Array) -> tuple[float, float]:
        # On the two margins K β + b = ±r, and the gradient there is b ∓ r. Dividing by r puts them at ±1.
        half_width = float(multipliers[1] - multipliers[0]) / 2
        return (1 / half_width, float(multipliers.mean()) / half_width) if half_width > 0 else (1.0, 0.0)

    def start(self, coefficients: Array, old_bound: float) -> Array:
        return coefficients[None] / old_bound

    def fit(self, task: Task, solver: Solver, tolerance: float) -> Fit:
        """The unit is half the margin's width, which only a solution tells. So tighten until it is known."""
        size = solver.gram.magnitude(task.rows) * min(
            float(task.weights[~is_wild(task.weights)].max()), solver.problem.sums[0]
        )
        unit, least = size, 1e-12 * size
        while True:
            rough = (
                30 * tolerance * unit
            )  # Without the float64 recheck, a narrow margin would be lost in float32's errors.
            multipliers = solver.estimate(rough) if unit > size / 200 else solver.solve(rough).multipliers
            half_width = float(multipliers[1] - multipliers[0]) / 2
            if half_width > unit / 3 or unit < least or solver.exhausted():
                break
            unit = max(half_width, unit / 100)
        while unit >= least:
            solution = solver.solve(tolerance * max(half_width, least))
            unit = half_width = float(solution.multipliers[1] - solution.multipliers[0]) / 2
            if solution.stop in (Stop.MAX_ITER, Stop.MAX_TIME):
                return Fit(self, solver, solution, half_width if half_width > 0 else 1.0)
            if solution.is_useless and solution.violation > half_width / 10:
                break
            if unit >= least and (solution.violation <= tolerance * unit or solution.stop is Stop.PRECISION):
                return Fit(self, solver, solution, unit)
        raise ValueError(
            f"At nu={self.nu:g} there is no margin: {task.name} overlap so much that w is 0. Raise nu, "
            f"up to {self._limit(task):.3g}."
        )


class _Regression(Formulation):
    C: float

    def bound(self) -> float:
        return self.C

    @staticmethod
    def _middle(task: Task) -> float:
        """The median target. It is taken off the targets, so that the gradient keeps its digits."""
        return upper_median(task.targets)

    def read(self, task: Task, multipliers: Array) -> tuple[float, float]:
        return 1.0, float(multipliers.mean()) + self._middle(task)

    def score_spread(self, task: Task, gram: Gram) -> float:
        return centre_and_spread(task.targets, task.weights)[1]

    def start(self, coefficients: Array, old_bound: float) -> Array:
        return np.asarray(SIGNS * np.maximum(SIGNS * super().start(coefficients, old_bound), 0))


@dataclass(frozen=True)
class Tube(_Regression):
    C: float
    epsilon: float

    def problem(self, task: Task, gram: Gram) -> Problem:
        linear = task.targets - self._middle(task) - SIGNS * self.epsilon
        # Only C=inf has a reach. Every target must then be fitted, so even a wild one counts.
        reach = _reach(self.C, task, gram) * (float(np.ptp(task.targets)) or 1.0)
        return _signed_problem(task, linear, SIGNS, self.C, sums=(0.0,), reach=reach)

    def fit(self, task: Task, solver: Solver, tolerance: float) -> Fit:
        fit = super().fit(task, solver, tolerance)
        if fit.solution.stop is Stop.UNBOUNDED:
            raise ValueError(
                "With C=inf every target must lie within epsilon of the fit, and no fit does. Use a finite C."
            )
        return fit


@dataclass(frozen=True)
class NuTube(_Regression):
    C: float
    nu: float

    def check(self, tasks: Sequence[Task]) -> None:
        if math.inf == self.C:
            raise ValueError("NuSVR needs a finite C.")

    def problem(self, task: Task, gram: Gram) -> Problem:
        half = self.C * self.nu * task.weights.sum() / 2
        linear = np.tile(task.targets - self._middle(task), (2, 1))
        return _signed_problem(task, linear, SIGNS, self.C, sums=(half, -half))


@dataclass(frozen=True)
class Novelty(Formulation):
    nu: float
    centred = False

    def problem(self, task: Task, gram: Gram) -> Problem:
        # An inclusive multiplier counts the rows on the boundary as inliers, so at most nu of the rows are outliers.
        sums = (self.nu * task.weights.sum(),)
        return _signed_problem(task, np.zeros((1, task.rows.size)), task.targets, 1.0, sums=sums, inclusive=True)

    def bound(self) -> float:
        return 1.0

    def read(self, task: Task, multipliers: Array) -> tuple[float, float]:
        return 1.0, float(multipliers[0] + 1e-12 * abs(multipliers[0]))  # Rounding must not push those rows out.

    def score_spread(self, task: Task, gram: Gram) -> float:
        # A very wide kernel's values are all nearly the same, but for those of a few far rows, which the quartile
        # leaves out. Differences below 1e-10 of the values are too near their rounding.
        values = gram.sample(task.rows, 64).ravel()
        size, quartile = np.abs(values).max() or 1.0, np.partition(values, values.size // 4)[values.size // 4]
        return float(self.nu * task.weights.sum() * min(size, max(values.max() - quartile, size / 1e10)))
