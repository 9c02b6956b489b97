"""Working sets of neighbours, for a kernel under which only rows near each other interact.

The worst violators then lie far apart, and each is solved as if it were alone. A working set from one region settles
the variables that affect each other. But a change of a multiplier affects every region, and only ordinary working sets
make it. So each round is of the kind whose last round gained more; as its gains shrink, the other kind gets a turn.
"""

import math

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.qp.problem import State
from widemargin.qp.shrinking import ActiveSet
from widemargin.qp.working_set import WORST, select
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array, compiled


@compiled
def _worst_run(state: State, highest: Array, lowest: Array, order: Array, size: int) -> Array:
    """Of the free and violating variables in this order, the run with the greatest sum of violations⁴."""
    beta, gradient, lower, upper, group = state
    middles, weights, unit = np.empty(highest.size), np.empty(beta.size, np.float32), 1e-300
    for own in range(highest.size):
        total, count = 0.0, 0
        for variable in range(beta.size):
            free = (group[variable] == own) & (lower[variable] < beta[variable]) & (beta[variable] < upper[variable])
            total, count = total + (gradient[variable] if free else 0.0), count + free
        middles[own] = total / count if count else (highest[own] + lowest[own]) / 2
        unit = max(unit, highest[own] - lowest[own])
    for variable in range(beta.size):
        deviation = (gradient[variable] - middles[np.uint8(group[variable])]) / unit
        rises, falls = beta[variable] < upper[variable], beta[variable] > lower[variable]
        can_follow = (deviation > 0) & rises | (deviation <= 0) & falls
        weights[variable] = deviation**4 if can_follow else -1
    candidates, count = np.empty(beta.size + 1, np.int64), 0
    for variable in order:
        candidates[count] = variable
        count += weights[variable] >= 0
    total, best, end = 0.0, 0.0, min(size, count)
    for place in range(count):
        total += np.float64(weights[candidates[place]]) - (weights[candidates[place - size]] if place >= size else 0.0)
        if total > best:
            best, end = total, max(end, place + 1)
    return candidates[max(0, end - size) : end]


class Neighbourhoods:
    def __init__(self, gram: Gram) -> None:
        self._gram = gram
        self.gain = self.ordinary_gain = math.inf  # of the last round of each kind
        self._visits = 0.0  # the sizes of the ordinary working sets so far; infinite once they are enough
        self._rows = self._order = np.empty(0, np.int64)

    def propose(self, active: ActiveSet, highest: Array, lowest: Array, size: int) -> Array | None:
        """A working set of neighbours, if it is their turn. An eighth of it is the worst violators anywhere."""
        if self._visits <= thresholds.NEIGHBOUR_SWEEPS * np.count_nonzero(active.beta):
            self._visits += size
            return None
        self._visits = math.inf
        if self.ordinary_gain >= thresholds.NEIGHBOUR_FAVOUR * self.gain or (ranks := self._gram.ranks()) is None:
            return None
        if self._rows is not active.rows:
            self._rows, self._order = active.rows, np.argsort(np.tile(ranks[active.rows], len(active.beta)))
        near = _worst_run(active.state, highest, lowest, self._order, size - size // 8)
        both = np.sort(np.concatenate((near, select(active.state, highest, lowest, near[:0], size // 8, WORST))))
        return both[np.diff(both, prepend=-1) > 0]
