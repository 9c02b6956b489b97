"""The outer loop of the decomposition method: check, select a working set, solve its block, update the gradient."""

import math

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.qp.iterate import Iterate
from widemargin.qp.levelling import level
from widemargin.qp.problem import Problem, Solution
from widemargin.qp.recovery import Recovery, Stalls
from widemargin.qp.second_order import SecondOrder
from widemargin.qp.selection import Selector
from widemargin.qp.shrinking import ActiveSet
from widemargin.qp.smo import solve_block, subtract_rows
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import OVERFLOW
from widemargin.runtime.job import Job, Stop

STEPS_PER_MEMBER = 30  # of a working set, in one round. It bounds the time between checks for Ctrl-C.


class Solver:
    """Solves a problem to a tolerance, and can go on from there to a tighter one."""

    def __init__(
        self,
        problem: Problem,
        gram: Gram,
        job: Job,
        most_steps: float = math.inf,
        shrinking: bool = True,
        second_order: SecondOrder | None = None,
    ) -> None:
        self.problem, self.job, self.most_steps, self.shrinking = problem, job, most_steps, shrinking
        self.point = Iterate(problem, gram)
        self._stalls = Stalls(second_order or SecondOrder(problem, gram, job))
        self.is_root = True  # Only the first solver of a task moves the progress bar.
        self.allowed_error = 0.0  # A gradient with no larger error is not rechecked, in fits that are only scored.

    def solve(self, tolerance: float) -> Solution:
        """Descend until the float64 certificate meets the tolerance, or until nothing more can be done."""
        recovery = Recovery(self.point, self._stalls, tolerance, self.allowed_error)
        while True:
            if solution := recovery.review(self._descend(recovery.goal)):
                return solution

    def _descend(self, goal: float) -> Stop | None:
        """Run SMO on one working set after another, until the gradient at hand meets the goal. None if it stalls."""
        active, stalls, worst = ActiveSet(self.point), self._stalls, 0.0
        selector = Selector(active, self.gram, self.job, self.shrinking)
        stalls.mark, stalls.spent = math.inf, 0.0
        while True:
            highest, lowest, violation = active.extremes()
            if violation <= goal and active.thaw():  # The frozen rows must meet the goal too.
                selector.forget()
                stalls.mark = math.inf
                continue
            if (stop := self._reason_to_stop(violation, goal)) or stalls.has_stalled(violation):
                active.thaw()
                return stop
            if self.is_root:
                worst = max(worst, violation)
                self.job.report(self, math.log(worst / violation) / math.log(worst / goal))
            if (working_set := selector.select(highest, lowest)) is None:
                steps, moved = self._solve_all(active, goal)
            else:
                steps, moved, gain = self._solve_some(active, working_set, goal)
                selector.learn(moved, gain)
            self.point.steps += steps
            stalls.count_round(self.gram, steps, selector.size, active.rows.size, moved.size > 0)

    def _solve_some(self, active: ActiveSet, working_set: Array, goal: float) -> tuple[int, Array, float]:
        """Cut the working set's violation to a tenth. Returns the steps, the variables that moved, and the gain."""
        point, state, rows = self.point, active.state, active.rows[working_set % active.rows.size]
        block = point.wild.damped(self.gram.block(rows, rows, point.dtype), rows)
        change, steps = solve_block(block, working_set, state, point.groups, 0.9 * goal, 0.1, self._allowance(rows))
        before = state.gradient[working_set]
        active.update(rows, change)
        point.updates += 1
        return steps, working_set[change != 0], float((change * (before + state.gradient[working_set])).sum() / 2)

    def _solve_all(self, active: ActiveSet, goal: float) -> tuple[int, Array]:
        """Solve all the active variables to the goal, by runs of SMO on one block with Newton steps between them."""
        point, state, size = self.point, active.state, active.beta.size
        variables, rows = np.arange(size), np.concatenate([active.rows] * len(active.beta))
        block, allowed = point.wild.damped(self.gram.block(rows, rows, point.dtype), rows), self._allowance(rows)
        aim = goal * (1e-9 if self.problem.rows.size <= thresholds.TINY_ROWS else 0.9)
        fraction, run, total = 1e-5 if point.dtype is np.float32 else 1e-14, 3 * max(size, 500), 0
        moved = np.zeros(size, np.bool_)

        def update(change: Array) -> None:
            point.updates += 1
            if self.gram.factor_shape() is None:  # Only a factor gives more exact products than the block does.
                return subtract_rows(block, change, state.gradient)
            return active.update(rows, change)

        while True:
            change, steps = solve_block(block, variables, state, point.groups, aim, fraction, min(run, allowed - total))
            update(change)
            total, moved = total + steps, moved | (change != 0)
            if steps < run or total == allowed:
                return total, variables[moved]
            free = state.is_free().nonzero()[0]
            are_few = free.size <= thresholds.LEVELLED_VARIABLES
            run = max(size, thresholds.levelling_steps(free.size, size)) if are_few else allowed
            if are_few and free.size > 1 and total >= run:
                update(level(block, state, free, point.groups))

    def _allowance(self, working_set: Array) -> int:
        """The most steps that one round may take."""
        return int(min(self.most_steps - self.point.steps, STEPS_PER_MEMBER * max(working_set.size, 256)))

    def _reason_to_stop(self, violation: float, goal: float) -> Stop | None:
        if not violation < math.inf:
            raise ValueError(OVERFLOW)
        return Stop.CONVERGED if violation <= goal else self.exhausted()

    def exhausted(self) -> Stop | None:
        """The limit that has been reached, if any."""
        if self.point.steps >= self.most_steps:
            return Stop.MAX_ITER
        return Stop.MAX_TIME if self.job.out_of_time() else None

    def start(self, guess: Array | None = None) -> "Solver":
        """Begin from a feasible point near the guess, or near zero."""
        if guess is not None or any(self.problem.sums):
            self.point.move_to(
                self.problem.feasible(self.point.beta if guess is None else guess, self.point.wild.positions)
            )
            self.point.rescale()
        return self

    def branch(self, problem: Problem, factor: float = 1.0) -> "Solver":
        """A solver for another problem on the same rows, which starts from this point times `factor`."""
        other = Solver(problem, self.gram, self.job, self.most_steps, self.shrinking, self._stalls.second_order)
        other.is_root, other.allowed_error = False, self.allowed_error
        other.point.follow(self.point, factor)
        other.point.rescale()
        return other

    def estimate(self, tolerance: float) -> Array:
        """Solve without the float64 certificate, unless SMO stalls. Returns the multipliers."""
        if self._descend(tolerance) is None:
            return self.solve(tolerance).multipliers
        return self.point.multipliers_and_gap()[0]

    @property
    def gram(self) -> Gram:
        return self.point.gram

    def expansion(self) -> Array:
        """K times the coefficients, for each row."""
        return self.point.expansion()

    def is_interior(self) -> bool:
        """Whether no variable is at a bound other than zero."""
        return bool((self.point.state.is_free() | (self.point.state.beta == 0)).all())
