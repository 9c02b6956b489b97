"""Shrinking: rows that have settled are frozen, and their gradient catches up at the end."""

import numpy as np

from widemargin.kernels.gram import Strip
from widemargin.qp.iterate import Iterate
from widemargin.qp.problem import State
from widemargin.qp.working_set import extremes
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array, compiled


@compiled
def _unsettled(state: State, highest: Array, lowest: Array, rows: int) -> Array:
    """Rows with a variable that is free, or whose gradient is near enough to its group's middle to matter soon."""
    beta, gradient, lower, upper, group = state
    needed = np.zeros(rows, np.bool_)
    for first in range(0, beta.size, rows):
        for row in range(rows):
            variable = np.uint64(first + row)
            high, low = highest[np.uint8(group[variable])], lowest[np.uint8(group[variable])]
            rises = (beta[variable] < upper[variable]) & (gradient[variable] >= min(low, high))
            falls = (beta[variable] > lower[variable]) & (gradient[variable] <= max(low, high))
            needed[row] |= rises | falls
    return needed


class ActiveSet:
    """A compact copy of the variables on the rows that are not frozen. The point is up to date again after `thaw`."""

    def __init__(self, point: Iterate) -> None:
        self._point = point
        self._frozen: list[tuple[Array, Array, Array]] = []  # positions frozen; those left, and their coefficients then
        self._hold(np.arange(point.problem.rows.size))

    def _hold(self, positions: Array) -> None:
        point, problem = self._point, self._point.problem
        whole = (point.beta, point.gradient, problem.lower, problem.upper, problem.group)
        parts = whole if positions.size == problem.rows.size else [part.take(positions, axis=1) for part in whole]
        self.beta: Array = parts[0]
        self.gradient: Array = parts[1]
        self.state = State(*(part.reshape(-1) for part in parts))
        self.positions, self.rows = positions, problem.rows[positions]
        self._strip: Strip | None = None

    def _write_back(self) -> None:
        self._point.beta[:, self.positions], self._point.gradient[:, self.positions] = self.beta, self.gradient

    def extremes(self) -> tuple[Array, Array, float]:
        """The `extremes` of the active variables, with the noise in wild rows discounted."""
        if self._point.wild:
            self._write_back()
            self._point.discount_noise(self.positions)
            self.gradient[:] = self._point.gradient[:, self.positions]
        return extremes(self.state, self._point.groups)

    def update(self, rows: Array, change: Array) -> None:
        """Update the gradient for a change in the coefficients of these rows."""
        if (moved := change.nonzero()[0]).size:
            self._strip = self._strip or self._point.gram.strip(self.rows, self._point.dtype)
            self.gradient -= self._strip(rows[moved], change[moved])

    def shrink(self, highest: Array, lowest: Array, members: Array) -> Array:
        """Freeze the rows that have settled, if they are many. Returns the `members` that are left, renumbered."""
        needed = _unsettled(self.state, highest, lowest, self.rows.size)
        if np.count_nonzero(needed) > thresholds.SHRINKING_SHARE * needed.size:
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
        point, rows, coefficients = self._point, self._point.problem.rows, self._point.beta.sum(axis=0)
        for frozen, kept, before in self._frozen:
            change = coefficients[kept] - before
            point.gradient[:, frozen] -= point.gram.product(rows[kept], change, rows[frozen], point.dtype)
        self._frozen.clear()
        self._hold(np.arange(rows.size))
        return True
