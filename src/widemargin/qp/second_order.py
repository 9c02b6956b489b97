"""What to do when SMO crawls: solve a large block by an interior point, then land on its bounds by Newton steps."""

import math
from contextlib import suppress

import numpy as np
import scipy.linalg
import scipy.sparse

from widemargin.kernels.factor import block_factor, narrow_factor
from widemargin.kernels.gram import Gram
from widemargin.kernels.packing import Matrix
from widemargin.linear.design import Design
from widemargin.qp.interior_point import interior_point
from widemargin.qp.iterate import Iterate
from widemargin.qp.problem import Problem, State
from widemargin.qp.working_set import WORST, extremes, select
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.runtime.threads import serial_blas

LEAST_BLOCK = 512  # variables, however little memory is allowed. A round on fewer would seldom help.


class SecondOrder:
    """Rounds of the second-order method on the problems over some rows, and when one is worth its cost.

    With a narrow factor of K, a round takes in every variable. Otherwise it takes a block.
    """

    def __init__(self, problem: Problem, gram: Gram, job: Job) -> None:
        self.gram, self.job, self.rows, self.count = gram, job, problem.rows, problem.linear.size
        self.is_narrow, self._is_sized = False, False
        self._factor: Array | None = None
        self._probed = self.count <= thresholds.PROBE_ROWS
        self.size = min(self.count, thresholds.SECOND_ORDER_VARIABLES, LEAST_BLOCK)
        self.columns, self.stored = self.size, float(self.size)  # of the factor
        if gram.factor_shape():
            self._fit_to_memory()

    def _fit_to_memory(self) -> None:
        """Settle the size of a round. Asking for the free memory is slow, so most fits never do."""
        if self._is_sized:
            return
        most, self._is_sized = min(self.count, thresholds.SECOND_ORDER_VARIABLES), True
        room = self.job.afford(32 * most**2, share=0.5)  # for the block, its factor, and the normal matrix twice
        self.size = max(self.size, math.isqrt(room // 32))
        self.stored = self.columns = min(self.size, self.rows.size)
        if (shape := self.gram.factor_shape()) and shape[0] < self.size:
            wanted = int(self.count * (24 * shape[1] + 200))
            self.size = max(self.size, self.count * self.job.afford(wanted, share=0.5) // wanted)
            self.is_narrow, self._probed, (self.columns, self.stored) = True, True, shape

    @property
    def is_whole(self) -> bool:
        """Whether a round takes in every variable."""
        self._fit_to_memory()
        return self.size == self.count

    def is_due(self, spent: float) -> bool:
        """Whether SMO has spent, with little progress, half the nanoseconds that a round should take."""
        if spent > min(self._time() / 2, thresholds.PROBE_TIME):
            self._fit_to_memory()
        if not self._probed and spent > thresholds.PROBE_TIME:
            self._probe()
        return spent > self._time() / 2

    def _time(self) -> float:
        return thresholds.second_order_time(self.size, self.columns, self.stored)

    def _probe(self) -> None:
        """Look for a narrow factor: on a sample, and if that has one, on all the rows."""
        self._probed = True
        most = self.job.afford(24 * self.count * thresholds.WIDEST_FACTOR, share=0.5) // (24 * self.count)
        with serial_blas():
            sample = self.rows[:: -(-self.rows.size // thresholds.PROBE_ROWS)]
            if block_factor(self.gram, sample).shape[1] < 0.9 * sample.size:
                self._factor = narrow_factor(self.gram, self.rows, min(most, self.rows.size), self.job)
        if self._factor is not None:
            self.is_narrow, self.size = True, self.count
            self.columns = self.stored = self._factor.shape[1]

    def _factor_of(self, positions: Array) -> Matrix:
        if self._factor is not None:
            return self._factor[positions]
        if self.is_narrow:
            return self.gram.factor(self.rows[positions])
        factor = block_factor(self.gram, self.rows[positions])
        self.columns = self.stored = factor.shape[1]
        return factor

    def improve(self, point: Iterate, goal: float) -> Array:
        """A feasible beta that is optimal, or nearly, on a block of the free variables and the worst violators."""
        problem, groups, (beta, gradient, _, _, group) = point.problem, point.groups, point.state
        lower, upper = (bounds.reshape(-1) for bounds in point.wild.confined(problem, self.gram, point.beta))
        members = np.arange(beta.size) if self.is_whole else self._choose(point.state, groups)
        members = members[lower[members] < upper[members]]  # A held-out row's variable has no interior.
        rows, start = problem.rows[members % problem.rows.size], beta[members]
        wild = np.isin(members % problem.rows.size, point.wild.positions).nonzero()[0]
        sums = tuple(
            total - math.fsum(np.delete(beta, members)[np.delete(group, members) == own])
            for own, total in enumerate(problem.sums)
        )
        block = Problem(rows, gradient[members], lower[members], upper[members], group[members], sums)
        with serial_blas(), np.errstate(all="ignore"):
            factor = self._factor_of(members % problem.rows.size)
            design = Design(factor, self.job.workers, group=block.group, groups=groups)
            rooms = (start - block.lower, block.upper - start)
            move, sides = interior_point(design, gradient[members], *rooms, goal, self.job.out_of_time)
            landed = block.feasible(np.choose(sides + 1, [block.lower, start + move, block.upper]), wild)
            with suppress(np.linalg.LinAlgError):  # LAPACK's SVD fails on a rare matrix; the steps so far stand
                self._newton_steps(block, factor, start, landed, goal)
        improved = beta.copy()
        improved[members] = block.feasible(landed, wild)  # a long Newton step rounds the sums too
        return improved

    def _choose(self, state: State, groups: int) -> Array:
        """The violators and free variables, then those nearest to becoming so."""
        beta, gradient, _, _, group = state
        highest, lowest, _ = extremes(state, groups)
        free = np.flatnonzero(state.is_free())
        free = np.roll(free, -self.size * np.count_nonzero(beta))  # If they are too many, they take turns.
        distance = np.abs(gradient - ((highest + lowest) / 2)[group])
        distance[select(state, highest, lowest, free, self.size, WORST)] = -1
        return np.sort(np.argpartition(distance, self.size)[: self.size])

    def _newton_steps(self, block: Problem, factor: Matrix, start: Array, beta: Array, goal: float) -> None:
        """An active-set method: level the free variables' gradient, and free the worst violator once it is."""
        strip = self.gram.strip(block.rows, np.float64)
        gradient, groups, work, last = block.linear, len(block.sums), 0.0, start
        for _ in range(200):
            if (moved := np.flatnonzero(beta != last)).size:
                gradient = gradient - strip(block.rows[moved], beta[moved] - last[moved])
            elif last is not start:
                return
            last = beta.copy()
            highest, lowest, violation = extremes(State(beta, gradient, block.lower, block.upper, block.group), groups)
            if not goal < violation < math.inf or work > thresholds.NEWTON_WORK or self.job.out_of_time():
                return
            movable = (block.lower < beta) & (beta < block.upper)
            own = int(np.argmax(highest - lowest))
            inside = block.group == own
            if not (level := gradient[movable & inside]).size or np.ptp(level) < violation / 10:
                middle = level.mean() if level.size else (highest[own] + lowest[own]) / 2
                deviation = np.where(
                    np.where(gradient > middle, beta < block.upper, beta > block.lower), gradient - middle, 0
                )
                if level.size:
                    movable[np.argmax(np.abs(deviation) * inside)] = True
                else:
                    movable[[np.argmax(deviation * inside), np.argmin(deviation * inside)]] = True
            free = np.flatnonzero(movable)
            work += 20 * free.size * factor.shape[1] * min(free.size, factor.shape[1])
            direction = _newton_direction(factor[free], gradient[free], block.group[free], goal)
            limits = np.where(direction > 0, block.upper[free], block.lower[free])
            reaches = np.where(direction != 0, (limits - beta[free]) / direction, np.inf)
            length = min(1.0, float(reaches.min()))
            if not np.isfinite(direction).all():
                return
            beta[free] = np.where(reaches <= length, limits, beta[free] + length * direction)
            np.clip(beta, block.lower, block.upper, out=beta)


def _newton_direction(factor: Matrix, gradient: Array, group: Array, goal: float) -> Array:
    """The move that levels the gradient within each group; or, if none can, a long one along which K is flat."""

    def centred(values: Array) -> Array:
        values = np.array(values)
        for own in np.unique(group):
            values[group == own] -= values[group == own].mean(axis=0)
        return values

    factor, gradient = centred(factor.toarray() if scipy.sparse.issparse(factor) else factor), centred(gradient)
    basis, singular, _ = scipy.linalg.svd(factor, full_matrices=False, check_finite=False)
    curved = singular > 1e-14 * singular.max(initial=0)
    along = basis[:, curved].T @ gradient
    flat = gradient - basis[:, curved] @ along
    if np.abs(flat).max() > max(goal / 4, np.abs(gradient - flat).max()):
        flat = centred(flat / np.abs(flat).max())
        return np.asarray(flat * min(1e100, (flat @ gradient) / np.sum((flat @ factor) ** 2)))
    return centred(basis[:, curved] @ (along / singular[curved] ** 2))
