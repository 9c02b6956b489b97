"""A primal-dual interior-point method (Mehrotra's predictor and corrector) for K = F Fᵀ.

It finds the move Δ that maximises gᵀΔ - ½|FᵀΔ|² for the gradient g, with -legroom ≤ Δ ≤ headroom and no change in
a group's sum. Let G = [F, group indicators] and u = (w, multipliers). With duals z, v ≥ 0 for the distances x, s to
the two bounds, the conditions are:

    P u = GᵀΔ  (P keeps w and drops the multipliers),    G u - g = z - v,    x z = s v = μ → 0.

Eliminating all but u leaves (P + GᵀΘG) du = ..., with Θ = 1 / (z/x + v/s): a step costs rows x columns², and
neither the scales of the columns nor the size of the bounds changes much how many steps it takes.
"""

from collections.abc import Callable

import numpy as np

from widemargin.linear.dense import cholesky_solver
from widemargin.linear.design import Design
from widemargin.runtime.compiler import Array

MOST_STEPS = 200
TO_BOUNDARY = 0.995


def _longest_step(values: Array, changes: Array) -> float:
    return 1 / max(1.0, -float((changes / values).min()))


def interior_point(
    design: Design, gradient: Array, legroom: Array, headroom: Array, goal: float, interrupted: Callable[[], bool]
) -> tuple[Array, Array]:
    """The move, and for each variable -1 or +1 if it ends on its lower or upper bound, else 0."""
    keeps = np.concatenate([np.ones(design.features), np.zeros(design.groups)])
    distances: Array = np.tile((legroom + headroom) / 2, (2, 1))  # x and s
    u = np.zeros(keeps.size)
    duals = np.maximum(np.stack([-gradient, gradient]), 0) + max(goal, float(np.abs(gradient).mean()))  # z and v
    outward = np.array([[1.0], [-1.0]])
    X = design.X
    curvatures = X.multiply(X).sum(axis=1) if design.sparse else np.einsum("ij,ij->i", X, X)
    if curvatures.any():  # a variable never moves alone, so even a row at the origin meets some curvature
        curvatures = np.where(curvatures > 0, curvatures, np.median(curvatures[curvatures > 0]))
    unmet = 1.0  # the share of the starting residuals that is left

    def current() -> Array:
        return np.asarray(np.where(distances[0] < distances[1], distances[0] - legroom, headroom - distances[1]))

    for _ in range(MOST_STEPS):
        products, ratios = distances * duals, duals / distances
        theta = 1 / (ratios[0] + ratios[1])
        solve = cholesky_solver(design.gram(theta), keeps, design.workers)
        if solve is None or interrupted():
            break
        mismatch = keeps * u - design.transposed_times(current())
        residual = design.times(u) - gradient - duals[0] + duals[1]
        wanted = -products
        for corrector in (False, True):
            relative = wanted / distances
            push = relative[0] - relative[1] - residual
            u_change = solve(design.transposed_times(theta * push) - mismatch)
            moves = outward * (theta * (push - design.times(u_change)))
            dual_changes = relative - ratios * moves
            length = min(_longest_step(distances, moves), _longest_step(duals, dual_changes))
            if not corrector:  # The farther the plain Newton step got, the smaller the μ to aim at.
                second_order = moves * dual_changes
                mean = products.mean()
                reached = (1 - length) * mean + length**2 * second_order.mean()
                wanted = mean * min(1.0, max(reached / mean, 1e-3)) ** 3 - products - second_order * min(1, 3 * length)
        if not np.isfinite(u_change).all() or not length > 1e-12:
            break
        length *= TO_BOUNDARY
        distances += length * moves
        duals += length * dual_changes
        u += length * u_change
        unmet *= 1 - length
        # It is done when, for each bound, either the distance or its dual is negligible.
        if unmet < 1e-9 and np.minimum(distances * curvatures, duals).max() < goal / 100:
            break
    # Either a distance or its dual is going to zero. Multiplying by the curvature puts both in the gradient's unit.
    bound = (distances * curvatures < duals) & (distances <= distances[::-1])
    return current(), np.where(bound[1], 1, np.where(bound[0], -1, 0))
