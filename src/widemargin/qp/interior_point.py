"""A primal-dual interior-point method (Mehrotra's predictor and corrector) for K = F Fᵀ.

It finds the move Δ that minimises ½|FᵀΔ|² - slopesᵀΔ, with -legroom ≤ Δ ≤ headroom and no change in a group's sum.
With G = [F, group indicators], u = (w, multipliers), and prices z, v ≥ 0 on the distances x, s to the two bounds:

    P u = GᵀΔ  (P keeps w and drops the multipliers),    G u - slopes = z - v,    x z = s v = μ → 0.

Eliminating all but u leaves (P + GᵀΘG) du = ..., with Θ = 1 / (z/x + v/s): a step costs rows x columns², and
neither the scales of the columns nor the size of the bounds changes much how many steps it takes.
"""

from collections.abc import Callable

import numpy as np

from widemargin.linear.design import Design, cholesky_solver
from widemargin.runtime.compiler import Array

MOST_STEPS = 200
TO_BOUNDARY = 0.995


def _longest_step(values: Array, changes: Array) -> float:
    return 1 / max(1.0, -float((changes / values).min()))


def interior_point(
    design: Design, slopes: Array, legroom: Array, headroom: Array, goal: float, interrupted: Callable[[], bool]
) -> tuple[Array, Array]:
    """The move, and for each variable -1 or +1 if it ends on its lower or upper bound, else 0."""
    keeps = np.concatenate([np.ones(design.features), np.zeros(design.groups)])
    distances: Array = np.tile((legroom + headroom) / 2, (2, 1))  # x and s
    dual = np.zeros(keeps.size)
    prices = np.maximum(np.stack([-slopes, slopes]), 0) + max(goal, float(np.abs(slopes).mean()))  # z and v
    outward = np.array([[1.0], [-1.0]])
    X = design.X
    curvatures = X.multiply(X).sum(axis=1) if design.sparse else np.einsum("ij,ij->i", X, X)
    if curvatures.any():  # a variable never moves alone, so even a row at the origin meets some curvature
        curvatures = np.where(curvatures > 0, curvatures, np.median(curvatures[curvatures > 0]))
    unmet = 1.0  # the share of the starting residuals that is left

    def current() -> Array:
        return np.asarray(np.where(distances[0] < distances[1], distances[0] - legroom, headroom - distances[1]))

    for _ in range(MOST_STEPS):
        products, ratios = distances * prices, prices / distances
        theta = 1 / (ratios[0] + ratios[1])
        solve = cholesky_solver(design.gram(theta), keeps)
        if solve is None or interrupted():
            break
        mismatch = keeps * dual - design.transposed_times(current())
        residual = design.times(dual) - slopes - prices[0] + prices[1]
        wanted = -products
        for corrector in (False, True):
            relative = wanted / distances
            push = relative[0] - relative[1] - residual
            dual_change = solve(design.transposed_times(theta * push) - mismatch)
            moves = outward * (theta * (push - design.times(dual_change)))
            price_changes = relative - ratios * moves
            length = min(_longest_step(distances, moves), _longest_step(prices, price_changes))
            if not corrector:  # aim the closer at μ = 0, the farther the plain Newton step got
                second_order = moves * price_changes
                mean = products.mean()
                reached = (1 - length) * mean + length**2 * second_order.mean()
                wanted = mean * min(1.0, max(reached / mean, 1e-3)) ** 3 - products - second_order * min(1, 3 * length)
        if not np.isfinite(dual_change).all() or not length > 1e-12:
            break
        length *= TO_BOUNDARY
        distances += length * moves
        prices += length * price_changes
        dual += length * dual_change
        unmet *= 1 - length
        # Done when each variable is, as far as the slopes can tell, either on a bound or unpriced.
        if unmet < 1e-9 and np.minimum(distances * curvatures, prices).max() < goal / 100:
            break
    # Of a distance and its price one is going to zero. The curvature turns the first into a slope, like the second.
    bound = (distances * curvatures < prices) & (distances <= distances[::-1])
    return current(), np.where(bound[1], 1, np.where(bound[0], -1, 0))
