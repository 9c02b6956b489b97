"""A squared loss with an L2 penalty is ridge regression on the rows that have any loss.

On a tiny problem, fitting those rows again until they stop changing takes far fewer calls than Newton steps with all
their safeguards, and ends at the exact solution. It can cycle, so its result must be certified.
"""

import numpy as np

from widemargin.linear.dense import solve_identity_plus_gram
from widemargin.linear.design import Design
from widemargin.linear.losses import MarginLoss
from widemargin.linear.penalty import Penalty
from widemargin.runtime.compiler import Array

MOST_FITS = 25  # If the rows still change after so many fits, they probably cycle.


def repeated_ridge(design: Design, loss: MarginLoss, penalty: Penalty, most_steps: float) -> tuple[Array, Array, int]:
    """The last w, its dual variables, and the number of fits."""
    is_free = penalty.has_free_intercept
    penalised = np.arange(design.width - is_free)
    scales = penalty.factors[penalised] ** -0.5
    G, roots = design.block(np.arange(design.count), penalised) * scales, np.sqrt(2 * loss.costs)
    w, intercept, steps, sides = np.zeros(penalised.size), 0.0, 0, np.zeros(design.count)
    while True:
        residuals = loss.targets - intercept - G @ w
        side = loss.targets if loss.one_sided else np.sign(residuals)
        before, sides = sides, side * (side * residuals > loss.epsilon)
        rows = (sides * roots).nonzero()[0]
        if steps >= min(most_steps, MOST_FITS) or not rows.size or not np.count_nonzero(sides != before):
            duals = 2 * np.abs(sides) * (residuals - loss.epsilon * sides)
            return np.append(w * scales, intercept)[None, : design.width], duals[None], steps
        part, targets, weights = G.take(rows, axis=0), (loss.targets - loss.epsilon * sides)[rows], roots[rows]
        shares = weights * weights * (is_free / (weights @ weights))  # A free intercept centres the rows and targets.
        centre, mean = shares @ part, shares @ targets
        part = (part - centre).T * weights
        w = solve_identity_plus_gram(part, part @ (weights * (targets - mean)))
        intercept, steps = mean - centre @ w, steps + 1
