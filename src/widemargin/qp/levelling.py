"""A Newton step on a block's free variables, between runs of SMO.

SMO soon finds which variables are free, and is slow to level their gradient when their rows are alike. This does that
at once, holding each variable that meets a bound on the way.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from widemargin.kernels.factor import row_scales
from widemargin.qp.problem import State
from widemargin.runtime.compiler import Array, compiled, inlined
from widemargin.runtime.threads import serial_blas


@inlined
def _constrain(inverse: Array, image: Array, pivot: float) -> None:
    """Restrict the inverse H to the moves with a·move = 0, given H a and aᵀH a."""
    for row in range(image.size):
        factor = image[row] / pivot
        if factor:
            line = inverse[row]
            for column in range(image.size):
                line[column] -= factor * image[column]


@compiled
def _level(inverse: Array, state: State, groups: int) -> None:
    beta, gradient, lower, upper, group = state
    size = beta.size
    image, direction, held = np.empty(size), np.empty(size), np.zeros(size, np.bool_)
    for own in range(groups):
        pivot = 0.0
        for row in range(size):
            total = 0.0
            for column in range(size):
                total += inverse[row, column] * (group[column] == own)
            image[row], pivot = total, pivot + total * (group[row] == own)
        if pivot > 0:
            _constrain(inverse, image, pivot)
    for row in range(size):
        total = 0.0
        for column in range(size):
            total += inverse[row, column] * gradient[column]
        direction[row] = total
    for _ in range(size):
        length, blocker = 1.0, -1
        for row in range(size):
            room = (upper[row] if direction[row] > 0 else lower[row]) - beta[row]
            if not held[row] and abs(room) < length * abs(direction[row]):
                length, blocker = room / direction[row], row
        for row in range(size):
            if not held[row]:
                beta[row] = min(max(beta[row] + length * direction[row], lower[row]), upper[row])
        if blocker < 0 or not inverse[blocker, blocker] > 0:
            return
        beta[blocker], held[blocker] = upper[blocker] if direction[blocker] > 0 else lower[blocker], True
        pivot, blocked = inverse[blocker, blocker], direction[blocker]
        for row in range(size):
            image[row] = inverse[blocker, row]
            direction[row] = (1 - length) * (direction[row] - image[row] * blocked / pivot)
        _constrain(inverse, image, pivot)


def level(block: Array, state: State, free: Array, groups: int) -> Array:
    """Update beta, if that raises the objective. Returns the change in each of the block's variables."""
    beta, gradient, lower, upper, group = part = state.take(free)
    square, change = block[free][:, free].astype(np.float64), np.zeros(state.beta.size)
    scales = row_scales(square.diagonal()) ** 2
    ridge = scales * np.abs(square.diagonal() / scales).max() * (1e-6 if block.itemsize == 4 else 1e-10)
    with serial_blas():
        triangle, failed = dpotrf(square + np.diag(ridge), lower=True)  # The ridge exceeds the entries' errors.
        if failed:
            return change
        half = dpotri(triangle, lower=True)[0]
        for own in np.unique(group):
            gradient[group == own] -= gradient[group == own].mean()
        _level(np.ascontiguousarray(half + np.tril(half, -1).T), part, groups)
        for own in np.unique(group):  # give the sum's rounding to the variable with most room
            inside = group == own
            roomiest = np.argmax(np.where(inside, np.minimum(upper - beta, beta - lower), -1))
            beta[roomiest] -= (beta - state.beta[free])[inside].sum()
        move = beta - state.beta[free]
        if (lower <= beta).all() and (beta <= upper).all() and move @ (gradient - square @ move / 2) > 0:
            state.beta[free], change[free] = beta, move
    return change
