"""Many small problems in one compiled call, from float64 kernel values that are already in memory.

In Python, the steps around a small problem take longer than solving it, and hold the GIL. Here each problem has one
layer, and variables that run from zero to a signed limit. Either they are one group with a sum of zero (C-SVC), or
there is a group for each sign, with sums ±half (ν-SVC). In that case the violation is measured in a *unit* of half the
distance between the two multipliers. A problem that does not meet its goal soon is left to the outer loop.
"""

from typing import NamedTuple

import numpy as np

from widemargin.qp.certificate import multipliers_and_gap
from widemargin.qp.problem import State, make_feasible
from widemargin.qp.smo import solve_block
from widemargin.qp.working_set import extremes
from widemargin.runtime.compiler import Array, compiled, inlined, summing
from widemargin.runtime.lanes import aligned, width

MOST_PASSES, STEPS_PER_MEMBER = 5, 8
MULTIPLIER, ENERGY, VIOLATION, GAP, STEPS, UNIT, MASS = range(7)  # the entries of a report; the mass is Σ|β|


class Squares(NamedTuple):
    """K on two sets of rows: within the one, from it to the other, and within the other.

    A *span* (start, end, start, end) takes a run of rows from each set.
    """

    left: Array
    across: Array
    right: Array


class Variants(NamedTuple):
    """Each variant sets new limits, on all the spans' variables end to end, and starts from its parent's solution."""

    limits: Array
    parents: Array  # -1 to start from what `beta` holds
    goals: Array
    halves: Array  # for each span; empty for one group


@summing
def _subtract(matrix: Array, row: int, column: int, by_row: Array, by_column: Array, down: Array, along: Array) -> None:
    """For the part M of the matrix with this corner: along -= by_row @ M; and down -= M @ by_column, if not empty."""
    for place in range(by_row.size):
        entries, amount, total = matrix[row + place, column:], by_row[place], 0.0
        for other in range(along.size if amount else 0):
            along[other] -= amount * entries[other]
        if down.size:
            for other in range(by_column.size):
                total += entries[other] * by_column[other]
            down[place] -= total


@inlined
def _update(squares: Squares, span: Array, change: Array, gradient: Array) -> None:
    split = span[1] - span[0]
    upper, lower = change[:split], change[split:]
    _subtract(squares.left, span[0], span[0], upper, upper, gradient[:0], gradient[:split])
    _subtract(squares.across, span[0], span[2], upper, lower, gradient[:split], gradient[split:])
    _subtract(squares.right, span[2], span[2], lower, lower, gradient[:0], gradient[split:])


@inlined
def _single(squares: Squares, span: Array, room: Array) -> Array:
    """The span's square in float32, for SMO."""
    split, size = span[1] - span[0], span[1] - span[0] + span[3] - span[2]
    padded = -(-size // width(room)) * width(room)
    block = room[aligned(room) :][: size * padded].reshape(size, padded)
    for row in range(size):
        line, upper = block[row], row < split
        own = squares.left[span[0] + row, span[0] :] if upper else squares.right[span[2] + row - split, span[2] :]
        into = line[:split] if upper else line[split:size]
        for column in range(into.size):
            into[column] = own[column]
        if upper:
            into, across = line[split:size], squares.across[span[0] + row, span[2] :]
            for column in range(into.size):
                into[column] = across[column]
        for column in range(size, padded):
            line[column] = 0
    for first in range(0, split, 16):  # Transpose by strips, which stay in the first-level cache.
        for row in range(np.uint64(split), np.uint64(size)):
            for column in range(np.uint64(first), np.uint64(min(first + 16, split))):
                block[row, column] = block[column, row]
    return block


@compiled
def solve_batch(
    squares: Squares, spans: Array, linear: Array, variants: Variants, outputs: tuple[Array, ...], room: Array
) -> None:
    """`outputs` are beta and gradient, as variants by variables, and reports, as variants by spans by entries."""
    betas, gradients, reports = outputs
    last = 0
    by_sign = variants.halves.size > 0
    groups, inclusive = 1 + by_sign, last < 0  # A literal False would compile the callee a second time.
    for index in range(len(spans)):
        span = spans[index]
        block = _single(squares, span, room)
        size, first, last = len(block), last, last + len(block)
        lower, upper, change = np.empty(size), np.empty(size), np.empty(size)
        members, group = np.empty(size, np.int64), np.empty(size, np.int8)
        for variant in range(len(betas)):
            parent, goal, report = variants.parents[variant], variants.goals[variant], reports[variant, index]
            if parent >= 0 and not reports[parent, index, VIOLATION] <= variants.goals[parent]:
                continue
            beta, gradient = betas[variant, first:last], gradients[variant, first:last]
            for row in range(size):
                limit, members[row] = variants.limits[variant, first + row], row
                group[row] = by_sign and row >= span[1] - span[0]
                lower[row], upper[row] = min(limit, 0.0), max(limit, 0.0)
                change[row] = 0 if parent < 0 else betas[parent, first + row]
                gradient[row] = linear[first + row] if parent < 0 else gradients[parent, first + row]
                beta[row] = beta[row] if parent < 0 else change[row]
            for own in range(groups):
                make_feasible(
                    beta, lower, upper, group, own, variants.halves[index] * (1 - 2 * own) if by_sign else 0.0
                )
            for row in range(size):
                change[row] = beta[row] - change[row]
            state = State(beta, gradient, lower, upper, group)
            steps, most_steps = 0, STEPS_PER_MEMBER * max(size, 250)
            for attempt in range(MOST_PASSES + 1):
                _update(squares, span, change, gradient)
                highest, lowest, violation = extremes(state, groups)
                multipliers, report[GAP] = multipliers_and_gap(state, highest, lowest, inclusive)
                unit = (multipliers[-1] - multipliers[0]) / 2 if by_sign else 1.0
                if violation <= goal * unit or steps == most_steps or attempt == MOST_PASSES or violation == np.inf:
                    break
                is_rough = by_sign and not unit > violation  # the unit is not yet known
                aim, fraction = (0.0, 0.02) if is_rough else (0.9 * goal * unit, 1e-5)
                change, taken = solve_block(block, members, state, groups, aim, fraction, most_steps - steps)
                steps += taken
            report[MULTIPLIER], report[UNIT] = (multipliers[0] + multipliers[-1]) / 2, unit
            report[VIOLATION], report[STEPS] = violation, steps
            energy = mass = 0.0
            for row in range(size):
                energy, mass = energy + beta[row] * (linear[first + row] - gradient[row]), mass + abs(beta[row])
            report[ENERGY], report[MASS] = energy, mass
