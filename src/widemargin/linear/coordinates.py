"""Dual coordinate descent (Hsieh and others, 2008). It is enough for wide sparse rows, which are nearly orthogonal.

A free intercept is treated as a penalised one, whose penalty is centred on its own value again at every pass.
"""

import numpy as np

from widemargin.linear.design import Design
from widemargin.linear.losses import Loss
from widemargin.linear.penalty import Penalty

PASSES = 5  # The first pass of a round visits all the rows, and the others only those that it found active.


class Coordinates:
    def __init__(self, design: Design, loss: Loss, penalty: Penalty, seed: int) -> None:
        self._design, self._loss, self._random = design, loss, np.random.default_rng(seed)
        self._is_free = penalty.has_free_intercept
        self._constant = (design.typical_norm / 50 or 1.0) if self._is_free else design.groups / penalty.factors[-1]
        self._rows = np.flatnonzero(loss.costs)
        self.w, self.duals = np.zeros((design.width, loss.outputs)), np.zeros((loss.outputs, design.count))

    def improve(self) -> None:
        design, loss, rows = self._design, self._loss, self._rows
        for index in range(PASSES):
            if self._is_free:
                self.w[-1] += self._constant * (self.duals @ loss.costs)
            order = self._random.permutation(rows)
            found = loss.coordinate_pass(design, order, self._constant, self.w, self.duals)
            rows = rows if index else found
