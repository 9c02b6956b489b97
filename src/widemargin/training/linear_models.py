"""Runs the linear solver for a model's losses, and calibrates what it finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from widemargin.linear.certificate import LinearFit
from widemargin.linear.design import Design
from widemargin.linear.losses import Loss
from widemargin.linear.newton import Newton
from widemargin.linear.penalty import Penalty
from widemargin.linear.shortcuts import Shortcuts
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import PrecisionError
from widemargin.runtime.job import Job, Stop
from widemargin.runtime.threads import serial_blas
from widemargin.training.calibration import held_out_scores

FOLD_TOLERANCE = 1e-2  # Calibration needs only rough scores.
# A row with so many times the typical squared length may be beyond float64, and with the second figure it surely is.
TOO_LONG, FAR_TOO_LONG = 1e12, 1e24


@dataclass(frozen=True)
class LinearTrainer:
    design: Design
    penalty: Penalty
    job: Job
    tolerance: float
    most_steps: float = math.inf
    by_rows: bool | None = None
    seed: int = 0

    def train(self, losses: Sequence[Loss], starts: Sequence[Array | None]) -> list[LinearFit]:
        self.job.expect(len(losses))
        worthwhile = (
            self.design.count * self.design.stored > thresholds.PARALLEL_DESIGN
            and len(losses) >= self.job.workers.count
        )
        with serial_blas():
            return self.job.workers.map(lambda at: self.fit(losses[at], starts[at]), range(len(losses)), worthwhile)

    def fit(self, loss: Loss, start: Array | None = None) -> LinearFit:
        with np.errstate(over="ignore", invalid="ignore"):
            shortcuts = Shortcuts(self.design, loss, self.penalty, self.job, self.tolerance, self.most_steps)
            fit = shortcuts.attempt(self.by_rows, self.seed) if start is None else None
            if fit and fit.is_within(self.tolerance):
                self.job.report(shortcuts, 1.0)
                return fit
            solver = Newton(self.design, loss, self.penalty, self.job, self.by_rows)
            if fit:
                solver.start(fit.w, fit.duals)
            elif start is not None:
                solver.start(start)
            fit = solver.solve(self.tolerance, self.most_steps)
            if fit.stop is Stop.PRECISION and fit.gap > 0.01 * fit.usual_objective:
                fit = self._rescued(fit, loss)
        self.job.report(solver, 1.0)
        return fit

    def _rescued(self, fit: LinearFit, loss: Loss) -> LinearFit:
        """Judge a fit that float64 cannot certify against the best constant.

        Wildly long rows can ruin a fit, since their scores are mostly rounding. The model of the other rows then takes
        its place, with its objective and gap on all the rows.
        """
        design = self.design
        intercept = Design(np.empty((design.count, 0)), design.workers, groups=design.groups)
        constant = Newton(intercept, loss, Penalty(self.penalty.factors[design.features :]), self.job)
        constant.shows_progress = False
        gain = (constant.solve(1e-6, 100 * design.groups).objective - fit.objective) / (fit.usual_objective or 1)
        ratios = np.where(loss.costs > 0, design.norms / (design.typical_norm or math.inf), 0)
        if (too_long := ratios > TOO_LONG).any() and (gain < 0.1 or ratios.max() > FAR_TOO_LONG):
            rest = self.fit(loss.weighted(~too_long))
            left_out = loss.weighted(too_long).totals(rest.scores, rest.duals).loss
            return replace(rest, objective=rest.objective + left_out, gap=rest.gap + left_out, stop=Stop.PRECISION)
        if gain <= 1e-6:
            raise PrecisionError(
                "Float64 cannot solve this problem: the best model found is no better than a constant."
            )
        return fit

    def held_out(self, loss: Loss, fit: LinearFit, signs: Array, seed: int | None, keys: Array | None = None) -> Array:
        """Cross-validated scores for each row of `signs`. Two classes trained jointly give their difference."""

        def by_problem(scores: Array) -> Array:
            return scores if len(scores) == len(signs) else np.diff(scores, axis=0)

        def without(held: Array) -> Array:
            with serial_blas():
                solver = Newton(self.design, loss.weighted(~held), self.penalty, self.job, self.by_rows)
                solver.shows_progress = False
                return by_problem(solver.start(fit.w, fit.duals).solve(FOLD_TOLERANCE, self.most_steps).scores)

        return held_out_scores(signs, loss.costs, without, seed, keys)
