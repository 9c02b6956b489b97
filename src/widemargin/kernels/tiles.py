"""The hot loop: kernel values for a tile of sources by one panel of targets, made and used while in cache.

A *panel* holds as many targets as fit one `Lanes`, feature by feature, so every step below serves them all.
Each kernel is outer(Σⱼ pairing(xⱼ, zⱼ)). A value depends on its own two rows alone, never on the batch or thread.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from widemargin.runtime.compiler import Array, compiled, inlined
from widemargin.runtime.lanes import (
    LANE_BYTES,
    aligned,
    filled,
    fma,
    larger,
    load,
    load_wide,
    magnitude,
    prefetch,
    smaller,
    store,
    take_ticket,
    times_power_of_two,
    widened,
    width,
)

Vector = Any  # one value for each target of a panel: the `Lanes` type, which exists only in compiled code

# Pairings. EXPANDED_SQUARE is |x - z|² as |x|² + |z|² - 2 x·z: the fastest form, but it can cancel.
PRODUCT, EXPANDED_SQUARE, SQUARE, ABSOLUTE, CHI_SQUARED, MINIMUM = range(6)
# Outer functions of s: (gamma s + coef0) ** degree, exp(-gamma s), tanh(gamma s + coef0).
POWER, DECAY, TANH = range(3)

STACK = 6  # sources whose sums stay in registers together: 6 x 4 of 32, or 6 x 2 of 16
TILE = 8 * STACK  # sources in a tile: 12 KiB, which leaves most of the first-level cache to the panel
DEPTH = 512  # features at a time: this much of a panel stays in the second-level cache while a tile uses it
BOX = 128  # targets that are skipped together
LOG2_E = 1 / math.log(2)


def _exp2_series(degree: int) -> tuple[float, ...]:
    """Nearly the best polynomial for 2ˣ on [-½, ½]: the Taylor series, cut short in the Chebyshev basis."""
    taylor = [(math.log(2) / 2) ** power / math.factorial(power) for power in range(16)]
    terms = chebyshev.cheb2poly(chebyshev.poly2cheb(taylor)[: degree + 1]) * 2.0 ** np.arange(degree + 1)
    return (*terms.tolist(), *[0.0] * (10 - degree))


EXP2_SINGLE, EXP2_DOUBLE = _exp2_series(5), _exp2_series(10)


class Formula(NamedTuple):
    pairing: int
    outer: int
    gamma: float
    coef0: float
    degree: int


class Packed(NamedTuple):
    """Rows in the form that `sweep` reads: CSR if `starts` is not empty, else dense rows (sources) or panels."""

    values: Array
    columns: Array
    starts: Array
    norms: Array  # squared lengths, padded to whole panels
    rows: int
    features: int


class Weights(NamedTuple):
    """A CSR matrix, sources by outputs; or, with no `starts`, one weight for each source and a single output."""

    values: Array
    outputs: Array
    starts: Array


@inlined
def _dense_products(
    values: Array, chosen: Array, first: int, last: int, features: int, panel: Array, tile: Array
) -> None:
    lanes, step = width(tile), np.uint64(features)  # Numba tests signed indices for wrap-around.
    for top in range(0, features, DEPTH):
        bottom = min(top + DEPTH, features)
        for place in range(first, last, STACK):  # `chosen` is padded to whole stacks
            at_a, at_b, at_c = chosen[place] * step, chosen[place + 1] * step, chosen[place + 2] * step
            at_d, at_e, at_f = chosen[place + 3] * step, chosen[place + 4] * step, chosen[place + 5] * step
            at = (place - first) * lanes
            a = b = c = d = e = f = filled(tile, 0)
            if top:
                a, b, c = load(tile, at), load(tile, at + lanes), load(tile, at + 2 * lanes)
                d, e, f = load(tile, at + 3 * lanes), load(tile, at + 4 * lanes), load(tile, at + 5 * lanes)
            ahead = np.uint64(
                (bottom - top) * lanes + place // STACK % 4 * (lanes // 4)
            )  # Prefetch a quarter of the next part.
            for feature in range(np.uint64(top), np.uint64(bottom)):
                prefetch(panel, ahead + feature * np.uint64(lanes))
                column = load(panel, feature * np.uint64(lanes))
                a = fma(column, values[at_a + feature], a)
                b = fma(column, values[at_b + feature], b)
                c = fma(column, values[at_c + feature], c)
                d = fma(column, values[at_d + feature], d)
                e = fma(column, values[at_e + feature], e)
                f = fma(column, values[at_f + feature], f)
            store(tile, at, a)
            store(tile, at + lanes, b)
            store(tile, at + 2 * lanes, c)
            store(tile, at + 3 * lanes, d)
            store(tile, at + 4 * lanes, e)
            store(tile, at + 5 * lanes, f)


@inlined
def _sparse_products(
    sources: Packed, chosen: Array, first: int, last: int, panel: Array, slots: Array, tile: Array
) -> None:
    values, columns, starts = sources.values, sources.columns, sources.starts
    one = np.uint64(1)
    for place in range(first, last):
        entry, end = np.uint64(starts[chosen[place]]), np.uint64(starts[chosen[place] + one])
        even = odd = filled(tile, 0)  # two sums, so that each addition need not wait for the last
        while entry + one < end:
            even = fma(load(panel, slots[columns[entry]]), values[entry], even)
            odd = fma(load(panel, slots[columns[entry + one]]), values[entry + one], odd)
            entry += one + one
        if entry < end:
            even = fma(load(panel, slots[columns[entry]]), values[entry], even)
        store(tile, (place - first) * width(tile), even + odd)


@inlined
def _pair(pairing: int, x: Vector, z: Vector) -> Vector:
    if pairing == MINIMUM:
        return smaller(x, z)
    difference = x - z
    if pairing == ABSOLUTE:
        return magnitude(difference)
    if pairing == SQUARE:
        return difference * difference
    return difference * larger(difference / (x + z), -1)  # the ratio is in [-1, 1], and 0/0 must not give NaN


@inlined
def _pairings(
    pairing: int, sources: Packed, first: int, last: int, panel: Array, slots: Array, used: int, tile: Array
) -> None:
    """The pairings other than the product. A sparse source starts from the sum for zeros, and corrects it by entry."""
    values, columns, starts, features = sources.values, sources.columns, sources.starts, sources.features
    lanes = width(tile)
    base = zero = filled(tile, 0)
    for slot in range(0, used, lanes):
        base = base + _pair(pairing, zero, load(panel, slot))
    for source in range(first, last):
        total = base
        if starts.size:
            for entry in range(starts[source], starts[source + 1]):
                column = load(panel, slots[columns[entry]])
                total = total + (_pair(pairing, filled(tile, values[entry]), column) - _pair(pairing, zero, column))
        else:
            for feature in range(features):
                value = filled(tile, values[np.uint64(source * features + feature)])
                total = total + _pair(pairing, value, load(panel, feature * lanes))
        store(tile, (source - first) * lanes, total)


@inlined
def _exp2(power: Vector, like: Array) -> Vector:
    """2 ** power to a few roundings, unless it is subnormal: a series in the fraction, times a bit shift."""
    single = width(like) * 4 == LANE_BYTES  # a constant, so the loop below unrolls
    magic = 1.5 * 2.0**23 if single else 1.5 * 2.0**52  # adding it rounds to an integer, held in the low bits
    shifted = power + magic
    fraction = power - (shifted - magic)
    terms, degree = (EXP2_SINGLE, 5) if single else (EXP2_DOUBLE, 10)
    series = filled(like, terms[degree])
    for term in range(degree - 1, -1, -1):
        series = fma(series, fraction, terms[term])
    return times_power_of_two(series, shifted)


@inlined
def _outer(formula: Formula, sums: Vector, norms: Vector, like: Array) -> Vector:
    if formula.outer == DECAY:
        distance = fma(sums, -2, norms) if formula.pairing == EXPANDED_SQUARE else sums
        # The floor keeps clear of slow subnormal numbers, and also takes the NaN of an overflowed distance.
        single = width(like) * 4 == LANE_BYTES
        value = _exp2(larger(distance * (-formula.gamma * LOG2_E), -100 if single else -900), like)
        return value if single else value - 2.0**-900  # so that rows far apart have exactly nothing in common
    base = fma(sums, formula.gamma, formula.coef0)
    if formula.outer == TANH:
        growth = _exp2(smaller(larger(base * (2 * LOG2_E), -100), 100), like)
        return (growth - 1) / (growth + 1)
    value, remaining = base if formula.degree & 1 else filled(like, 1), formula.degree >> 1
    while remaining:
        base = base * base
        value, remaining = value * base if remaining & 1 else value, remaining >> 1
    return value


@inlined
def _scatter(targets: Packed, first: int, last: int, panel: Array, slots: Array) -> int:
    """Build the panel of sparse targets from just the features that they use. The rest map to slot 0, all zeros."""
    values, columns, starts = targets.values, targets.columns, targets.starts
    used = lanes = width(panel)
    for target in range(first, last):
        for entry in range(np.uint64(starts[target]), np.uint64(starts[target + 1])):
            feature = columns[entry]
            if not slots[feature]:
                slots[feature] = used
                store(panel, used, filled(panel, 0))
                used += lanes
            panel[np.uint64(slots[feature] + target - first)] = values[entry]
    return int(used)


@compiled
def sweep(
    formula: Formula,
    pairing: int | None,
    sources: Packed,
    targets: Packed,
    weights: Weights,
    totals: Array,
    block: Array,
    column: int,
    clearances: Array,
    ticket: Array,
) -> None:
    """Write K[sources, targets] to `block`, from `column` on; or, if it is empty, add weightsᵀ K to `totals`.

    `pairing` is None for those that are products: the code for the others then takes no time to compile.
    `clearances`, if not empty, says for each run of BOX targets which sources to skip: see `locality`.
    Threads that share a `ticket` share out the panels.
    """
    lanes, features, sparse = width(block), targets.features, targets.starts.size > 0
    outputs, room = totals.shape[0], 1
    if sparse:
        for first in range(0, targets.rows, lanes):
            entries = targets.starts[min(first + lanes, targets.rows)] - targets.starts[first]
            room = max(room, 1 + min(features, entries))
    scratch = np.empty((TILE + room + 1) * lanes, block.dtype)
    tile = scratch[aligned(scratch) :]
    scattered = tile[TILE * lanes :]
    slots = np.empty(features if sparse else 0, np.uint32)
    sums = np.empty((outputs + 1) * lanes)
    sums = sums[aligned(sums) :]
    chosen, count = np.empty(sources.rows + STACK, np.uint64), sources.rows
    for source in range(count + STACK):
        chosen[source] = min(source, count - 1)
    for slot in range(slots.size):  # loops compile in a tenth of the time that `np.zeros` takes
        slots[slot] = 0
    for at in range(sums.size):
        sums[at] = 0
    store(scattered, 0, filled(tile, 0))
    while True:
        start = take_ticket(ticket) * lanes
        end = min(start + lanes, targets.rows)
        if start >= end:
            break
        if clearances.size:
            count = 0
            for source in range(sources.rows):
                chosen[count] = source
                count += clearances[start // BOX, source] <= 0
            if not count:
                continue
        used = _scatter(targets, start, end, scattered, slots) if sparse else 0
        panel = scattered if sparse else targets.values[start * features :]
        for first in range(0, count, TILE):
            last = min(first + TILE, count)
            if pairing is not None:
                _pairings(pairing, sources, first, last, panel, slots, used, tile)
            elif sparse:
                _sparse_products(sources, chosen, first, last, panel, slots, tile)
            else:
                _dense_products(sources.values, chosen, first, last, features, panel, tile)
            target_norms, total = load(targets.norms, start), load_wide(sums, 0, tile)
            for place in range(first, last):
                source, row = chosen[place], load(tile, (place - first) * lanes)
                row = _outer(formula, row, target_norms + sources.norms[source], tile)
                if block.size:
                    store(block, np.int64(source) * block.shape[1] + column + start, row)
                elif not weights.starts.size:
                    total = fma(widened(row), weights.values[source], total)
                else:
                    for entry in range(weights.starts[source], weights.starts[source + np.uint64(1)]):
                        at = weights.outputs[entry] * lanes
                        store(sums, at, fma(widened(row), weights.values[entry], load_wide(sums, at, tile)))
            if not weights.starts.size:
                store(sums, 0, total)
        for output in range(outputs):
            for lane in range(end - start):
                totals[output, start + lane] += sums[output * lanes + lane]
                sums[output * lanes + lane] = 0
        if sparse:
            for entry in range(np.uint64(targets.starts[start]), np.uint64(targets.starts[end])):
                slots[targets.columns[entry]] = 0
