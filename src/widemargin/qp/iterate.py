"""The solver's current point: β, its gradient, and how far rounding may have moved that gradient."""

import math
from functools import cached_property

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.kernels.packing import FloatType
from widemargin.qp.certificate import Certifier, doubtful_rows, multipliers_and_gap
from widemargin.qp.problem import Problem, State
from widemargin.qp.wild_rows import WildRows
from widemargin.qp.working_set import extremes
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.robust import is_outlying


def _trimmed(values: Array) -> Array:
    """The values in order, without the least and the greatest tenth."""
    return np.sort(values)[values.size // 10 : values.size - values.size // 10]


class Iterate:
    """A feasible β with its gradient, which is updated from kernel values of the type `dtype`."""

    def __init__(self, problem: Problem, gram: Gram) -> None:
        self.gram, self.groups = gram, len(problem.sums)
        self.beta, self.gradient = np.zeros(problem.linear.shape), problem.linear.astype(np.float64, order="C")
        self.bound_by(problem)
        self.wild = WildRows(problem, gram)
        self.dtype = self._cheapest_precision()
        self.steps = 0
        self.updates = 0  # of the gradient, since it was computed afresh
        self._certifier = Certifier(problem, gram)

    def bound_by(self, problem: Problem) -> None:
        """Take this problem, which differs from the last at most in its bounds."""
        parts = (self.beta, self.gradient, problem.lower, problem.upper, problem.group)
        self.problem, self.state = problem, State(*(part.reshape(-1) for part in parts))

    @cached_property
    def has_wild_target(self) -> Array:
        """For each row, whether its entry of p is wildly far from the others'."""
        return is_outlying(self.problem.linear[0])

    def _cheapest_precision(self) -> FloatType:
        """Float32 if a step to a typical bound would leave only a small error in the gradient."""
        problem = self.problem
        if problem.rows.size <= thresholds.TINY_ROWS or problem.reach < math.inf or self.wild:
            return np.float64
        # A trimmed sample caps the mean bound and the range of p, so that wild weights and targets set neither.
        step, widths = max(1, problem.rows.size // 64), problem.upper - problem.lower
        sample, usual_widths, usual = (
            problem.rows[::step],
            _trimmed(widths[0, ::step]),
            _trimmed(problem.linear[0, ::step]),
        )
        bound = min(widths.sum() / widths.size, 10 * usual_widths[-1] or math.inf)
        scale = min(problem.linear.max() - problem.linear.min(), 100 * (usual[-1] - usual[0]) or math.inf) or bound
        error = self.gram.rounding(sample, np.full(sample.size, bound / sample.size), problem.rows, np.float32).max()
        return np.float32 if error < 0.05 * scale else np.float64

    # What can be read from the point

    def expansion(self) -> Array:
        """K times the coefficients, for each row."""
        return np.asarray(self.problem.linear[0] - self.gradient[0])

    def energy(self) -> float:
        """βᵀKβ, which is |w|²."""
        return float((self.beta * self.expansion()).sum())

    def objective(self, without_wild_targets: bool = False) -> float:
        terms = self.beta * (self.problem.linear + self.gradient) / 2
        return float((terms[:, ~self.has_wild_target] if without_wild_targets else terms).sum())

    def snapshot(self) -> tuple[Array, Array]:
        return self.beta.copy(), self.gradient.copy()

    def gain_since(self, beta: Array, gradient: Array) -> float:
        """The rise in the objective since a `snapshot`. A huge term that has not changed costs it no digits."""
        return float(((self.beta - beta) * (self.gradient + gradient)).sum() / 2)

    def violation(self) -> float:
        return extremes(self.state, self.groups)[2]

    def multipliers_and_gap(self) -> tuple[Array, float]:
        multipliers, gap = multipliers_and_gap(
            self.state, *extremes(self.state, self.groups)[:2], self.problem.inclusive
        )
        if self.wild:  # A wild row that has not settled must not take the intercept away from the others.
            ends = np.sort(extremes(self._usual(np.arange(self.problem.rows.size)), self.groups)[:2], axis=0)
            multipliers = multipliers.clip(*ends)
        return multipliers, gap

    def _usual(self, positions: Array) -> State:
        """The variables of these rows, but for the wild ones."""
        is_usual = np.zeros(self.beta.shape, np.bool_)
        is_usual[:, positions], is_usual[:, self.wild.positions] = True, False
        return self.state.take(is_usual.reshape(-1))

    # Moving it

    def move_to(self, beta: Array, dtype: FloatType | None = None) -> None:
        """Take this point, and compute its gradient afresh."""
        rows, self.dtype = self.problem.rows, dtype or self.dtype
        self.beta[:] = beta
        self.gradient[:] = self.problem.linear - self.gram.product(rows, beta.sum(axis=0), rows, self.dtype)
        self._certifier, self.updates = Certifier(self.problem, self.gram), 0
        self.discount_noise(np.arange(rows.size))

    def follow(self, other: "Iterate", factor: float) -> None:
        """Move near a multiple of another problem's point on the same rows, and reuse its gradient if possible."""
        start, rows = self.problem.feasible(factor * other.beta, self.wild.positions), self.problem.rows
        if other.dtype is np.float64:
            self.dtype = np.float64
        if self.dtype is not other.dtype or self.wild:
            return self.move_to(start)
        change = (start - factor * other.beta).sum(axis=0)
        self.gradient -= factor * other.expansion() + self.gram.product(rows, change, rows, self.dtype)
        self.beta[:], self.updates = start, other.updates + 1
        self._certifier = other._certifier.scaled(self.problem, factor)
        return None

    def rescale(self) -> None:
        """Move to the best multiple of the point that the bounds allow. Its gradient needs no kernel values."""
        problem, beta, expansion, energy = self.problem, self.beta, self.expansion(), self.energy()
        if any(problem.sums) or not energy > 0:
            return
        used = beta != 0
        limits = np.where(beta > 0, problem.upper, problem.lower)[used]
        factor = min(max(float((beta * problem.linear).sum()) / energy, 0.0), float((limits / beta[used]).min()))
        if abs(factor - 1) > 0.01:
            scaled = factor * beta[used]
            beta[used] = np.where(np.abs(scaled) > np.abs(limits) * (1 - 1e-14), limits, scaled)
            self.gradient -= (factor - 1) * expansion
            self._certifier = self._certifier.scaled(problem, factor)

    # Its errors

    def recheck(self, allowed_error: float) -> float:
        """Make the gradient exact to float64 wherever that can matter. Returns the violation."""
        if self.wild:  # Their huge updates round the running sums, for which the certifier does not allow.
            self.move_to(self.beta)
        elif self._may_be_inexact(allowed_error):
            self._certifier.recheck(self.state, self.dtype)
        return self.violation()

    def _may_be_inexact(self, allowed_error: float) -> bool:
        if not allowed_error:
            exact_updates = 1 if len(self.beta) == 1 else 0  # Adding up a row's layers rounds too.
            return self.dtype is np.float32 or self.updates > exact_updates
        rows = self.problem.rows
        return not self.gram.rounding(rows, self.beta.sum(axis=0), rows[::16], self.dtype).max() <= allowed_error

    def row_noise(self) -> Array:
        """The error to expect in each row's float64 gradient."""
        rows, coefficients = self.problem.rows, self.beta.sum(axis=0)
        used = coefficients.nonzero()[0]
        noise = self.gram.noise(rows[used], coefficients[used], rows) if used.size else np.zeros(rows.size)
        if self.wild:  # `discount_noise` may have added as much again.
            noise[self.wild.positions] = 2 * self.wild.noise(self.gram, coefficients)
        return noise

    def noise(self, negligible: float = 0) -> float:
        """The error to expect in the violation. A row that is far from violating adds none."""
        rows, coefficients = self.problem.rows, self.beta.sum(axis=0)
        if (bound := float(self.gram.rounding(rows, coefficients, rows, np.float64).max())) < negligible:
            return bound  # The bound is quicker to compute, and mostly small enough.
        noise = self.row_noise()
        return float(noise[doubtful_rows(self.state, *extremes(self.state, self.groups)[:2], noise)].max(initial=0))

    def discount_noise(self, current: Array) -> None:
        """Recompute each wild row's gradient, and set it to its multiplier if it is within its noise of that.

        `current` has the positions of the rows whose gradient is up to date.
        """
        if not self.wild or not self.beta.any():
            return
        problem, wild, coefficients = self.problem, self.wild.positions, self.beta.sum(axis=0)
        usual = self._usual(current)
        multipliers = multipliers_and_gap(usual, *extremes(usual, self.groups)[:2], False)[0]
        gradient = problem.linear[:, wild] - self.gram.product(problem.rows, coefficients, problem.rows[wild])
        own, noise = multipliers[problem.group[:, wild]], self.wild.noise(self.gram, coefficients)
        self.gradient[:, wild] = np.where(np.abs(gradient - own) <= noise, own, gradient)
