"""The one outer loop."""

import math
from typing import Any

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.qp.certificate import Auditor, multipliers_and_gap
from widemargin.qp.levelling import MOST_FREE, level, steps_to_repay
from widemargin.qp.neighbourhood import Neighbourhoods
from widemargin.qp.problem import Problem, Solution
from widemargin.qp.second_order import SecondOrder
from widemargin.qp.shrinking import ActiveSet
from widemargin.qp.smo import solve_block, subtract_rows
from widemargin.qp.working_set import BY_PULL, chances_after, extremes, select
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import OVERFLOW
from widemargin.runtime.job import Job, Stop

BLOCK = 1024  # variables in a block: larger ones save few rounds, and SMO on them leaves the second-level cache
WHOLE = 2048  # but so few in all are best solved in one
BUSY_WHOLE = 3000  # and so are these, once a third of them are support vectors
MARGIN = 0.9  # aim a little inside the tolerance, so that the float64 recheck seldom sends us back
STEPS_PER_MEMBER = 30  # in one block: bounds the time between checks for Ctrl-C
MOST_SETBACKS = 3  # passes in a row that gain nothing, before float64 is blamed


class Solver:
    """Solves a problem to a tolerance, and can go on from there to a tighter one."""

    def __init__(
        self,
        problem: Problem,
        gram: Gram,
        job: Job,
        most_steps: float = math.inf,
        shrinking: bool = True,
    ) -> None:
        self.problem, self.gram, self.job, self.most_steps, self.shrinking = problem, gram, job, most_steps, shrinking
        self.groups, self.steps = len(problem.sums), 0
        self.dtype = self._precision()
        self.beta, self.slopes = np.zeros(problem.linear.shape), -problem.linear
        self.state = tuple(
            part.reshape(-1) for part in (self.beta, self.slopes, problem.lower, problem.upper, problem.group)
        )
        self._auditor = Auditor(problem, gram)
        self._second_order = SecondOrder(problem, gram, job)
        self._patience = 1.0
        self.allowed_error = 0.0  # a bound on the slopes' errors that needs no audit: for fits that are only scored
        self._updates = 0  # of the slopes, since they were computed afresh
        self.is_root = True  # only the first solver of a task moves the progress bar

    def start(self, guess: Array | None = None) -> "Solver":
        """Begin from a feasible point near the guess, or near zero."""
        if guess is not None or any(self.problem.sums):
            self._move_to(self.problem.feasible(self.beta if guess is None else guess))
            self._stretch()
        return self

    def branch(self, problem: Problem, factor: float = 1.0) -> "Solver":
        """A solver for another problem on the same rows, which starts from this point times `factor`."""
        other = Solver(problem, self.gram, self.job, self.most_steps, self.shrinking)
        start, other.is_root, other._second_order = problem.feasible(factor * self.beta), False, self._second_order
        other.allowed_error = self.allowed_error
        other.dtype = other.dtype if self.dtype is np.float32 else np.float64
        if other.dtype is not self.dtype:
            other._move_to(start)
        else:
            change, other._updates = (start - factor * self.beta).sum(axis=0), self._updates + 1
            other.beta[:], other._auditor = start, self._auditor.scaled(problem, factor)
            other.slopes -= factor * self.expansion() + self.gram.product(
                problem.rows, change, problem.rows, other.dtype
            )
        other._stretch()
        return other

    def estimate(self, tolerance: float) -> Array:
        """Solve without the float64 proof, unless SMO stalls. Returns the multipliers."""
        if self._descend(tolerance) is None:
            return self.solve(tolerance).multipliers
        return multipliers_and_gap(self.state, *extremes(self.state, self.groups)[:2], self.problem.inclusive)[0]

    def solve(self, tolerance: float) -> Solution:
        goal, best, setbacks = MARGIN * tolerance, math.inf, 0
        while True:
            before = self.objective()
            stop = self._descend(goal)
            if (violation := self._audit()) > tolerance and stop is None:  # SMO has stalled
                stop = self._escalate(goal, self.objective() - before)
                violation = self._audit()
            if (noise := self._noise()) > tolerance / 20 and (sharper := self.gram.sharpened()):
                self.gram, self._auditor = sharper, Auditor(self.problem, sharper)
                self._second_order = SecondOrder(self.problem, sharper, self.job)
                self._move_to(self.beta, np.float64)
                continue
            if violation <= tolerance < violation + noise and goal > tolerance - noise > 0:
                goal = MARGIN * (tolerance - noise)  # leave room for what float64 cannot see
            elif violation <= max(tolerance, noise) or stop not in (None, Stop.CONVERGED):
                return self._certified(tolerance, stop, noise)
            if violation > best / 2 and self.dtype is np.float32:
                self._move_to(self.beta, np.float64)
                continue
            gained = not self._second_order.is_whole and before - self.objective() > 1e-7 * abs(before)
            setbacks = 0 if violation < best / 2 or gained else setbacks + 1
            best = min(best, violation)
            if setbacks == MOST_SETBACKS:
                return self._certified(tolerance, Stop.PRECISION, noise)

    def exhausted(self) -> Stop | None:
        """The limit that has been reached, if any."""
        if self.steps >= self.most_steps:
            return Stop.MAX_ITER
        return Stop.MAX_TIME if self.job.out_of_time() else None

    def is_interior(self) -> bool:
        """Whether no variable is at a bound other than zero."""
        beta, problem = self.beta, self.problem
        return not ((beta != 0) & ((beta == problem.lower) | (beta == problem.upper))).any()

    def objective(self) -> float:
        return float((self.beta * (self.problem.linear - self.slopes)).sum() / 2)

    def expansion(self) -> Array:
        """K times the coefficients, for each row."""
        return np.asarray(-self.problem.linear[0] - self.slopes[0])

    def _descend(self, goal: float) -> Stop | None:
        """SMO on one block after another, until the slopes at hand meet the goal. None if it stalls."""
        gram, groups, job = self.gram, self.groups, self.job
        active = ActiveSet(self.problem, gram, self.beta, self.slopes, self.dtype)
        members, rounds, neighbourhoods, chances = np.empty(0, np.int64), 0, Neighbourhoods(gram), BY_PULL
        first, mark, spent = 0.0, math.inf, 0.0  # the first violation; the last that halved, and the time since
        while True:
            highest, lowest, violation = extremes(active.state, groups)
            if violation <= goal and active.thaw():
                members, mark = members[:0], math.inf
                continue
            if violation < mark / 2:
                mark, spent = violation, spent * self._second_order.is_narrow
            stop = self._reason_to_stop(violation, goal)
            if stop or self._second_order.is_due(spent / self._patience):
                active.thaw()
                return stop
            first = max(first, violation)
            if self.is_root:
                job.report(self, math.log(first / violation) / math.log(first / goal))
            if self.shrinking and rounds % 2 and self.beta.size > WHOLE:
                members = active.shrink(highest, lowest, members)
            size, whole = self._block_size(active.beta)
            if whole:
                steps, moved = self._improve_whole(active, goal)
            elif (near := neighbourhoods.propose(active, highest, lowest, size)) is not None:
                steps, moved, neighbourhoods.gain = self._improve(active, near, goal)
            else:
                members = select(active.state, highest, lowest, members, size, chances)
                steps, moved, neighbourhoods.ordinary_gain = self._improve(active, members, goal)
                chances = chances_after(chances, active.state, moved, size)
            self.steps, rounds = self.steps + steps, rounds + 1
            spent += 5e4 + steps * (50 + size / 5) if moved.size else math.inf
            if self._second_order.is_narrow:
                spent += gram.product_time(size, active.rows.size) + Gram.product_time(gram, size, size)

    def _allowance(self, size: int) -> int:
        return int(min(self.most_steps - self.steps, STEPS_PER_MEMBER * max(size, thresholds.TINY_ROWS)))

    def _improve(self, active: ActiveSet, members: Array, goal: float) -> tuple[int, Array, float]:
        """Cut the violation among these variables to a tenth. Returns the steps, those that moved, and the gain."""
        rows, allowed = active.rows[members % active.rows.size], self._allowance(members.size)
        block = self.gram.block(rows, rows, self.dtype)
        change, steps = solve_block(block, members, active.state, self.groups, 0.9 * goal, 0.1, allowed)
        before = active.state[1][members]
        active.apply(rows, change)
        self._updates += 1
        return steps, members[change != 0], float((change * (before + active.state[1][members])).sum() / 2)

    def _improve_whole(self, active: ActiveSet, goal: float) -> tuple[int, Array]:
        """As `_improve`, on all the active variables and to the goal: runs of SMO, with Newton steps between."""
        beta, slopes, lower, upper, _ = state = active.state
        members, rows = np.arange(beta.size), np.concatenate([active.rows] * len(active.beta))
        block, allowed = self.gram.block(rows, rows, self.dtype), self._allowance(beta.size)
        aim = goal * (1e-9 if self.problem.rows.size <= thresholds.TINY_ROWS else 0.9)
        fraction, run, total = 1e-5 if self.dtype is np.float32 else 1e-14, 3 * max(beta.size, 500), 0
        moved = np.zeros(beta.size, np.bool_)

        def apply(change: Array) -> None:
            self._updates += 1
            if self.gram.factor_shape() is None:  # the block has every entry needed, and none is more exact
                return subtract_rows(block, change, slopes)
            return active.apply(rows, change)

        while True:
            change, steps = solve_block(block, members, state, self.groups, aim, fraction, min(run, allowed - total))
            apply(change)
            total, moved = total + steps, moved | (change != 0)
            if steps < run or total == allowed:
                return total, members[moved]
            free = ((lower < beta) & (beta < upper)).nonzero()[0]
            run = max(beta.size, steps_to_repay(free.size, beta.size)) if free.size <= MOST_FREE else allowed
            if 1 < free.size <= MOST_FREE and total >= run:
                apply(level(block, state, free, self.groups))

    def _reason_to_stop(self, violation: float, goal: float) -> Stop | None:
        if not violation < math.inf:
            raise ValueError(OVERFLOW)
        return Stop.CONVERGED if violation <= goal else self.exhausted()

    def _block_size(self, beta: Array) -> tuple[int, bool]:
        """How many variables a block should hold, and whether that is all of them."""
        # With a costly kernel, all at once pays only if many of them are support vectors.
        variables, cost, is_busy = beta.size, self.gram.cost, 3 * np.count_nonzero(beta) > beta.size
        is_cheap = variables <= WHOLE and variables**2 * cost <= thresholds.WHOLE_WORK * self.gram.block_discount
        if variables <= thresholds.TINY_ROWS or is_cheap or (is_busy and variables <= BUSY_WHOLE):
            size = variables
        elif cost < thresholds.COSTLY_ENTRY:
            size = BLOCK if is_busy else min(BLOCK, max(thresholds.TINY_ROWS, variables // 256 * 64))
        else:
            size = min(BLOCK, max(128, variables // 512 * 64))
        size = min(size, max(64, math.isqrt(self.job.afford(8 * size**2, share=0.25) // 8)))
        return size, size == variables

    def _escalate(self, goal: float, smo_change: float) -> Stop | None:
        """A second-order round, kept if it helps. SMO gets more time before the next if it did better than this."""
        before, violation, start = self.objective(), extremes(self.state, self.groups)[2], self.beta.copy()
        if self.dtype is np.float32:
            self._move_to(start, np.float64)
        self._move_to(self._second_order.improve(self.problem, self.state, goal).reshape(start.shape))
        self.steps += 1
        change = self.objective() - before
        if self.objective() < -self.problem.reach / 2:
            return Stop.UNBOUNDED
        if not (change < 0 or (change < 1e-9 * abs(before) and extremes(self.state, self.groups)[2] < violation)):
            self._move_to(start)
        if self._second_order.is_whole:  # what is left for SMO is little, or beyond it
            self._patience = 1 / 8
        else:
            self._patience = self._patience * 2 if change > smo_change else max(self._patience / 2, 1 / 8)
        return None

    def _precision(self) -> Any:
        """Float32 if a step to a variable's bound would leave only a small error in the slopes."""
        problem = self.problem
        if problem.rows.size <= thresholds.TINY_ROWS or problem.reach < math.inf:
            return np.float64
        sample = problem.rows[:: problem.rows.size // 64]
        weights = np.full(sample.size, (problem.upper - problem.lower).mean() / sample.size)
        error = self.gram.rounding(sample, weights, problem.rows, np.float32).max()
        scale = np.ptp(problem.linear) or weights.sum()
        return np.float32 if error < 0.05 * scale else np.float64

    def _move_to(self, beta: Array, dtype: Any = None) -> None:
        """Take this point, and compute its slopes afresh."""
        rows, self.dtype = self.problem.rows, dtype or self.dtype
        self.beta[:] = beta
        self.slopes[:] = -self.problem.linear - self.gram.product(rows, beta.sum(axis=0), rows, self.dtype)
        self._auditor.forget()
        self._updates = 0

    def _stretch(self) -> None:
        """Scale a borrowed point to the best multiple of itself that the bounds allow. The slopes follow for free."""
        problem, beta, expansion = self.problem, self.beta, self.expansion()
        energy, gain = float((beta * expansion).sum()), -float((beta * problem.linear).sum())
        if any(problem.sums) or not energy > 0:
            return
        used = beta != 0
        limits = np.where(beta > 0, problem.upper, problem.lower)[used]
        factor = min(max(gain / energy, 0.0), float((limits / beta[used]).min()))
        if abs(factor - 1) > 0.01:
            beta[used] = np.where(
                np.abs(factor * beta[used]) > np.abs(limits) * (1 - 1e-14), limits, factor * beta[used]
            )
            self.slopes -= (factor - 1) * expansion
            self._auditor = self._auditor.scaled(problem, factor)

    def _is_doubtful(self) -> bool:
        """Whether the slopes may have errors that matter."""
        if not self.allowed_error:
            exact_updates = 1 if len(self.beta) == 1 else 0  # adding layers up rounds too
            return self.dtype is np.float32 or self._updates > exact_updates
        rows = self.problem.rows
        return not self.gram.rounding(rows, self.beta.sum(axis=0), rows[::16], self.dtype).max() <= self.allowed_error

    def _audit(self) -> float:
        if self._is_doubtful():
            self._auditor.audit(self.state, self.dtype)
        return extremes(self.state, self.groups)[2]

    def _noise(self) -> float:
        rows, coefficients = self.problem.rows, self.beta.sum(axis=0)
        used = coefficients.nonzero()[0]
        return float(self.gram.noise(rows[used], coefficients[used], rows).max()) if used.size else 0.0

    def _certified(self, tolerance: float, stop: Stop | None, noise: float) -> Solution:
        highest, lowest, violation = extremes(self.state, self.groups)
        multipliers, gap = multipliers_and_gap(self.state, highest, lowest, self.problem.inclusive)
        if not np.isfinite(multipliers).all() or not violation < math.inf:
            raise ValueError(OVERFLOW)
        violation += noise
        if violation <= tolerance and stop is not Stop.UNBOUNDED:
            stop = Stop.CONVERGED
        elif stop in (None, Stop.CONVERGED):
            stop = Stop.PRECISION
        energy = float((self.beta * self.expansion()).sum())
        return Solution(self.beta.copy(), multipliers, energy, violation, gap, self.steps, stop)
