"""Losses, each defined by its dual: loss(f) = max over feasible u of (gain(u) - u·f), where f is a row's score.

A row adds cost x loss to the objective. Its dual variable is u, and its dual coefficient is β = cost x u. A loss with a
kink is smoothed by subtracting width x |u - multiplier|² / 2 inside that maximum. Setting the multipliers to u and
solving again is the augmented Lagrangian method, whose limit is the loss itself.

Scores and dual variables have shape (outputs, rows). A dual variable is free if it is at no bound.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from widemargin.linear.design import Design, Stored
from widemargin.runtime.compiler import Array, inlined, summing
from widemargin.runtime.lanes import prefetch
from widemargin.runtime.robust import is_wild, majority_centre_and_spread

NEAR = 0.05  # Coordinate descent keeps visiting a row whose score is this near to moving its dual variable.
WILD_DEVIATIONS = 20  # A target so many standard deviations from the centre is wild.

Smoothing = tuple[Array, float, Array | None]
"""The multipliers, the width, and each row's own width. The last is None if all the rows have the same."""


class Totals(NamedTuple):
    """Sums over the rows, each term times the row's cost."""

    loss: float
    usual_loss: float  # This leaves out the rows whose target or cost is wild.
    gap: float  # loss(f) - gain(u) + u·f. No term is negative, so a huge loss does not cancel the others' digits.


@dataclass(frozen=True)
class Loss(ABC):
    targets: Array
    costs: Array
    outputs: int = 1
    has_kink: bool = True
    scale: float = 1.0  # The typical spread of the scores.
    wild_targets: Array | np.bool_ = np.False_  # A mask over the rows.

    def weighted(self, factors: Array) -> Self:
        return replace(self, costs=self.costs * factors)

    @cached_property
    def usual_costs(self) -> Array:
        """The costs, with 0 for the rows that could dominate the objective: those with a wild target or cost."""
        wild = is_wild(self.costs) | self.wild_targets
        return np.where(wild, 0.0, self.costs) if wild.any() else self.costs

    @cached_property
    def typical_cost(self) -> float:
        return float(self.usual_costs.mean() or self.costs.mean())

    @abstractmethod
    def best_duals(
        self, scores: Array, change: Array, length: float, smoothing: Smoothing, out: tuple[Array, Array]
    ) -> float:
        """At scores + length x change, write the maximising u and where it is free. Returns β·change."""

    @abstractmethod
    def totals(self, scores: Array, duals: Array) -> Totals: ...

    @abstractmethod
    def coordinate_pass(self, design: Design, rows: Array, constant: float, w: Array, duals: Array) -> Array:
        """On sparse rows, make each one's u optimal in turn. Returns the rows that are worth another visit.

        w is columns by outputs, and `constant` is the square of the intercept's feature.
        """

    @abstractmethod
    def balanced(self, duals: Array) -> Array:
        """Feasible dual variables near these whose β sum to zero, as a free intercept demands."""

    def curvature(self, width: float) -> float:
        """The second derivative of the smoothed loss, on a row whose dual variable is free."""
        return 1 / width

    def coupling(self, free: Array, first: int, second: int) -> Array:
        """For each of these rows, the (first, second) entry of the matrix that `project` applies."""
        return np.ones(free.shape[1])

    def project(self, free: Array, change: Array) -> Array:
        """Project each row's change onto the directions in which its dual variables can move."""
        return change


@inlined
def _best_dual(shape: tuple[float, ...], target: float, residual: float, curvature: float) -> tuple[float, float]:
    """The best u for a row with this residual, and what it would be without its bounds."""
    epsilon, _, cap, one_sided = shape
    unbounded = (residual - min(max(residual, -epsilon), epsilon)) * curvature
    lower, upper = 0.0 if one_sided * target > 0 else -cap, 0.0 if one_sided * target < 0 else cap
    return min(max(unbounded, lower), upper), unbounded


@summing
def _best_duals(
    data: tuple[Array, ...],
    shape: tuple[float, ...],
    length: float,
    width: float,
    widths: Array | None,
    duals: Array,
    free: Array,
) -> float:
    targets, costs, scores, change, multipliers = data
    total, curvature = 0.0, 1 / (shape[1] + width)
    for row in range(targets.size):
        if widths is not None:
            width, curvature = widths[row], 1 / (shape[1] + widths[row])
        residual = targets[row] - scores[row] - length * change[row] + width * multipliers[row]
        duals[row], unbounded = _best_dual(shape, targets[row], residual, curvature)
        free[row] = (duals[row] == unbounded) & (abs(residual) >= shape[0]) & (costs[row] > 0)
        total += costs[row] * duals[row] * change[row]
    return total


@summing
def _coordinate_pass(
    X: Stored, data: tuple[Array, ...], shape: tuple[float, ...], rows: Array, constant: float, w: Array, duals: Array
) -> Array:
    values, columns, starts, _ = X
    targets, costs, norms = data
    active, count = np.empty(rows.size, np.int64), 0
    for place in range(rows.size):
        row, soon, later = rows[place], rows[min(place + 2, rows.size - 1)], rows[min(place + 6, rows.size - 1)]
        prefetch(starts, later)  # The order is random, so the processor cannot guess it.
        for entry in range(starts[soon], min(starts[soon + 1], starts[soon] + 128), 8):
            prefetch(values, entry)
            prefetch(columns, entry)
        first, last = np.uint64(starts[row]), np.uint64(starts[row + 1])
        score = w[-1] if constant else 0.0
        for entry in range(first, last):
            score += values[entry] * w[np.uint64(columns[entry])]
        diagonal = costs[row] * (norms[row] + constant) + 1e-100  # The score's change for each unit of u.
        residual = targets[row] - score + diagonal * duals[row]
        dual, unbounded = _best_dual(shape, targets[row], residual, 1 / (shape[1] + diagonal))
        if dual != duals[row] or abs(dual - unbounded) * diagonal + max(0.0, shape[0] - abs(residual)) < NEAR:
            active[count] = row
            count += 1
        if dual != duals[row]:
            step, duals[row] = costs[row] * (dual - duals[row]), dual
            for entry in range(first, last):
                w[np.uint64(columns[entry])] += step * values[entry]
            w[-1] += step * constant
    return active[:count]


@summing
def _totals(data: tuple[Array, ...], shape: tuple[float, ...], duals: Array) -> tuple[float, float, float]:
    targets, costs, usual_costs, scores = data
    epsilon, softness, _, one_sided = shape
    total = usual = gap = 0.0
    for row in range(targets.size):
        residual = targets[row] - scores[row]
        side = targets[row] if one_sided else 1.0 if residual > 0 else -1.0
        excess, dual = side * residual - epsilon, side * duals[row]
        outside = max(0.0, excess)
        loss = outside * outside if softness else outside
        total, usual = total + costs[row] * loss, usual + usual_costs[row] * loss
        mismatch = (outside - dual / 2) ** 2 if softness else outside * (1 - dual)
        gap += costs[row] * (mismatch + dual * max(0.0, -excess) + 2 * epsilon * max(0.0, -dual))
    return total, usual, gap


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

    def best_duals(
        self, scores: Array, change: Array, length: float, smoothing: Smoothing, out: tuple[Array, Array]
    ) -> float:
        data = (self.targets, self.costs, scores[0], change[0], smoothing[0][0])
        return _best_duals(data, self.shape, length, *smoothing[1:], out[0][0], out[1][0])

    def totals(self, scores: Array, duals: Array) -> Totals:
        return Totals(*_totals((self.targets, self.costs, self.usual_costs, scores[0]), self.shape, duals[0]))

    def curvature(self, width: float) -> float:
        return 1 / (self.shape[1] + width)

    def coordinate_pass(self, design: Design, rows: Array, constant: float, w: Array, duals: Array) -> Array:
        data = (self.targets, self.costs, design.norms)
        return _coordinate_pass(design.parts, data, self.shape, rows, constant, w.reshape(-1), duals[0])

    def balanced(self, duals: Array) -> Array:
        # Shrink the side that is in excess. That widens the gap by a share of each row's loss, so spare wild targets.
        excess = float(self.costs @ duals[0])
        side = np.maximum(duals[0], 0) if excess > 0 else np.minimum(duals[0], 0)
        if self.wild_targets.any() and abs(self.costs @ (spared := side * ~self.wild_targets)) > abs(excess):
            side = spared
        return np.asarray(duals - side * min(1.0, excess / (self.costs @ side or 1)))


def regression_loss(
    targets: Array, costs: Array, epsilon: float, squared: bool = False, free_intercept: bool = True
) -> tuple[MarginLoss, float]:
    """The ε-insensitive loss, and the offset that was taken off the targets, which belongs to the model's intercept."""
    centre, spread = majority_centre_and_spread(targets, costs)
    offset, wild = centre if free_intercept else 0.0, np.abs(targets - centre) > WILD_DEVIATIONS * spread
    return MarginLoss(targets - offset, costs, 1, not squared, spread, wild, one_sided=False, epsilon=epsilon), offset
