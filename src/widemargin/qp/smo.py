"""Second-order sequential minimal optimisation (Fan, Chen and Lin, 2005) on one square block of K."""

from typing import Any

import numpy as np

from widemargin.runtime.compiler import Array, compiled, inlined
from widemargin.runtime.lanes import aligned, filled, fma, if_greater, larger, largest, load, store, width

BARRED = -1e30  # added to the slope of a variable that cannot move the way in question


@inlined
def _argmax(best: Any, where: Any, like: Array) -> tuple[float, int]:
    """The greatest of the lanes' best values, and the position that was recorded with it."""
    top = largest(best)
    return top, int(largest(if_greater(filled(like, top), best, -1, where)))


@inlined
def _mark(member: int, group: int, value: float, lower: float, upper: float, rise: Array, fall: Array) -> None:
    rise[group, member] = 0 if value < upper else BARRED
    fall[group, member] = 0 if value > lower else BARRED


@compiled
def solve_block(
    block: Array, members: Array, state: tuple[Array, ...], groups: int, goal: float, fraction: float, most_steps: int
) -> tuple[Array, int]:
    """Improve the `members` until their violation is below `goal`, or `fraction` of what it was.

    `state` is (beta, slopes, lower, upper, group) over all variables, flat. Beta is updated in place; the slopes
    are left to the caller, who gets the change in each member, and the number of steps.

    The local slopes have the block's type. Each group's are taken from their own middle, in units of the violation,
    so float32 loses nothing that matters here, and the caller's float64 slopes never see its errors.
    """
    beta, slopes, lower, upper, group = state
    size, padded, lanes = members.size, block.shape[1], width(block)
    scratch = np.empty((4 + 2 * groups) * padded, block.dtype)
    scratch = scratch[aligned(scratch) :]
    local, diagonal, positions = scratch[:padded], scratch[padded : 2 * padded], scratch[2 * padded : 3 * padded]
    rise = scratch[3 * padded : (3 + groups) * padded].reshape(groups, padded)
    fall = scratch[(3 + groups) * padded : (3 + 2 * groups) * padded].reshape(groups, padded)
    change, highest, lowest = np.empty(size), np.empty(groups), np.empty(groups)
    for own in range(groups):
        highest[own], lowest[own] = -np.inf, np.inf
    for at in range(0, (3 + 2 * groups) * padded, lanes):
        store(scratch, at, filled(block, 0.0 if at < 3 * padded else BARRED))
    magnitude = 1e-300
    for member in range(size):
        variable = members[member]
        own = group[variable]
        _mark(member, own, beta[variable], lower[variable], upper[variable], rise, fall)
        if beta[variable] < upper[variable]:
            highest[own] = max(highest[own], slopes[variable])
        if beta[variable] > lower[variable]:
            lowest[own] = min(lowest[own], slopes[variable])
        change[member], diagonal[member], positions[member] = beta[variable], block[member, member], member
        magnitude = max(magnitude, abs(np.float64(block[member, member])))
    unit = 1e-300
    for own in range(groups):
        unit = max(unit, highest[own] - lowest[own])
    for member in range(size):
        own = group[members[member]]
        if highest[own] > lowest[own]:
            local[member] = min(max((slopes[members[member]] - lowest[own]) / unit, -1e15), 1e15)
    # Below this a curvature is rounding noise, or the kernel is indefinite: the step then runs on to a bound.
    least_curvature = max(
        magnitude * (1e-7 if block.itemsize == 4 else 1e-16), 1e-30 if block.itemsize == 4 else 1e-280
    )
    goal = max(goal / unit, fraction)

    steps = settled = own = rising = falling = 0
    move = 0.0
    while True:
        # One pass applies the last step to the slopes and finds the variable that most wants to rise.
        best, where = filled(block, BARRED / 2), filled(block, 0)
        for at in range(0, padded, lanes):
            difference = load(block, falling * padded + at) - load(block, rising * padded + at)
            slope = fma(difference, move / unit, load(local, at))
            store(local, at, slope)
            slope = slope + load(rise, own * padded + at)
            where = if_greater(slope, best, load(positions, at), where)
            best = larger(slope, best)
        top, rising = _argmax(best, where, block)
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
            bend = np.float64(diagonal[rising]) + diagonal[falling] - 2.0 * block[rising, falling]
            headroom, legroom = upper[up] - beta[up], beta[down] - lower[down]
            move = min((top - local[falling]) * unit / max(bend, least_curvature), min(headroom, legroom))
            far = move * (1 + 1e-14)  # a crumb of rounding left over would count as free, and set the multiplier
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
def subtract_rows(block: Array, change: Array, slopes: Array) -> None:
    """slopes -= change @ block, in float64."""
    for member in range(change.size):
        if change[member]:
            row = block[member]
            for column in range(slopes.size):
                slopes[column] -= change[member] * row[column]
