"""Proximal point steps for an L1 penalty and the squared hinge on wide rows (after Li, Sun and Toh, 2018).

With about as many features in use as rows, the quadratic models of `lasso_step` are nearly singular. Here each
problem is pulled towards the last solution, which makes its dual smooth, and Newton steps solve that dual for β.
A row's slack, by which it clears the margin, is treated as one more weight, which must not be negative.
"""

import numpy as np

from widemargin.linear.dense import solve_identity_plus_gram
from widemargin.linear.design import Design
from widemargin.linear.line_search import line_search
from widemargin.linear.losses import Loss
from widemargin.linear.penalty import Penalty
from widemargin.runtime.compiler import Array

STEPS = 8  # A round has so many Newton steps.
GROWTH = 1.6  # Each problem may move this much further than the last. Faster growth costs more steps than it saves.
COLUMNS_PER_ROW = 3  # A round works on the features in use, and so many more for each row.
SLACK_REACH = 0.3  # The slacks move this far, compared with the weight of a column of unit length.


class Proximal:
    def __init__(self, design: Design, loss: Loss, penalty: Penalty) -> None:
        self._design, self._factors, self._rows = design, penalty.factors, np.flatnonzero(loss.costs)
        self._signs, self._costs = loss.targets[self._rows], loss.costs[self._rows]
        squares = design.transposed_times(np.ones(self._rows.size), self._rows, squared=True)
        self._lengths = np.sqrt(np.where(squares > 0, squares, 1))
        self._reach = 2 * float(np.median(self._lengths))  # How far a problem's solution may move from the last.
        self._beta, self._slacks = np.zeros(self._rows.size), np.zeros(self._rows.size)
        self.w, self.duals = np.zeros((design.width, 1)), np.zeros((1, design.count))

    def improve(self) -> None:
        """One round, on the features in use and those nearest to it. Their columns are scaled to unit length."""
        design, rows = self._design, self._rows
        pulls = design.transposed_times(self._beta if self._beta.any() else self._costs * self._signs, rows)
        is_used = (self.w[:, 0] != 0) | (self._factors == 0)
        priority = np.where(is_used, np.inf, (np.abs(pulls) - self._factors) / self._lengths)
        room = min(priority.size, int(is_used.sum()) + COLUMNS_PER_ROW * rows.size)
        columns = np.sort(np.argpartition(priority, -room)[-room:])
        lengths = self._lengths[columns]
        block = np.divide(design.block(rows, columns).T, lengths[:, None], order="C")
        w, factors, dual_w = self.w[columns, 0] * lengths, self._factors[columns] / lengths, block @ self._beta
        for _ in range(STEPS):
            design.workers.check()
            decrement = self._step(block, w, factors, dual_w)
            moved, slacks = self._primal(w, factors, self._beta, dual_w)
            distance = ((moved - w) ** 2).sum() + ((slacks - self._slacks) ** 2).sum() / SLACK_REACH
            if decrement <= distance / self._reach:  # The error is small beside the move (Rockafellar's rule).
                w, self._slacks, self._reach = moved, slacks, self._reach * GROWTH
        self.w[columns, 0] = w / lengths
        self.duals[0, rows] = self._signs * np.maximum(0, self._signs * self._beta) / self._costs

    def _primal(self, w: Array, factors: Array, beta: Array, dual_w: Array) -> tuple[Array, Array]:
        """Where w and the slacks would move for this β, given Gᵀβ."""
        w = w + self._reach * dual_w
        w = np.sign(w) * np.maximum(0, np.abs(w) - self._reach * factors)
        return w, np.maximum(0, self._slacks - SLACK_REACH * self._reach * self._signs * beta)

    def _step(self, block: Array, w: Array, factors: Array, dual_w: Array) -> float:
        """One Newton step on β, which also updates `dual_w`. Returns the Newton decrement."""

        def row_terms(beta: Array, slacks: Array) -> Array:
            return np.asarray(beta / (2 * self._costs) - self._signs * (1 + slacks))

        moved, slacks = self._primal(w, factors, self._beta, dual_w)
        used = block[moved != 0]
        gradient = row_terms(self._beta, slacks) + moved[moved != 0] @ used
        roots = (1 / (2 * self._costs * self._reach) + SLACK_REACH * (slacks > 0)) ** -0.5
        used *= roots
        direction = -roots / self._reach * solve_identity_plus_gram(used.T, roots * gradient)
        change, start = block @ direction, float(gradient @ direction)
        if not start < 0:
            return 0.0

        def slope(length: float) -> float:
            moved, slacks = self._primal(w, factors, beta := self._beta + length * direction, dual_w + length * change)
            return float(direction @ row_terms(beta, slacks) + change @ moved)

        length = line_search(slope, start, longest=1e3)
        self._beta += length * direction
        dual_w += length * change
        return -start
