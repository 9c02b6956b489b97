"""Losses, each defined by its dual: cost x loss(f) = cost x max over feasible u of (gain(u) - u·f).

The row's dual coefficient is β = cost x u. A loss with a kink is made smooth by charging
width x |u - anchor|² / 2 inside that maximum; moving the anchor to u and solving again is the augmented
Lagrangian method, whose limit is the loss itself. Scores and u have shape (outputs, rows).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from widemargin.linear.design import Design, Stored
from widemargin.runtime.compiler import Array, inlined, summing
from widemargin.runtime.lanes import prefetch
from widemargin.runtime.robust import centre_and_spread

NEAR = 0.05  # of the margin: a row so near to moving stays in play


@dataclass(frozen=True)
class Loss:
    targets: Array
    costs: Array
    outputs: int = 1
    has_kink: bool = True
    scale: float = 1.0  # of the scores

    def weighted(self, factors: Array) -> Self:
        return replace(self, costs=self.costs * factors)

    def respond(
        self, scores: Array, change: Array, length: float, smoothing: tuple[Array, float], out: tuple[Array, Array]
    ) -> float:
        """At scores + length x change, write the best u and where it is off its bounds. Returns β·change."""
        raise NotImplementedError

    def values(self, scores: Array, duals: Array) -> tuple[float, float]:
        """Σ cost x loss, and Σ cost x gain(u)."""
        raise NotImplementedError

    def stiffness(self, width: float) -> float:
        """A row's curvature, where it has any, for a cost of 1."""
        return 1 / width

    def coupling(self, free: Array, first: int, second: int) -> Array:
        """For these rows, the (first, second) entry of the projection onto the ways that u can move."""
        return np.ones(free.shape[1])

    def project(self, free: Array, change: Array) -> Array:
        return change

    def coordinate_pass(self, design: Design, rows: Array, constant: float, w: Array, duals: Array) -> Array:
        """On sparse rows, make each one's u optimal in turn. Returns the rows that are still in play.

        w is columns by outputs, and `constant` is the square of the intercept's feature.
        """
        raise NotImplementedError

    def balanced(self, duals: Array) -> Array:
        """A feasible u near this one whose β sum to zero, as a free intercept demands of the dual."""
        raise NotImplementedError


@inlined
def _best_dual(shape: tuple[float, ...], target: float, miss: float, stiffness: float) -> tuple[float, float]:
    """The best u for a row that misses its target by so much; and what it would be without its bounds."""
    epsilon, _, cap, one_sided = shape
    wanted = (miss - min(max(miss, -epsilon), epsilon)) * stiffness
    lower, upper = 0.0 if one_sided * target > 0 else -cap, 0.0 if one_sided * target < 0 else cap
    return min(max(wanted, lower), upper), wanted


@summing
def _respond(
    data: tuple[Array, ...], shape: tuple[float, ...], length: float, width: float, duals: Array, free: Array
) -> float:
    targets, costs, scores, change, anchor = data
    total, stiffness = 0.0, 1 / (shape[1] + width)
    for row in range(targets.size):
        miss = targets[row] - scores[row] - length * change[row] + width * anchor[row]
        duals[row], wanted = _best_dual(shape, targets[row], miss, stiffness)
        free[row] = (duals[row] == wanted) & (abs(miss) >= shape[0]) & (costs[row] > 0)
        total += costs[row] * duals[row] * change[row]
    return total


@summing
def _coordinate_pass(
    X: Stored, data: tuple[Array, ...], shape: tuple[float, ...], rows: Array, constant: float, w: Array, duals: Array
) -> Array:
    values, columns, starts, _ = X
    targets, costs, norms = data
    in_play, count = np.empty(rows.size, np.int64), 0
    for place in range(rows.size):
        row, soon, later = rows[place], rows[min(place + 2, rows.size - 1)], rows[min(place + 6, rows.size - 1)]
        prefetch(starts, later)  # the order is random, so the processor cannot guess it
        for entry in range(starts[soon], min(starts[soon + 1], starts[soon] + 128), 8):
            prefetch(values, entry)
            prefetch(columns, entry)
        first, last = np.uint64(starts[row]), np.uint64(starts[row + 1])
        score = w[-1] if constant else 0.0
        for entry in range(first, last):
            score += values[entry] * w[np.uint64(columns[entry])]
        bend = costs[row] * (norms[row] + constant) + 1e-100
        miss = targets[row] - score + bend * duals[row]
        dual, wanted = _best_dual(shape, targets[row], miss, 1 / (shape[1] + bend))
        if dual != duals[row] or abs(dual - wanted) * bend + max(0.0, shape[0] - abs(miss)) < NEAR:
            in_play[count] = row
            count += 1
        if dual != duals[row]:
            step, duals[row] = costs[row] * (dual - duals[row]), dual
            for entry in range(first, last):
                w[np.uint64(columns[entry])] += step * values[entry]
            w[-1] += step * constant
    return in_play[:count]


@summing
def _values(targets: Array, costs: Array, scores: Array, duals: Array, shape: tuple[float, ...]) -> tuple[float, float]:
    epsilon, softness, _, one_sided = shape
    loss = gain = 0.0
    for row in range(targets.size):
        miss, dual = targets[row] - scores[row], duals[row]
        excess = max(0.0, miss * targets[row] if one_sided else abs(miss) - epsilon)
        loss += costs[row] * excess * (excess if softness else 1.0)
        gain += costs[row] * (dual * targets[row] - epsilon * abs(dual) - softness * dual * dual / 2)
    return loss, gain


@dataclass(frozen=True)
class MarginLoss(Loss):
    """The hinge (targets ±1, one-sided) and the ε-insensitive loss, plain or squared.

    gain(u) = u y - ε|u|, with |u| ≤ 1; or, squared, u y - ε|u| - u²/4 with no cap. One-sided, u has the sign of y.
    """

    one_sided: bool = True
    epsilon: float = 0.0

    @property
    def shape(self) -> tuple[float, ...]:
        """ε, the factor on u²/2, the cap on |u|, and whether it is one-sided."""
        softness, cap = (0.0, 1.0) if self.has_kink else (0.5, 1e300)
        return float(self.epsilon), softness, cap, float(self.one_sided)

    def respond(
        self, scores: Array, change: Array, length: float, smoothing: tuple[Array, float], out: tuple[Array, Array]
    ) -> float:
        data = (self.targets, self.costs, scores[0], change[0], smoothing[0][0])
        return _respond(data, self.shape, length, smoothing[1], out[0][0], out[1][0])

    def values(self, scores: Array, duals: Array) -> tuple[float, float]:
        return _values(self.targets, self.costs, scores[0], duals[0], self.shape)

    def stiffness(self, width: float) -> float:
        return 1 / (self.shape[1] + width)

    def coordinate_pass(self, design: Design, rows: Array, constant: float, w: Array, duals: Array) -> Array:
        data = (self.targets, self.costs, design.sparse_norms)
        return _coordinate_pass(design.parts, data, self.shape, rows, constant, w.reshape(-1), duals[0])

    def balanced(self, duals: Array) -> Array:
        rising = float(self.costs @ np.maximum(duals[0], 0))
        falling = -float(self.costs @ np.minimum(duals[0], 0))
        least = min(rising, falling)
        return np.asarray(duals * np.where(duals > 0, least / (rising or 1), least / (falling or 1)))


def regression_loss(
    targets: Array, costs: Array, epsilon: float, squared: bool = False, free_intercept: bool = True
) -> tuple[MarginLoss, float]:
    """The ε-insensitive loss, and the offset that was taken off the targets, which belongs to the model's intercept."""
    centre, spread = centre_and_spread(targets, costs)
    offset = centre if free_intercept else 0.0
    loss = MarginLoss(targets - offset, costs, has_kink=not squared, scale=spread, one_sided=False, epsilon=epsilon)
    return loss, offset
