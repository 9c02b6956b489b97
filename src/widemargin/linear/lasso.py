"""The step for an L1 penalty: minimise the loss's quadratic model plus the penalty, on the features that matter."""

import numpy as np

from widemargin.linear.design import Design, cholesky_solver
from widemargin.runtime.compiler import Array, compiled

MOST_FEATURES = 2000
MOST_WORK = 1e8  # operations on one quadratic model, after which a fresh one is a better use of the time


@compiled
def _descend(matrix: Array, gradient: Array, factors: Array, point: Array, sweeps: int) -> None:
    """Coordinate descent. The gradient, of the quadratic part, follows the point."""
    for _ in range(sweeps):
        for feature in range(point.size):
            bend = matrix[feature, feature]
            pull = bend * point[feature] - gradient[feature]
            moved = np.sign(pull) * max(0.0, abs(pull) - factors[feature]) / bend - point[feature]
            if moved:
                point[feature] += moved
                for other in range(point.size):
                    gradient[other] += moved * matrix[feature, other]


def excess(gradient: Array, factors: Array, point: Array) -> Array:
    """How far each coordinate is from optimal: its least subgradient."""
    at_zero = np.maximum(0, np.abs(gradient) - factors)
    return np.asarray(np.where(point != 0, np.abs(gradient + factors * np.sign(point)), at_zero))


def _solve_for_signs(matrix: Array, gradient: Array, factors: Array, point: Array) -> float:
    """Move to the best point with these signs, dropping each feature that reaches zero on the way. Returns the work."""
    work = 0.0
    while work < MOST_WORK and (support := np.flatnonzero((point != 0) | (factors == 0))).size:
        work += support.size**3 / 30 + 1e5
        if (solve := cholesky_solver(matrix[np.ix_(support, support)], 0.0)) is None:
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
    features = design.features
    need, used = excess(gradient, factors, start)[:features], start[:features] != 0
    room = min(MOST_FEATURES, max(100, 2 * int(used.sum())))
    need = need + used * (need.max() if used.sum() < 0.75 * MOST_FEATURES else 1e-300)
    columns = np.sort(np.argsort(-need, kind="stable")[: min(room, np.count_nonzero(need))])
    chosen = np.concatenate([columns, np.arange(features, design.width)])
    step = np.zeros(start.size)
    if not chosen.size:
        return step
    matrix = design.gram(weights, rows, columns)
    # A feature with no free row has no curvature, and only its price acts on it.
    np.fill_diagonal(matrix, np.where(matrix.diagonal() > 0, matrix.diagonal() * (1 + 1e-10), 1e-6))
    gradient, factors, point = gradient[chosen], factors[chosen], start[chosen]
    left = excess(gradient, factors, point).max()
    goal = left / 100
    work = 0.0
    for _ in range(100):
        _descend(matrix, gradient, factors, point, 5)
        before, left = left, excess(gradient, factors, point).max()
        if left <= goal or work > MOST_WORK:
            break
        work += 5 * matrix.size
        if left > before / 2:  # descent finds the signs, but is slow to finish on correlated features
            work += _solve_for_signs(matrix, gradient, factors, point)
    step[chosen] = point - start[chosen]
    return step
