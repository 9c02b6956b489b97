"""Runs the linear solver for a model's losses, and calibrates what it finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from widemargin.linear.design import Design
from widemargin.linear.losses import Loss
from widemargin.linear.newton import LinearFit, Newton
from widemargin.linear.penalty import Penalty
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.runtime.threads import serial_blas
from widemargin.training.calibration import held_out_scores

FOLD_TOLERANCE = 1e-2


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
        worthwhile = self.design.count * self.design.stored > 2**16 and len(losses) >= self.job.workers.count
        with serial_blas():
            return self.job.workers.map(lambda at: self.fit(losses[at], starts[at]), range(len(losses)), worthwhile)

    def fit(self, loss: Loss, start: Array | None = None) -> LinearFit:
        with np.errstate(over="ignore", invalid="ignore"):
            solver = Newton(self.design, loss, self.penalty, self.job, self.by_rows)
            early = solver.descend(self.tolerance, self.most_steps, self.seed) if start is None else None
            fit = early or (solver if start is None else solver.start(start)).solve(self.tolerance, self.most_steps)
        self.job.report(solver, 1.0)
        return fit

    def held_out(self, loss: Loss, fit: LinearFit, signs: Array, seed: int | None, keys: Array | None = None) -> Array:
        """Cross-validated scores for each row of `signs`. Two classes trained jointly give their difference."""

        def by_problem(scores: Array) -> Array:
            return scores if len(scores) == len(signs) else np.diff(scores, axis=0)

        def without(held: Array) -> Array:
            with serial_blas():
                solver = Newton(self.design, loss.weighted(~held), self.penalty, self.job, self.by_rows)
                solver.is_root = False
                return by_problem(solver.start(fit.w, fit.duals).solve(FOLD_TOLERANCE, self.most_steps).scores)

        return held_out_scores(signs, loss.costs, without, seed, keys)
