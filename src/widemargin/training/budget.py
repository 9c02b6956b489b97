"""The slack-budget form: the widest margin M with |w| = 1, t f(x) ≥ M - ε, ε ≥ 0 and Σ ε ≤ budget.

Its solution lies on the soft-margin path, where ε = ξ / |w|. As C rises Σ ξ falls and |w| grows, so the slack
spent, Σ ξ / |w|, falls: a root search over C finds where it meets the budget.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from widemargin.kernels.gram import Gram
from widemargin.qp.problem import Problem
from widemargin.qp.solver import Solver
from widemargin.runtime.errors import NotSeparableError
from widemargin.runtime.job import Stop
from widemargin.runtime.robust import typical_mean
from widemargin.training.formulations import Fit, Formulation, SoftMargin, Task

STRIDE = math.log(10)
DECADES = 12  # C is sought within so many of its natural size; past them float64 has nothing to add


class BudgetTooSmallError(NotSeparableError):
    def __init__(self, budget: float, least: float, name: str) -> None:
        super().__init__(budget, least, name)
        self.least = least

    def __str__(self) -> str:
        budget, least, name = self.args
        if least == math.inf:
            return f"No budget gives a margin: {name} are not separable, and overlap so fully that w is 0."
        step = 10.0 ** (math.floor(math.log10(least)) - 3)
        shown = math.ceil(least * (1 + 1e-5) / step) * step
        cause = f"The budget is too small: {name} are not separable within it."
        return f"{cause} The least that works is {shown:.4g}, not {budget:g}."


class _Point(NamedTuple):
    """What is remembered of the solution at one C."""

    log_C: float
    slack: float  # Σ ξ
    energy: float  # |w|²
    rounding: float  # of the energy
    violation: float
    stop: Stop

    @property
    def spent(self) -> float:
        return self.slack / math.sqrt(self.energy) if self.energy > 0 else math.inf


class _Path:
    """Solves the soft-margin problem at one C after another. It keeps only the last solver, as the next start."""

    def __init__(self, task: Task, solver: Solver, log_C: float, tolerance: float) -> None:
        self._task, self._solver, self._log_C = task, solver, log_C
        self._tolerance = tolerance / 100  # The errors in many rows' slacks add up.
        self._magnitude = solver.gram.magnitude(task.rows)
        self._points: dict[float, _Point] = {}
        self._fit: Fit | None = None
        self._steps = 0

    def fit(self, log_C: float) -> Fit:
        if self._fit is None or log_C != self._log_C:
            margin, factor = SoftMargin(math.exp(log_C)), min(1.0, math.exp(log_C - self._log_C))
            self._solver = self._solver.branch(margin.problem(self._task, self._solver.gram), factor)
            self._fit, self._log_C = None, log_C  # This frees the last solver before the next one runs.
            self._fit = margin.fit(self._task, self._solver, self._tolerance)
        # The last C may need no step at all, so the steps reported are the most that any C took.
        self._steps = max(self._steps, self._fit.solution.steps)
        return replace(self._fit, solution=replace(self._fit.solution, steps=self._steps))

    def point(self, log_C: float) -> _Point:
        if log_C not in self._points:
            task, found = self._task, self.fit(log_C).solution
            slack = task.weights * np.maximum(0, 1 - task.targets * (self._solver.expansion() + found.multipliers[0]))
            rounding = 1e-16 * self._magnitude * float((found.beta**2).sum())
            self._points[log_C] = _Point(log_C, slack.sum(), found.energy, rounding, found.violation, found.stop)
        return self._points[log_C]


@dataclass(frozen=True)
class SlackBudget(Formulation):
    budget: float

    def problem(self, task: Task, gram: Gram) -> Problem:
        return SoftMargin(math.inf if self.budget == 0 else self._natural_C(task, gram)).problem(task, gram)

    def bound(self) -> float:
        return math.inf

    @staticmethod
    def _natural_C(task: Task, gram: Gram) -> float:
        return 1 / (gram.magnitude(task.rows) * typical_mean(task.weights))

    def fit(self, task: Task, solver: Solver, tolerance: float) -> Fit:
        if self.budget == 0:
            try:
                return SoftMargin(math.inf).fit(task, solver, tolerance)
            except NotSeparableError:  # Start afresh, to find the least budget that works.
                solver = Solver(solver.problem, solver.gram, solver.job, solver.most_steps, solver.shrinking)
        start = math.log(self._natural_C(task, solver.gram))
        path = _Path(task, solver, start, tolerance)

        def excess(log_C: float) -> float:
            return min(path.point(log_C).spent / self.budget, 1e6) - 1

        here = path.point(start)
        too_much = here.spent > self.budget or self.budget == 0
        for _ in range(DECADES if too_much else 100):
            there = path.point(here.log_C + (STRIDE if too_much else -STRIDE))
            if there.stop in (Stop.MAX_ITER, Stop.MAX_TIME):
                return path.fit(there.log_C)
            # The path has ended if the slack has stopped falling, and |w|² is lost in the rounding of its huge terms.
            if too_much and there.rounding > 1e-2 * here.energy and there.slack > (1 - 1e-4) * here.slack:
                break
            if self.budget > 0 and (there.spent > self.budget) != too_much:
                return path.fit(brentq(excess, here.log_C, there.log_C, xtol=1e-7, disp=False))
            if not there.violation <= tolerance:
                break
            here = there
        raise BudgetTooSmallError(self.budget, max(here.spent, 1e-300), task.name)
