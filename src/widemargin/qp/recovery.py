"""What the solver does when SMO stalls, or when rounding keeps it from the tolerance.

A descent ends when the gradient at hand meets the goal, or when it stalls. The gradient is then rechecked in float64.
If the tolerance is not met, the remedies are a second-order round, a sharper form of the kernel, a tighter goal, and
float64 kernel values. If wild rows defeat them all, the last remedy is to solve without those rows. When nothing helps
any more, the solver ends on precision with the best model that it saw.
"""

import math

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.qp.certificate import primal_objectives
from widemargin.qp.iterate import Iterate
from widemargin.qp.problem import Solution
from widemargin.qp.second_order import SecondOrder
from widemargin.runtime import thresholds
from widemargin.runtime.errors import OVERFLOW
from widemargin.runtime.job import Stop

AIM = 0.9  # The goal is this share of the tolerance, so that the float64 recheck seldom asks for another descent.
MOST_SETBACKS = 3  # After so many descents in a row that gain nothing, float64 is taken to be at its limit.


class Stalls:
    """Tells when SMO has stalled, and runs a second-order round in its place."""

    def __init__(self, second_order: SecondOrder) -> None:
        self.second_order = second_order
        self._patience = 1.0  # a factor on the time that SMO is given
        self._is_untried = second_order.count <= thresholds.SECOND_ORDER_VARIABLES  # on a problem that one round ends
        self.mark, self.spent = math.inf, 0.0  # the violation when it last halved, and the estimated time since

    def has_stalled(self, violation: float) -> bool:
        """Whether the violation has not halved for a while. If one round may end the descent, all its time counts."""
        if violation < self.mark / 2:
            self.mark, self.spent = violation, self.spent * (self.second_order.is_narrow or self._is_untried)
        return self.second_order.is_due(self.spent / self._patience)

    def count_round(self, gram: Gram, steps: int, size: int, rows: int, has_moved: bool) -> None:
        """Add the time of a round, on a working set of this size among so many rows."""
        self.spent += thresholds.smo_time(steps, size) if has_moved else math.inf
        if self.second_order.is_narrow:
            self.spent += gram.product_time(size, rows) + Gram.product_time(gram, size, size)

    def overcome(self, point: Iterate, goal: float, smo_gain: float) -> Stop | None:
        """Run a second-order round, and keep it if it helps. SMO gets more time before the next if it gained more."""
        violation, size = point.violation(), abs(point.objective(without_wild_targets=True))
        if point.dtype is np.float32:
            point.move_to(point.beta, np.float64)
        start, gradient = point.snapshot()
        point.move_to(self.second_order.improve(point, goal).reshape(start.shape))
        point.steps, self._is_untried = point.steps + 1, False
        gain = point.gain_since(start, gradient)
        if point.objective() > point.problem.reach / 2:
            return Stop.UNBOUNDED
        if not (gain > 0 or (gain > -1e-9 * size and point.violation() < violation)):
            point.move_to(start)
        if self.second_order.is_whole:  # The round saw every variable, so SMO has little left to do.
            self._patience = 1 / 8
        else:
            self._patience = self._patience * 2 if gain < smo_gain else max(self._patience / 2, 1 / 8)
        return None


class Recovery:
    """Judges each descent towards one tolerance, and either certifies its point or prepares the next descent."""

    def __init__(self, point: Iterate, stalls: Stalls, tolerance: float, allowed_error: float) -> None:
        self._point, self._stalls, self._tolerance, self._allowed_error = point, stalls, tolerance, allowed_error
        self.goal, self._problem = AIM * tolerance, point.problem
        self._before = point.snapshot()
        self._least_violation, self._setbacks = math.inf, 0
        self._best_advantage, self._best_beta = -math.inf, self._before[0]

    def review(self, stop: Stop | None) -> Solution | None:
        """The solution, or None if there is to be another descent. `stop` is None for a descent that stalled."""
        point, tolerance = self._point, self._tolerance
        if (violation := point.recheck(self._allowed_error)) > tolerance and stop is None:
            self._keep_if_best()
            stop = self._stalls.overcome(point, self.goal, point.gain_since(*self._before))
            violation = point.recheck(self._allowed_error)
        noise = point.noise(negligible=1e-6 * tolerance)
        if noise > tolerance / 20 and (sharper := point.gram.sharpened()):
            point.gram, job = sharper, self._stalls.second_order.job
            self._stalls.second_order = SecondOrder(point.problem, sharper, job)
            point.move_to(point.beta, np.float64)
        elif violation <= tolerance < violation + noise and self.goal > tolerance - noise > 0:
            self.goal = AIM * (tolerance - noise)  # This leaves room for the noise.
        elif stop not in (None, Stop.CONVERGED) or (violation + noise <= tolerance and self._has_all_rows()):
            return self._certificate(stop or Stop.CONVERGED, noise)
        elif violation <= max(tolerance, self._lost_in_noise(noise)):
            return self._give_up(is_settled=True)
        elif violation > self._least_violation / 2 and point.dtype is np.float32:
            point.move_to(point.beta, np.float64)
        elif self._count_setbacks(violation) == MOST_SETBACKS:
            return self._give_up(is_settled=False)
        self._before = point.snapshot()
        return None

    def _has_all_rows(self) -> bool:
        return self._point.problem is self._problem

    def _lost_in_noise(self, noise: float) -> float:
        """The violation that is not worth another descent. The wild rows' noise has already been discounted."""
        noise = min(noise, float(np.delete(self._point.row_noise(), self._point.wild.positions).max()))
        return 2 * noise if noise > self._tolerance else noise

    def _count_setbacks(self, violation: float) -> int:
        """How many descents in a row have neither cut the violation by a tenth nor raised the objective by much."""
        point, self._setbacks = self._point, self._setbacks + 1
        # After a second-order round on every variable, a gain is rounding, unless wild rows kept that round short.
        least_gain = 1e-7 if not self._stalls.second_order.is_whole else 1e-3 if point.wild else math.inf
        has_gained = point.gain_since(*self._before) > least_gain * abs(point.objective(without_wild_targets=True))
        if violation < 0.9 * self._least_violation or has_gained:
            self._setbacks = 0
        self._least_violation = min(self._least_violation, violation)
        self._keep_if_best()
        return self._setbacks

    def _keep_if_best(self) -> None:
        """Rank a model by how far its primal objective is below the best constant's, leaving out the wild rows."""
        point = self._point
        errors = np.where(point.has_wild_target, np.nan, point.row_noise())
        errors[point.wild.positions] = np.nan
        with np.errstate(all="ignore"):
            own, constant = primal_objectives(point.state, point.problem, point.multipliers_and_gap()[0], errors)
            advantage = constant - own - max(point.energy(), 0) / 2
        if advantage > self._best_advantage:
            self._best_advantage, self._best_beta = advantage, point.beta.copy()

    def _give_up(self, is_settled: bool) -> Solution | None:
        """End with the best model seen. But if wild rows may be to blame, first prepare a descent without them."""
        point, wild = self._point, self._point.wild.positions
        self._keep_if_best()
        if wild.size and self._has_all_rows() and not (is_settled and self._best_advantage > 0):
            start = self._problem.feasible(np.zeros(point.beta.shape), wild)
            point.bound_by(self._problem.pinned(start, wild))
            point.move_to(start)
            self._before, self._least_violation, self._setbacks = point.snapshot(), math.inf, 0
            return None
        point.bound_by(self._problem)  # The certificate is for all the rows.
        if self._best_advantage > 0 and not np.array_equal(self._best_beta, point.beta):
            point.move_to(self._best_beta, np.float64)
        return self._certificate(Stop.PRECISION, point.noise())

    def _certificate(self, stop: Stop, noise: float) -> Solution:
        point = self._point
        if not self._has_all_rows():  # A limit has cut the last remedy short.
            point.bound_by(self._problem)
        (multipliers, gap), violation = point.multipliers_and_gap(), point.violation()
        if not np.isfinite(multipliers).all() or not violation < math.inf:
            raise ValueError(OVERFLOW)
        violation += noise
        if violation <= self._tolerance and stop is not Stop.UNBOUNDED:
            stop = Stop.CONVERGED
        is_useless = stop is Stop.PRECISION and not self._best_advantage > 0
        return Solution(point.beta.copy(), multipliers, point.energy(), violation, gap, point.steps, stop, is_useless)
