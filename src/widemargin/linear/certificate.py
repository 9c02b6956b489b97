"""A linear fit and its duality gap."""

import math
from dataclasses import dataclass

import numpy as np

from widemargin.linear.design import Design
from widemargin.linear.losses import Loss
from widemargin.linear.penalty import Penalty
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Stop

POLISH = 1e-10  # A tiny problem is solved to this share of its tolerance.


@dataclass(frozen=True)
class LinearFit:
    w: Array  # The shape is outputs by the design's columns.
    scores: Array
    duals: Array
    objective: float
    usual_objective: float
    gap: float
    steps: int = 0
    stop: Stop = Stop.CONVERGED

    def is_within(self, tolerance: float) -> bool:
        return self.gap <= tolerance * self.usual_objective < math.inf


def certify(
    design: Design, loss: Loss, penalty: Penalty, w: Array, scores: Array, duals: Array
) -> tuple[LinearFit, Array, Array]:
    """The fit with its gap to a feasible dual point near `duals`. Also returns that point's u, and its Gᵀβ."""
    feasible = loss.balanced(duals) if penalty.has_free_intercept else duals
    dual_w = np.array([design.transposed_times(loss.costs * part) for part in feasible])
    shrinkage, gap = penalty.gap(w, dual_w)
    totals, size = loss.totals(scores, shrinkage * feasible), penalty.value(w)
    objective = size + totals.loss
    gap = min(objective, max(gap + totals.gap, 0.0))  # This order turns NaN into the objective.
    return LinearFit(w, scores, duals, objective, size + totals.usual_loss, gap), feasible, dual_w
