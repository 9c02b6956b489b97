"""Blocks of neighbours, for a kernel under which only rows near each other interact.

The worst violators then lie far apart, and a block of them is solved as if each were alone. A block from one place
settles the variables that pull on each other. But a change of a multiplier touches every place, and only ordinary
blocks spread it. So each round is of the kind whose last one gained more; as gains shrink, the other gets its turn.
"""

import math

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.qp.shrinking import ActiveSet
from widemargin.qp.working_set import WORST, select
from widemargin.runtime.compiler import Array, compiled

FAVOUR = 3  # a round of neighbours also spares later rounds more than its own gain shows
SWEEPS = 4  # ordinary blocks go over the support vectors so often first: where rows barely interact, that is enough


@compiled
def _worst_run(state: tuple[Array, ...], highest: Array, lowest: Array, order: Array, size: int) -> Array:
    """Of the free and violating variables in this order, the run with the greatest sum of violations⁴."""
    beta, slopes, lower, upper, group = state
    middles, weights, unit = np.empty(highest.size), np.empty(beta.size, np.float32), 1e-300
    for own in range(highest.size):
        total, count = 0.0, 0
        for variable in range(beta.size):
            free = (group[variable] == own) & (lower[variable] < beta[variable]) & (beta[variable] < upper[variable])
            total, count = total + (slopes[variable] if free else 0.0), count + free
        middles[own] = total / count if count else (highest[own] + lowest[own]) / 2
        unit = max(unit, highest[own] - lowest[own])
    for variable in range(beta.size):
        pull = (slopes[variable] - middles[np.uint8(group[variable])]) / unit
        can_follow = (pull > 0) & (beta[variable] < upper[variable]) | (pull <= 0) & (beta[variable] > lower[variable])
        weights[variable] = pull**4 if can_follow else -1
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
        self._visits = 0.0  # of ordinary blocks' members; infinite once they have made their sweeps
        self._rows = self._order = np.empty(0, np.int64)

    def propose(self, active: ActiveSet, highest: Array, lowest: Array, size: int) -> Array | None:
        """A block of neighbours, if it is their turn. An eighth of it is the worst violators, wherever they are."""
        if self._visits <= SWEEPS * np.count_nonzero(active.beta):
            self._visits += size
            return None
        self._visits = math.inf
        if self.ordinary_gain >= FAVOUR * self.gain or (ranks := self._gram.ranks()) is None:
            return None
        if self._rows is not active.rows:
            self._rows, self._order = active.rows, np.argsort(np.tile(ranks[active.rows], len(active.beta)))
        near = _worst_run(active.state, highest, lowest, self._order, size - size // 8)
        both = np.sort(np.concatenate((near, select(active.state, highest, lowest, near[:0], size // 8, WORST))))
        return both[np.diff(both, prepend=-1) > 0]
