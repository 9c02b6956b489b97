"""Which variables violate the optimality conditions, and which of them the next block should hold."""

from typing import Any

import numpy as np

from widemargin.runtime.compiler import Array, compiled, inlined

RANKS = 1024
MAGNITUDE, INFINITY = 2**63 - 1, 0x7FF << 52  # bits of a float64


@inlined
def _bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


@inlined
def _ordered(bits: Any) -> Any:
    """A float's bits as an integer of the same order, and back. Only maxima of integers vectorise."""
    return bits ^ ((bits >> 63) & MAGNITUDE)


@compiled
def extremes(state: tuple[Array, ...], groups: int) -> tuple[Array, Array, float]:
    """Each group's highest slope that can rise and lowest that can fall, and the violation: their widest difference."""
    beta, slopes, lower, upper, group = state
    highest, lowest, violation = np.empty(groups), np.empty(groups), 0.0
    for own in range(groups):
        high, low, largest = -INFINITY - 1, INFINITY, 0
        for variable in range(beta.size):
            bits, inside = _bits(slopes[variable]), group[variable] == own
            high = max(high, _ordered(bits) if inside & (beta[variable] < upper[variable]) else -INFINITY - 1)
            low = min(low, _ordered(bits) if inside & (beta[variable] > lower[variable]) else INFINITY)
            largest = max(largest, bits & MAGNITUDE)
        highest[own], lowest[own] = np.int64(_ordered(high)).view(np.float64), np.int64(_ordered(low)).view(np.float64)
        violation = max(violation, highest[own] - lowest[own]) if largest < INFINITY else np.inf
    return highest, lowest, violation


@inlined
def _rank(excess: float, widest: float) -> int:
    """0 for the widest excess, and one more for about each 1% less: the bits of a float rise with its logarithm."""
    return int(min((_bits(widest) - _bits(excess)) >> 45, RANKS - 1))


@compiled
def select(state: tuple[Array, ...], highest: Array, lowest: Array, previous: Array, size: int) -> Array:
    """At most `size` variables: the worst violators of each group, rising and falling alike, then former members.

    Keeping up to half of the last block, its free variables first, stops successive blocks from undoing each other.
    A count of the violators by rank finds the worst of them without a sort.
    """
    beta, slopes, lower, upper, group = state
    chosen, members, count = np.empty(beta.size, np.bool_), np.empty(size, np.int64), 0
    violators, ranks, tally = (
        np.empty(beta.size + 1, np.int64),
        np.empty(beta.size, np.int64),
        np.empty(RANKS, np.int64),
    )
    for variable in range(beta.size):
        chosen[variable] = False
    free = 0
    for variable in previous:
        free += lower[variable] < beta[variable] < upper[variable]
    sides = 2 * highest.size
    for side in range(sides):
        own, sign = side // 2, 1.0 if side % 2 else -1.0
        bound, floor = (upper, lowest[own]) if side % 2 else (lower, -highest[own])
        quota, found = (size - min(free, size // 2) - count) // (sides - side), np.uint64(0)
        for variable in range(beta.size):
            violators[found] = variable
            violates = (sign * slopes[variable] > floor) & (beta[variable] != bound[variable])
            found += np.uint64(violates & (group[variable] == own) & ~chosen[variable])
        for rank in range(RANKS):
            tally[rank] = 0
        for place in range(found):
            ranks[place] = _rank(sign * slopes[violators[place]] - floor, highest[own] - lowest[own])
            tally[ranks[place]] += 1
        last = 0  # the rank at which the quota runs out
        while last < RANKS - 1 and tally[last] < quota:
            quota, last = quota - tally[last], last + 1
        for place in range(found):
            if ranks[place] < last or (ranks[place] == last and quota > 0):
                chosen[violators[place]], members[count] = True, violators[place]
                count, quota = count + 1, quota - (ranks[place] == last)
    for variable in previous:
        if count < size and not chosen[variable] and lower[variable] < beta[variable] < upper[variable]:
            members[count] = variable
            count += 1
    return members[:count]
