"""Which variables violate the optimality conditions, and which of them the next working set should hold."""

from typing import Any

import numpy as np

from widemargin.qp.problem import State
from widemargin.runtime.compiler import Array, compiled, inlined

RANKS = 1024
MAGNITUDE, INFINITY = 2**63 - 1, 0x7FF << 52  # bits of a float64

# A violator's chance to be drawn, by its rank. With over half the widest excess, it is beyond its group's middle.
_DEVIATIONS: Array = np.maximum(2 ** (-np.arange(RANKS) / 128) - 0.5, 0)
WORST: Array = 0.6 ** np.arange(RANKS)
BY_VIOLATION: Array = _DEVIATIONS**3 + 1e-30 * WORST
EVENLY: Array = _DEVIATIONS**0.01 + 1e-30 * WORST


@inlined
def _bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


@inlined
def _ordered(bits: Any) -> Any:
    """Map a float's bits to an integer that sorts the same way, or back. Only maxima of integers are vectorised."""
    return bits ^ ((bits >> 63) & MAGNITUDE)


@compiled
def extremes(state: State, groups: int) -> tuple[Array, Array, float]:
    """Each group's highest gradient that can rise and lowest that can fall, and the violation between them."""
    beta, gradient, lower, upper, group = state
    highest, lowest, violation = np.empty(groups), np.empty(groups), 0.0
    for own in range(groups):
        high, low, largest = -INFINITY - 1, INFINITY, 0
        for variable in range(beta.size):
            bits, inside = _bits(gradient[variable]), group[variable] == own
            high = max(high, _ordered(bits) if inside & (beta[variable] < upper[variable]) else -INFINITY - 1)
            low = min(low, _ordered(bits) if inside & (beta[variable] > lower[variable]) else INFINITY)
            largest = max(largest, bits & MAGNITUDE)
        highest[own], lowest[own] = np.int64(_ordered(high)).view(np.float64), np.int64(_ordered(low)).view(np.float64)
        violation = max(violation, highest[own] - lowest[own]) if largest < INFINITY else np.inf
    return highest, lowest, violation


@inlined
def _rank(excess: float, widest: float) -> int:
    """0 for the widest excess, and one more for about each 1% less: the bits of a float rise with its logarithm."""
    return int(min(max((_bits(widest) - _bits(excess)) >> 45, 0), RANKS - 1))


def chances_after(chances: Array, state: State, moved: Array, size: int) -> Array:
    """How to draw the next working set, from the variables that moved in the last.

    The worst violators resemble each other, so a few steps may settle them all, and the round gains little. From
    then on, while steps mostly run from bound to bound, any violator is worth as much, and an even draw is best.
    """
    if chances is not EVENLY and 2 * moved.size >= size:
        return BY_VIOLATION
    free = np.count_nonzero(state.take(moved).is_free())
    return EVENLY if free < 0.4 * moved.size else BY_VIOLATION


@inlined
def _draw(ranks: Array, chances: Array, quota: int, drawn: Array) -> None:
    """Mark up to `quota` of the ranked items, each in proportion to its chance, or surely if that comes to over 1.

    The items are in the order of their rows' hashes, so taking one whenever the chances add up to 1 is a fair draw.
    """
    tally, tails = np.empty(RANKS, np.int64), np.empty(RANKS + 1)
    for rank in range(RANKS):
        tally[rank] = 0
    for rank in ranks:
        tally[np.uint64(rank)] += 1
    tails[RANKS] = 0
    for rank in range(RANKS - 1, -1, -1):
        tails[rank] = tails[rank + 1] + tally[rank] * chances[rank]
    sure, left = 0, quota
    while sure < RANKS and left * chances[sure] >= tails[sure]:
        sure, left = sure + 1, left - tally[sure]
    for rank in range(RANKS):  # as fixed-point numbers, whose running sum is several times faster
        tally[rank] = 2**32 if rank < sure else int(2**32 * min(1.0, left * chances[rank] / max(tails[sure], 1e-300)))
    credit = 2**31
    for place in range(ranks.size):
        credit = (credit & (2**32 - 1)) + tally[np.uint64(ranks[place])]
        drawn[place] = credit >= 2**32


@compiled
def select(state: State, highest: Array, lowest: Array, previous: Array, size: int, chances: Array) -> Array:
    """At most `size` variables: violators of each group, rising and falling alike, then former members.

    Keeping up to half of the last working set, its free variables first, stops successive ones from undoing each other.
    The worst violator of each kind is always among them, which ensures progress.
    """
    beta, gradient, lower, upper, group = state
    chosen, drawn = np.empty(beta.size, np.bool_), np.empty(beta.size, np.bool_)
    violators, ranks = np.empty(beta.size + 1, np.int64), np.empty(beta.size, np.int64)
    members, count, free = np.empty(size, np.int64), 0, 0
    for variable in range(beta.size):
        chosen[variable] = False
    for variable in previous:
        free += lower[variable] < beta[variable] < upper[variable]
    sides = 2 * highest.size
    for side in range(sides):
        own, sign = side // 2, 1.0 if side % 2 else -1.0
        bound, floor = (upper, lowest[own]) if side % 2 else (lower, -highest[own])
        quota, found = (size - min(free, size // 2) - count) // (sides - side), np.uint64(0)
        for variable in range(beta.size):
            violators[found] = variable
            violates = (sign * gradient[variable] > floor) & (beta[variable] != bound[variable])
            found += np.uint64(violates & (group[variable] == own) & ~chosen[variable])
        if not found or quota < 1:
            continue
        # If an earlier side took the worst, any violator may stand in for it.
        worst, widest, end = 0, highest[own] - lowest[own], count + quota
        for place in range(np.int64(found)):
            excess = sign * gradient[violators[place]] - floor
            ranks[place], worst = _rank(excess, widest), place if excess == widest else worst
        _draw(ranks[:found], chances, quota, drawn)
        drawn[worst], chosen[violators[worst]], members[count] = False, True, violators[worst]
        count += 1
        for place in range(found):
            if drawn[place] and count < end:
                chosen[violators[place]], members[count] = True, violators[place]
                count += 1
    for variable in previous:
        if count < size and not chosen[variable] and lower[variable] < beta[variable] < upper[variable]:
            members[count] = variable
            count += 1
    return members[:count]
