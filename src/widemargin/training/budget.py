"""The slack-budget form: the widest margin M with |w| = 1, t f(x) ≥ M - ε, ε ≥ 0 and Σ ε ≤ budget.

Its solution lies on the soft-margin path, where ε = ξ / |w|. As C rises Σ ξ falls and |w| grows, so the slack
spent, Σ ξ / |w|, falls: a root search over C finds where it meets the budget.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from widemargin.kernels.gram import Gram
from widemargin.qp.problem import Problem
from widemargin.qp.solver import Solver
from widemargin.runtime.errors import NotSeparableError
from widemargin.runtime.job import Stop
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


@dataclass(frozen=True)
class SlackBudget(Formulation):
    budget: float

    def problem(self, task: Task, gram: Gram) -> Problem:
        return SoftMargin(math.inf if self.budget == 0 else self._natural_C(task, gram)).problem(task, gram)

    def bound(self) -> float:
        return math.inf

    @staticmethod
    def _natural_C(task: Task, gram: Gram) -> float:
        return 1 / (gram.magnitude(task.rows) * float(task.weights.mean()))

    def fit(self, task: Task, solver: Solver, tolerance: float) -> Fit:
        if self.budget == 0:
            try:
                return SoftMargin(math.inf).fit(task, solver, tolerance)
            except NotSeparableError:
                solver = Solver(
                    solver.problem, solver.gram, solver.job, solver.most_steps, solver.shrinking
                )  # to find the least
        fits: dict[float, tuple[Fit, float]] = {}
        slacks: dict[float, float] = {}

        def spent(log_C: float) -> float:
            if log_C not in fits:
                margin, nearest = SoftMargin(math.exp(log_C)), min(fits, key=lambda at: abs(at - log_C), default=None)
                origin = solver if nearest is None else fits[nearest][0].solver
                factor = 1.0 if nearest is None else min(1.0, math.exp(log_C - nearest))
                branch = origin.branch(margin.problem(task, solver.gram), factor)
                fit = margin.fit(task, branch, tolerance / 100)  # the slacks of many rows add up
                slack = np.maximum(0, 1 - task.targets * (branch.expansion() + fit.solution.multipliers[0]))
                energy, slacks[log_C] = fit.solution.energy, float((task.weights * slack).sum())
                fits[log_C] = fit, slacks[log_C] / math.sqrt(energy) if energy > 0 else math.inf
            return fits[log_C][1]

        def usable(log_C: float) -> bool:
            return fits[log_C][0].solution.violation <= tolerance

        def has_ended(here: float, there: float) -> bool:
            """Whether the slack has stopped falling, and |w|² is now lost in the rounding of its huge terms."""
            before, after = (fits[at][0].solution for at in (here, there))
            lost = 1e-16 * solver.gram.magnitude(task.rows) * (after.beta**2).sum() > 1e-2 * before.energy
            return bool(lost) and slacks[there] > (1 - 1e-4) * slacks[here]

        here = math.log(self._natural_C(task, solver.gram))
        too_much = spent(here) > self.budget or self.budget == 0
        for _ in range(DECADES if too_much else 100):
            there = here + (STRIDE if too_much else -STRIDE)
            crossed = self.budget > 0 and (spent(there) > self.budget) != too_much
            if spent(there) >= 0 and fits[there][0].solution.stop in (Stop.MAX_ITER, Stop.MAX_TIME):
                return fits[there][0]
            if too_much and has_ended(here, there):
                break
            if crossed:
                root = brentq(lambda at: min(spent(at) / self.budget, 1e6) - 1, here, there, xtol=1e-7, disp=False)
                return fits[min(fits, key=lambda at: abs(at - root))][0]
            if not usable(there):
                break
            here = there
        raise BudgetTooSmallError(self.budget, max(spent(here), 1e-300), task.name)
