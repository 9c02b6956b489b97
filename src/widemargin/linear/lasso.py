"""The step for an L1 penalty: minimise the loss's quadratic model plus the penalty, on the features that matter."""

import numpy as np

from widemargin.linear.dense import cholesky_solver
from widemargin.linear.design import Design
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array, compiled
from widemargin.runtime.threads import Workers


@compiled
def _descend(matrix: Array, gradient: Array, factors: Array, point: Array, sweeps: int) -> None:
    """Coordinate descent with soft thresholding. It updates the point, and the quadratic part's gradient there."""
    for _ in range(sweeps):
        for feature in range(point.size):
            curvature = matrix[feature, feature]
            target = curvature * point[feature] - gradient[feature]
            moved = np.sign(target) * max(0.0, abs(target) - factors[feature]) / curvature - point[feature]
            if moved:
                point[feature] += moved
                for other in range(point.size):
                    gradient[other] += moved * matrix[feature, other]


def _violations(gradient: Array, factors: Array, point: Array) -> Array:
    """How far each coordinate is from optimal: its least subgradient."""
    at_zero = np.maximum(0, np.abs(gradient) - factors)
    return np.asarray(np.where(point != 0, np.abs(gradient + factors * np.sign(point)), at_zero))


def _solve_for_signs(matrix: Array, gradient: Array, factors: Array, point: Array, workers: Workers) -> float:
    """Move to the best point with these signs, and drop each feature that reaches zero. Returns the work done."""
    work = 0.0
    while work < thresholds.LASSO_WORK and (support := np.flatnonzero((point != 0) | (factors == 0))).size:
        work += support.size**3 / 30 + 1e5
        if (solve := cholesky_solver(matrix[np.ix_(support, support)], 0.0, workers)) is None:
            break
        move = -solve(gradient[support] + factors[support] * np.sign(point[support]))
        crossing = (move * point[support] < 0) & (factors[support] > 0)
        reaches = np.where(crossing, -point[support] / np.where(crossing, move, 1), np.inf)
        length = min(1.0, float(reaches.min()))
        move = np.where(reaches <= length, -point[support], length * move)
        point[support] += move
        gradient += move @ matrix[support]
        if length == 1:
            break
    return work


def lasso_step(design: Design, rows: Array, weights: Array, gradient: Array, factors: Array, start: Array) -> Array:
    """The step from w = `start`. Its working set has the features in use, and those that are furthest from optimal."""
    features = design.features
    priority, used = _violations(gradient, factors, start)[:features], start[:features] != 0
    room = min(thresholds.LASSO_FEATURES, max(100, 2 * int(used.sum())))
    priority = priority + used * (priority.max() if used.sum() < 0.75 * thresholds.LASSO_FEATURES else 1e-300)
    columns = np.sort(np.argsort(-priority, kind="stable")[: min(room, np.count_nonzero(priority))])
    chosen = np.concatenate([columns, np.arange(features, design.width)])
    step = np.zeros(start.size)
    if not chosen.size:
        return step
    matrix = design.gram(weights, rows, columns)
    # A feature with no free row has no curvature, and only the penalty acts on it.
    np.fill_diagonal(matrix, np.where(matrix.diagonal() > 0, matrix.diagonal() * (1 + 1e-10), 1e-6))
    gradient, factors, point = gradient[chosen], factors[chosen], start[chosen]
    left = _violations(gradient, factors, point).max()
    goal = left / 100
    work = 0.0
    for _ in range(100):
        _descend(matrix, gradient, factors, point, 5)
        before, left = left, _violations(gradient, factors, point).max()
        if left <= goal or work > thresholds.LASSO_WORK:
            break
        work += 5 * matrix.size
        if left > before / 2:  # Descent finds the signs, but is slow to finish on correlated features.
            work += _solve_for_signs(matrix, gradient, factors, point, design.workers)
    step[chosen] = point - start[chosen]
    return step
