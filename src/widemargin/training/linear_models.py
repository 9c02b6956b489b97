"""Runs the linear solver for a model's losses, and calibrates what it finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from widemargin.linear.design import Design
from widemargin.linear.losses import Loss
from widemargin.linear.newton import LinearFit, Newton
from widemargin.linear.penalty import Penalty
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import PrecisionError
from widemargin.runtime.job import Job, Stop
from widemargin.runtime.threads import serial_blas
from widemargin.training.calibration import held_out_scores

FOLD_TOLERANCE = 1e-2  # Calibration needs only rough scores.
NO_MODEL = (
    "Float64 cannot solve this problem, and the best model found is no better than a constant. C times the squared "
    "size of the features is too large: scale the features, remove wild values, or lower C."
)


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
            solver = Newton(self.design, loss, self.penalty, self.job, self.by_rows)
            early = solver.descend(self.tolerance, self.most_steps, self.seed) if start is None else None
            fit = early or (solver if start is None else solver.start(start)).solve(self.tolerance, self.most_steps)
            if fit.stop is Stop.PRECISION and self._is_useless(fit, loss):
                raise PrecisionError(NO_MODEL)
        self.job.report(solver, 1.0)
        return fit

    def _is_useless(self, fit: LinearFit, loss: Loss) -> bool:
        """Whether the fit is no better than the best constant, although its gap leaves room for a much better model."""
        design = self.design
        intercept = Design(np.empty((design.count, 0)), design.workers, groups=design.groups)
        solver = Newton(intercept, loss, Penalty(self.penalty.factors[design.features :]), self.job)
        solver.shows_progress = False
        gain = solver.solve(1e-6, 100 * design.groups).objective - fit.objective
        return gain <= 1e-6 * fit.usual_objective and fit.gap > 0.01 * fit.usual_objective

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
