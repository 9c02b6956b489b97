"""The one linear solver: semismooth Newton steps inside an augmented Lagrangian, stopped by the duality gap.

    minimise  penalty(w) + Σ cost x loss(G w),    penalty = ½ Σ price x w², or Σ price x |w|.

A price of zero leaves the intercept free.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from widemargin.linear.coordinates import Coordinates
from widemargin.linear.design import Design
from widemargin.linear.directions import Directions
from widemargin.linear.lasso import lasso_step
from widemargin.linear.losses import Loss
from widemargin.linear.penalty import Penalty
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import OVERFLOW
from widemargin.runtime.job import Job, Stop

TINY = 2**14  # values in X: so few that going far past the tolerance costs next to nothing
MOST_IDLE_STEPS = 6


@dataclass(frozen=True)
class LinearFit:
    w: Array  # outputs by the design's columns
    scores: Array
    duals: Array
    objective: float
    gap: float
    steps: int
    stop: Stop


class Newton:
    def __init__(self, design: Design, loss: Loss, penalty: Penalty, job: Job, by_rows: bool | None = None) -> None:
        self.design, self.loss, self.penalty, self.job = design, loss, penalty, job
        self.directions = Directions(design, loss, penalty.factors, job, by_rows)
        self.w, shape = np.zeros((loss.outputs, design.width)), (loss.outputs, design.count)
        self.scores, self.duals, self.free = np.zeros(shape), np.zeros(shape), np.zeros(shape, np.bool_)
        self.anchor, self.width = np.zeros(shape), self._first_width()
        self._anchored = (0, math.inf)  # the step at which the anchor last moved, and the smoothing gap then
        self.steps = 0
        self.is_root = True  # only the first solver of a problem moves the progress bar
        self._pull, self._pulled = np.zeros_like(self.w), np.zeros(shape)  # Gᵀβ, and the u that it was for

    def _first_width(self) -> float:
        """Smooth over the scores' own scale; and more if a row is so stiff that steps would free one row at a time."""
        loss, length = self.loss, self.design.typical_norm
        stiffness = float(loss.costs.mean()) * (3 * math.sqrt(length) if self.penalty.is_l1 else length) / 100
        return max(loss.scale, stiffness) if loss.has_kink else stiffness * (stiffness > 1)

    def _move_anchor(self, decrement: float, smoothing_gap: float, may_narrow: bool) -> None:
        """Move it once the smoothed problem is solved well beside the distance to go (Rockafellar's rule).

        Narrow the smoothing unless the gap is falling fast as it is: the more, the fewer steps the last move cost.
        """
        if decrement > self.width * float(((self.duals - self.anchor) ** 2 @ self.loss.costs).sum()):
            return
        spent, before = self.steps - self._anchored[0], self._anchored[1]
        if may_narrow and (smoothing_gap > before / 8 or before == math.inf):
            self.width = max(self.width / (8 if spent <= 2 else 4 if spent <= 10 else 1.5), 1e-7 * self.loss.scale)
        self.anchor[:], self._anchored = self.duals, (self.steps, smoothing_gap)
        self._respond(self.scores, 0.0)
        self._update_pull()

    def start(self, w: Array, duals: Array | None = None) -> "Newton":
        """Begin from an earlier solution."""
        self.w[:], self.scores = w, self._times(w)
        if duals is not None:
            self.anchor[:] = duals
        self.width /= 16
        return self

    def descend(self, tolerance: float, most_steps: float, seed: int) -> LinearFit | None:
        """Try coordinate descent where it suits. If it slows before the tolerance, start from where it got to."""
        design, loss, steps = self.design, self.loss, 0
        wide = design.features > 300 and design.count * design.stored > TINY and self.directions.by_rows is not False
        if not (design.sparse and wide) or self.penalty.is_l1:
            return None
        coordinates, gaps = Coordinates(design, loss, self.penalty.factors, seed), [math.inf] * 3
        while steps + 1 < most_steps and not self.job.out_of_time():
            coordinates.improve()
            self.w[:], steps = coordinates.w.T, steps + 1
            objective, gap = self._certificate(coordinates.duals)
            if gap <= tolerance * objective:
                return LinearFit(self.w, self.scores, coordinates.duals, objective, gap, steps, Stop.CONVERGED)
            if not gap < gaps[-3] / 2:
                break
            gaps.append(gap)
        self.start(coordinates.w.T, coordinates.duals)
        return None

    def solve(self, tolerance: float, most_steps: float = math.inf) -> LinearFit:
        """Stop when the gap is at most `tolerance` times the objective."""
        fit = self._iterate(tolerance, most_steps)
        if fit.stop is Stop.CONVERGED and self.design.count * self.design.stored <= TINY:
            polished = self._iterate(tolerance * 1e-10, min(most_steps, fit.steps + 40))
            return replace(polished, stop=Stop.CONVERGED) if polished.gap <= fit.gap else fit
        return fit

    def _iterate(self, tolerance: float, most_steps: float) -> LinearFit:
        loss, idle, decrement, first, best = self.loss, 0, math.inf, 0.0, math.inf
        rounding = 1e-14 * loss.scale * float(loss.costs.sum()) * loss.has_kink  # of the scores of rows on a kink
        self._respond(self.scores, 0.0)
        while True:
            objective, smoothing_gap, gap = self._gaps()
            if not objective < math.inf:
                raise ValueError(OVERFLOW)
            stop = Stop.MAX_ITER if self.steps >= most_steps else Stop.MAX_TIME if self.job.out_of_time() else None
            stop = stop or (Stop.PRECISION if idle >= MOST_IDLE_STEPS else None)
            if stop or gap <= tolerance * objective:
                objective, gap = self._certificate()
                if stop or gap <= tolerance * objective:
                    stop = Stop.CONVERGED if stop is None or gap <= tolerance * objective + rounding else stop
                    return LinearFit(self.w.copy(), self.scores, self.duals.copy(), objective, gap, self.steps, stop)
                self._update_pull()
            first = max(first, gap / objective)
            if self.is_root:
                self.job.report(self, math.log(first * objective / gap) / math.log(first / tolerance))
            width = self.width
            if width and smoothing_gap > tolerance * objective / 2:
                self._move_anchor(decrement, smoothing_gap, may_narrow=smoothing_gap > min(gap / 10, objective / 1e3))
            decrement = self._step(min(0.2, max(10 * math.sqrt(gap / objective), 1e-4)))
            gained = (
                self.width < width
                or gap < best / 2
                or decrement > 1e-13 * self.penalty.value(self.w) + 1e-16 * objective
            )
            idle, best, self.steps = 0 if gained else idle + 1, min(best, gap), self.steps + 1
            if idle:
                self.directions.forget()

    def _times(self, w: Array) -> Array:
        return self.design.times(w[0])[None] if len(w) == 1 else np.array([self.design.times(part) for part in w])

    def _respond(self, change: Array, length: float) -> float:
        return self.loss.respond(self.scores, change, length, (self.anchor, self.width), (self.duals, self.free))

    def _update_pull(self) -> None:
        """Only the rows whose u has changed are read."""
        for output, (now, before) in enumerate(zip(self.duals, self._pulled, strict=True)):
            rows = (now != before).nonzero()[0]
            self._pull[output] += self.design.transposed_times(self.loss.costs[rows] * (now - before)[rows], rows)
            before[:] = now

    def _gaps(self) -> tuple[float, float, float]:
        """The objective; the part of the gap that is due to smoothing; and an estimate of all of it."""
        self._update_pull()
        losses, gain = self.loss.values(self.scores, self.duals)
        objective, paired = self.penalty.value(self.w) + losses, float(np.vdot(self.w, self._pull))
        factor, conjugate = self.penalty.conjugate(self._pull)
        smoothing_gap = losses - gain + paired
        if factor < 1:
            gain = self.loss.values(self.scores, factor * self.duals)[1]
        # A free intercept needs β to sum to zero. Making them do so moves Gᵀβ by about their sum times a row.
        unpriced = self.penalty.factors == 0
        imbalance = self._pull[:, unpriced]
        gap = objective - gain + conjugate + factor * float((imbalance * self.w[:, unpriced]).sum())
        return objective, smoothing_gap, abs(gap) + float((imbalance**2).sum()) * self.design.typical_norm / 8

    def _certificate(self, duals: Array | None = None) -> tuple[float, float]:
        """The objective and the gap to a feasible dual point, with nothing carried over from earlier steps."""
        self.scores = self._times(self.w)
        self._respond(self.scores, 0.0)
        duals = self.duals if duals is None else duals
        duals = duals if self.penalty.factors.all() else self.loss.balanced(duals)
        self._pull, self._pulled[:] = (
            np.array([self.design.transposed_times(self.loss.costs * part) for part in duals]),
            duals,
        )
        factor, conjugate = self.penalty.conjugate(self._pull)
        losses, gain = self.loss.values(self.scores, factor * duals)
        objective = self.penalty.value(self.w) + losses
        return objective, min(objective, max(0.0, objective - gain + conjugate))

    def _step(self, accuracy: float) -> float:
        """One Newton step with its line search. Returns about twice what it gained."""
        penalty, stiffness = self.penalty, self.loss.stiffness(self.width)
        if penalty.is_l1:
            rows = self.free[0].nonzero()[0]
            weights = stiffness * self.loss.costs[rows]
            direction = lasso_step(self.design, rows, weights, -self._pull[0], penalty.factors, self.w[0])[None]
        else:
            direction = self.directions.newton(penalty.factors * self.w - self._pull, self.free, stiffness, accuracy)
        change = self._times(direction)
        start = -penalty.slope(self.w, -direction) - float(np.vdot(self._pull, direction))
        if not start < 0:
            return 0.0

        def slope(length: float) -> float:
            return penalty.slope(self.w + length * direction, direction) - self._respond(change, length)

        length = _line_search(slope, start, longest=1.0 if penalty.is_l1 else 1e12)
        self.w += length * direction
        self.scores = self.scores + length * change
        return -start * max(1.0, length)


def _line_search(slope: Callable[[float], float], start: float, longest: float) -> float:
    """Where the slope of a convex function is near zero: by secants, halving a stale end (the Illinois rule)."""
    low, low_slope, high, high_slope, length, side = 0.0, start, math.inf, math.inf, 1.0, 0
    for _ in range(40):
        value = slope(tried := length)
        if abs(value) <= -start / 10 or (value < 0 and length >= longest):
            break
        if value < 0:
            low, low_slope, high_slope, side = length, value, high_slope / (2 if side < 0 else 1), -1
        else:
            high, high_slope, low_slope, side = length, value, low_slope / (2 if side > 0 else 1), 1
        if high == math.inf:
            length *= 2
        else:
            share = low_slope / (low_slope - high_slope)
            length = low + (high - low) * (min(max(share, 0.1), 0.9) if math.isfinite(share) else 0.1)
    return tried
