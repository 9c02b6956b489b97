"""The general linear solver: semismooth Newton steps inside an augmented Lagrangian, stopped by the duality gap.

    minimise  penalty(w) + Σ cost x loss(G w)

The gap is measured against the usual objective, which leaves out the rows with a wild target or cost. One such row can
make up nearly all of the whole objective, and a small share of that would say nothing about the other rows.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from widemargin.linear.certificate import POLISH, LinearFit, certify
from widemargin.linear.design import Design
from widemargin.linear.directions import Directions
from widemargin.linear.lagrangian import Lagrangian
from widemargin.linear.lasso import lasso_step
from widemargin.linear.line_search import line_search
from widemargin.linear.losses import Loss
from widemargin.linear.penalty import Penalty
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import OVERFLOW
from widemargin.runtime.job import Job, Stop

MOST_IDLE_STEPS = 6  # After so many steps in a row that gain no more than rounding, float64 can do no more.
MOST_FRUITLESS_STEPS = 100  # The same holds after so many that lower neither the least objective nor the least gap.


class Estimate(NamedTuple):
    """How far the solver has come, from values that it has at hand."""

    objective: float
    usual_objective: float
    smoothing_gap: float  # The part of the gap that only new multipliers can close.
    gap: float


class Progress:
    """The best w so far, and whether the steps still gain anything."""

    def __init__(self, w: Array) -> None:
        self.best_w, self.least_objective, self.least_gap = w, math.inf, math.inf
        self.idle = self.fruitless = 0

    def record(self, w: Array, estimate: Estimate, gap: float, moved: bool) -> None:
        lower = estimate.objective < self.least_objective - 1e-9 * estimate.usual_objective
        self.fruitless = 0 if lower or gap < 0.999 * self.least_gap else self.fruitless + 1
        self.idle = 0 if moved or gap < self.least_gap / 2 else self.idle + 1
        self.least_gap = min(self.least_gap, gap)
        if estimate.objective <= self.least_objective:
            self.best_w, self.least_objective = w, estimate.objective

    @property
    def has_ended(self) -> bool:
        return self.idle >= MOST_IDLE_STEPS or self.fruitless >= MOST_FRUITLESS_STEPS


class Newton:
    def __init__(self, design: Design, loss: Loss, penalty: Penalty, job: Job, by_rows: bool | None = None) -> None:
        self.design, self.loss, self.penalty, self.job = design, loss, penalty, job
        self.directions = Directions(design, loss, penalty.factors, job, by_rows)
        self.lagrangian = Lagrangian(design, loss, penalty.is_l1)
        self.w, shape = np.zeros((loss.outputs, design.width)), (loss.outputs, design.count)
        self.scores, self.duals, self.free = np.zeros(shape), np.zeros(shape), np.zeros(shape, np.bool_)
        self.steps = 0
        self.shows_progress = True
        self._dual_w, self._summed_duals = np.zeros_like(self.w), np.zeros(shape)  # Gᵀβ, and the u that are in it.

    def start(self, w: Array, duals: Array | None = None) -> Self:
        """Begin from an earlier solution."""
        self.w, self.scores = w.copy(), self.design.scores(w)
        if duals is not None:
            self.lagrangian.multipliers[:] = duals
        self.lagrangian.width /= 16
        return self

    def solve(self, tolerance: float, most_steps: float = math.inf) -> LinearFit:
        """Stop when the gap is at most `tolerance` times the usual objective. Failing that, return the best w seen."""
        fit = self._iterate(tolerance, most_steps)
        if fit.stop is Stop.CONVERGED and self.design.is_tiny:
            polished = self._iterate(tolerance * POLISH, min(most_steps, fit.steps + 40))
            return replace(polished, stop=Stop.CONVERGED) if polished.gap <= fit.gap else fit
        return fit

    def _iterate(self, tolerance: float, most_steps: float) -> LinearFit:
        progress, decrement, moved = Progress(self.w), math.inf, True
        share = first_share = 0.0  # The gap as a share of the usual objective, now and at its largest.
        self._update_duals()
        while True:
            is_slow = self.steps >= (thresholds.SLOW_STEPS if share < 1 else thresholds.STUCK_STEPS)
            if (is_slow or progress.idle > 1) and self.lagrangian.damp_wild_rows(self.steps):
                self._dual_w[:], self._summed_duals[:], decrement, moved = 0, 0, math.inf, True
                self._update_duals()
            _, usual, smoothing_gap, gap = estimate = self._estimate()
            if gap <= tolerance * usual:
                fit = self._certified(Stop.CONVERGED)
                if (gap := fit.gap) <= tolerance * (usual := fit.usual_objective):
                    return fit
                self._update_dual_w()
            progress.record(self.w, estimate, gap, moved)
            if stop := self._reason_to_stop(most_steps, progress):
                return self._stopped_short(stop, progress, tolerance)
            if progress.idle:
                self.directions.forget()
            share, narrowed = gap / max(usual, gap), False
            if self.shows_progress and (first_share := max(first_share, share)) > tolerance:
                self.job.report(self, math.log(first_share / share) / math.log(first_share / tolerance))
            if smoothing_gap > tolerance * usual / 2 and self.lagrangian.is_due(self.duals, decrement):
                may_narrow = smoothing_gap > min(gap / 10, usual / 1e3)
                narrowed = self.lagrangian.update(self.scores, self.duals, self.steps, smoothing_gap, may_narrow)
                self._update_duals()
                self._update_dual_w()
            decrement = self._step(accuracy=min(0.2, max(10 * math.sqrt(share), 1e-4)))
            moved = narrowed or decrement > 1e-13 * self.penalty.value(self.w) + 1e-16 * usual
            self.steps += 1

    def _reason_to_stop(self, most_steps: float, progress: Progress) -> Stop | None:
        if self.steps >= most_steps:
            return Stop.MAX_ITER
        return Stop.MAX_TIME if self.job.out_of_time() else Stop.PRECISION if progress.has_ended else None

    def _stopped_short(self, stop: Stop, progress: Progress, tolerance: float) -> LinearFit:
        """The fit with the least objective seen. A gap that is only the rounding of rows on a kink is convergence."""
        fit, loss = self._certified(stop), self.loss
        rounding = 1e-14 * loss.scale * float(loss.usual_costs.sum()) * loss.has_kink
        if progress.least_objective < fit.objective:
            self.w = progress.best_w
            fit = min(fit, self._certified(stop, fit.duals), key=lambda each: each.objective)
        return replace(fit, stop=Stop.CONVERGED) if fit.gap <= tolerance * fit.usual_objective + rounding else fit

    def _update_duals(self, change: Array | None = None, length: float = 0.0) -> float:
        """Set the dual variables for the scores + length x change. Returns β·change."""
        change, smoothing = self.scores if change is None else change, self.lagrangian.smoothing
        return self.loss.best_duals(self.scores, change, length, smoothing, (self.duals, self.free))

    def _update_dual_w(self) -> None:
        """Bring Gᵀβ up to date. Only the rows whose dual variable has changed are read."""
        for output, (now, before) in enumerate(zip(self.duals, self._summed_duals, strict=True)):
            rows = (now != before).nonzero()[0]
            self._dual_w[output] += self.design.transposed_times(self.loss.costs[rows] * (now - before)[rows], rows)
            before[:] = now

    def _estimate(self) -> Estimate:
        self._update_dual_w()
        totals, penalty = self.loss.totals(self.scores, self.duals), self.penalty.value(self.w)
        if not penalty + totals.loss < math.inf:
            raise ValueError(OVERFLOW)
        shrinkage, gap = self.penalty.gap(self.w, self._dual_w)
        gap += totals.gap if shrinkage == 1 else self.loss.totals(self.scores, shrinkage * self.duals).gap
        if self.penalty.has_free_intercept:  # Making β sum to zero would move Gᵀβ by about that sum times a row.
            gap += float(self._dual_w[:, -1] @ self._dual_w[:, -1]) * self.design.typical_norm / 8
        return Estimate(penalty + totals.loss, penalty + totals.usual_loss, totals.gap, gap)

    def _certified(self, stop: Stop, duals: Array | None = None) -> LinearFit:
        """The current w with its gap to a feasible dual point. Nothing is carried over from earlier steps."""
        self.scores = self.design.scores(self.w)
        self._update_duals()
        duals = self.duals.copy() if duals is None else duals
        fit, self._summed_duals[:], self._dual_w = certify(
            self.design, self.loss, self.penalty, self.w, self.scores, duals
        )
        return replace(fit, steps=self.steps, stop=stop)

    def _step(self, accuracy: float) -> float:
        """One Newton step with its line search. Returns the Newton decrement, which is about twice the gain."""
        penalty, costs, curvature = self.penalty, self.lagrangian.costs, self.loss.curvature(self.lagrangian.width)
        if penalty.is_l1:
            rows = self.free[0].nonzero()[0]
            weights = curvature * costs[rows]
            direction = lasso_step(self.design, rows, weights, -self._dual_w[0], penalty.factors, self.w[0])[None]
        else:
            gradient = penalty.factors * self.w - self._dual_w
            direction = self.directions.newton(gradient, self.free, costs, curvature, accuracy)
        change = self.design.scores(direction)
        start = -penalty.slope(self.w, -direction) - float(np.vdot(self._dual_w, direction))
        if not start < 0:
            return 0.0

        def slope(length: float) -> float:
            return penalty.slope(self.w + length * direction, direction) - self._update_duals(change, length)

        length = line_search(slope, start, longest=1.0 if penalty.is_l1 else 1e12)
        self.w, self.scores = self.w + length * direction, self.scores + length * change
        return -start * max(1.0, length)
