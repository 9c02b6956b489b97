"""Second-order sequential minimal optimisation (Fan, Chen and Lin, 2005) on one square block of K."""

import numpy as np

from widemargin.kernels.tiles import Vector
from widemargin.qp.problem import State
from widemargin.runtime.compiler import Array, compiled, inlined
from widemargin.runtime.lanes import aligned, filled, fma, if_greater, larger, largest, load, store, width

# For each type of block: its rounding error, the least curvature, and the largest gradient that is safe to square.
SINGLE, DOUBLE = (1e-7, 1e-30, 1e15), (1e-16, 1e-280, 1e100)


@inlined
def _argmax(best: Vector, where: Vector, like: Array) -> tuple[float, int]:
    """The greatest of the lanes' best values, and the position that was recorded with it."""
    top = largest(best)
    return top, int(largest(if_greater(filled(like, top), best, -1, where)))


@inlined
def _barred(like: Array) -> float:
    """What is added to the gradient of a variable that cannot move the way in question."""
    return -1e30 if like.itemsize == 4 else -1e250


@inlined
def _mark(member: int, group: int, value: float, lower: float, upper: float, rise: Array, fall: Array) -> None:
    rise[group, member] = 0 if value < upper else _barred(rise)
    fall[group, member] = 0 if value > lower else _barred(fall)


@compiled
def solve_block(
    block: Array, members: Array, state: State, groups: int, goal: float, fraction: float, most_steps: int
) -> tuple[Array, int]:
    """Improve the `members` until their violation is below `goal`, or `fraction` of what it was.

    Beta is updated in place. The gradient is left to the caller, who gets each member's change and the number of steps.

    The local copy of the gradient has the block's type. It is shifted for each group and is in units of the violation,
    so float32 loses nothing that matters here, and the caller's float64 gradient never sees its errors.
    """
    beta, gradient, lower, upper, group = state
    size, padded, lanes = members.size, block.shape[1], width(block)
    barred, (roundoff, smallest, largest_local) = _barred(block), SINGLE if block.itemsize == 4 else DOUBLE
    scratch = np.empty((4 + 2 * groups) * padded, block.dtype)
    scratch = scratch[aligned(scratch) :]
    local, diagonal, positions = scratch[:padded], scratch[padded : 2 * padded], scratch[2 * padded : 3 * padded]
    rise = scratch[3 * padded : (3 + groups) * padded].reshape(groups, padded)
    fall = scratch[(3 + groups) * padded : (3 + 2 * groups) * padded].reshape(groups, padded)
    change, highest, lowest = np.empty(size), np.empty(groups), np.empty(groups)
    for own in range(groups):
        highest[own], lowest[own] = -np.inf, np.inf
    for at in range(0, (3 + 2 * groups) * padded, lanes):
        store(scratch, at, filled(block, 0.0 if at < 3 * padded else barred))
    shortest = np.inf  # the least entry of the diagonal that is not zero
    for member in range(size):
        variable = members[member]
        own = group[variable]
        _mark(member, own, beta[variable], lower[variable], upper[variable], rise, fall)
        if beta[variable] < upper[variable]:
            highest[own] = max(highest[own], gradient[variable])
        if beta[variable] > lower[variable]:
            lowest[own] = min(lowest[own], gradient[variable])
        change[member], diagonal[member], positions[member] = beta[variable], block[member, member], member
        if diagonal[member]:
            shortest = min(shortest, abs(np.float64(diagonal[member])))
    unit = 1e-300
    for own in range(groups):
        unit = max(unit, highest[own] - lowest[own])
    for member in range(size):
        own = group[members[member]]
        if highest[own] > lowest[own]:
            local[member] = min(max((gradient[members[member]] - lowest[own]) / unit, -largest_local), largest_local)
    floor = max(roundoff * shortest, smallest) if shortest < np.inf else smallest
    goal = max(goal / unit, fraction)

    steps = settled = own = rising = falling = 0
    move = 0.0
    while True:
        # One pass applies the last step to the gradient and finds the greatest among the variables that can rise.
        best, where = filled(block, barred / 2), filled(block, 0)
        for at in range(0, padded, lanes):
            difference = load(block, falling * padded + at) - load(block, rising * padded + at)
            value = fma(difference, move / unit, load(local, at))
            store(local, at, value)
            value = value + load(rise, own * padded + at)
            where = if_greater(value, best, load(positions, at), where)
            best = larger(value, best)
        top, rising = _argmax(best, where, block)
        # A smaller curvature is rounding noise, or the kernel is indefinite. Only rows of like length can cancel.
        least_curvature = max(roundoff * abs(np.float64(diagonal[rising])), floor)
        # Its partner is the one with which an unclipped step gains most: difference² / curvature.
        best, where, widest = filled(block, 0), filled(block, 0), filled(block, 0)
        for at in range(0, padded, lanes):
            difference = larger(top - load(local, at) + load(fall, own * padded + at), 0)
            curvature = fma(load(block, rising * padded + at), -2, load(diagonal, at) + diagonal[rising])
            gain = difference * difference / larger(curvature, least_curvature)
            where = if_greater(gain, best, load(positions, at), where)
            best, widest = larger(gain, best), larger(difference, widest)
        gained, falling = _argmax(best, where, block)
        move, settled = 0.0, settled + 1
        if largest(widest) > goal and gained > 0 and steps < most_steps:
            up, down = members[rising], members[falling]
            exact_curvature = np.float64(diagonal[rising]) + diagonal[falling] - 2.0 * block[rising, falling]
            headroom, legroom = upper[up] - beta[up], beta[down] - lower[down]
            move = min((top - local[falling]) * unit / max(exact_curvature, least_curvature), min(headroom, legroom))
            far = move * (1 + 1e-11)  # A variable left a rounding error short of its bound would count as free.
            beta[up] = upper[up] if far >= headroom else min(beta[up] + move, upper[up])
            beta[down] = lower[down] if far >= legroom else max(beta[down] - move, lower[down])
            _mark(rising, own, beta[up], lower[up], upper[up], rise, fall)
            _mark(falling, own, beta[down], lower[down], upper[down], rise, fall)
            steps, settled = steps + 1, 0
        elif settled == groups:
            break
        own = own + 1 if own + 1 < groups else 0
    for member in range(size):
        change[member] = beta[members[member]] - change[member]
    return change, steps


@compiled
def subtract_rows(block: Array, change: Array, gradient: Array) -> None:
    """gradient -= change @ block, in float64."""
    for member in range(change.size):
        if change[member]:
            row = block[member]
            for column in range(gradient.size):
                gradient[column] -= change[member] * row[column]
