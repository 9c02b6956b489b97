"""The rows still in play, and the record that lets frozen rows catch up."""

from typing import Any

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.qp.problem import Problem
from widemargin.runtime.compiler import Array, compiled

WORTH_SHRINKING = 0.7  # the share of rows that must go unfrozen, at most, to repay packing them again


@compiled
def _in_play(state: tuple[Array, ...], highest: Array, lowest: Array, rows: int) -> Array:
    """Rows with a variable that is free, or whose slope is near enough to its group's middle to matter soon."""
    beta, slopes, lower, upper, group = state
    needed = np.zeros(rows, np.bool_)
    for first in range(0, beta.size, rows):
        for row in range(rows):
            variable = np.uint64(first + row)
            high, low = highest[np.uint8(group[variable])], lowest[np.uint8(group[variable])]
            rises = (beta[variable] < upper[variable]) & (slopes[variable] >= min(low, high))
            falls = (beta[variable] > lower[variable]) & (slopes[variable] <= max(low, high))
            needed[row] |= rises | falls
    return needed


class ActiveSet:
    """A compact copy of the variables on the unfrozen rows. `beta` and `slopes` are whole again after `thaw`."""

    def __init__(self, problem: Problem, gram: Gram, beta: Array, slopes: Array, dtype: Any) -> None:
        self._problem, self._gram, self._beta, self._slopes, self._dtype = problem, gram, beta, slopes, dtype
        self._frozen: list[tuple[Array, Array, Array]] = []  # positions frozen; those left, and their coefficients then
        self._hold(np.arange(problem.rows.size))

    def _hold(self, positions: Array) -> None:
        whole = (self._beta, self._slopes, self._problem.lower, self._problem.upper, self._problem.group)
        parts = whole if positions.size == self._problem.rows.size else [part.take(positions, axis=1) for part in whole]
        self.beta, self.slopes = parts[:2]
        self.state = tuple(part.reshape(-1) for part in parts)
        self.positions, self.rows = positions, self._problem.rows[positions]
        self._strip: Any = None

    def _write_back(self) -> None:
        self._beta[:, self.positions], self._slopes[:, self.positions] = self.beta, self.slopes

    def apply(self, rows: Array, change: Array) -> None:
        """Update the slopes for a change in the coefficients of these rows."""
        if (moved := change.nonzero()[0]).size:
            self._strip = self._strip or self._gram.strip(self.rows, self._dtype)
            self.slopes -= self._strip(rows[moved], change[moved])

    def shrink(self, highest: Array, lowest: Array, members: Array) -> Array:
        """Freeze the rows that are out of play, if they are many. Returns the surviving `members`, renumbered."""
        needed = _in_play(self.state, highest, lowest, self.rows.size)
        if np.count_nonzero(needed) > WORTH_SHRINKING * needed.size:
            return members
        self._write_back()
        kept = self.positions[needed]
        self._frozen.append((self.positions[~needed], kept, self.beta.sum(axis=0)[needed]))
        survives = np.tile(needed, len(self.beta))
        self._hold(kept)
        return np.asarray((np.cumsum(survives) - 1)[members[survives[members]]])

    def thaw(self) -> bool:
        """Bring the frozen rows up to date, each for what has changed since it froze. False if there were none."""
        if not self._frozen:
            return False
        self._write_back()
        rows, coefficients = self._problem.rows, self._beta.sum(axis=0)
        for frozen, kept, before in self._frozen:
            change = coefficients[kept] - before
            self._slopes[:, frozen] -= self._gram.product(rows[kept], change, rows[frozen], self._dtype)
        self._frozen.clear()
        self._hold(np.arange(rows.size))
        return True
