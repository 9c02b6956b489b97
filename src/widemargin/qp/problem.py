"""The problem that every kernel model reduces to, and its answer.

    maximise pᵀβ - ½ βᵀKβ   subject to   lower ≤ β ≤ upper,   Σ β fixed within each group.

This is the dual in Bottou and Lin's signed form, and its *gradient* is p - Kβ. Arrays over the variables have shape
(layers, rows): each layer has one variable for each kernel row, and the variables of one row add up to its coefficient
in K. A step raises one variable and lowers another of its group, so β is optimal when no variable that can rise has
a greater gradient than one that can fall. The greatest such difference is the *violation*, which is LIBSVM's measure.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widemargin.runtime.compiler import Array, compiled, inlined
from widemargin.runtime.job import Stop
from widemargin.runtime.sums import two_sum


class State(NamedTuple):
    """Some variables, with their layers end to end: what the compiled steps work on."""

    beta: Array
    gradient: Array
    lower: Array
    upper: Array
    group: Array

    def take(self, variables: Array) -> "State":
        """A copy of these variables."""
        return State(*(part[variables] for part in self))

    def is_free(self) -> Array:
        """Which variables are strictly between their bounds."""
        return np.asarray((self.lower < self.beta) & (self.beta < self.upper))


@dataclass(frozen=True)
class Problem:
    rows: Array
    linear: Array  # p
    lower: Array
    upper: Array
    group: Array  # int8
    sums: tuple[float, ...]
    reach: float = math.inf  # if some bound is infinite: how large Σ|β| may grow before the problem counts as unbounded
    inclusive: bool = False  # take the highest gradient that can rise as the multiplier, not the mean of the free ones

    def feasible(self, guess: Array, spared: Array | None = None) -> Array:
        """A feasible point near the guess. The rows at the `spared` positions move only if the others cannot."""
        beta = guess.astype(np.float64, order="C")
        flat, lower, upper, group = (part.reshape(-1) for part in (beta, self.lower, self.upper, self.group))
        if spared is not None and spared.size:
            return self.feasible(self.pinned(beta, spared).feasible(beta))
        for own, total in enumerate(self.sums):
            make_feasible(flat, lower, upper, group, own, float(total))
        return beta

    def pinned(self, beta: Array, positions: Array) -> "Problem":
        """The same problem, with the variables of these rows held at their values in beta."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[..., positions] = upper[..., positions] = beta.clip(lower, upper)[..., positions]
        return replace(self, lower=lower, upper=upper)


@compiled
def make_feasible(beta: Array, lower: Array, upper: Array, group: Array, own: int, total: float) -> None:
    """Clip a group's variables to their bounds, and restore their total.

    The difference goes first to the free variables, then to those at a bound other than zero, and last to the rest.
    """
    lack, lost, largest = total, 0.0, 0.0
    for variable in range(beta.size):
        if group[variable] == own:
            value = beta[variable] = min(max(beta[variable], lower[variable]), upper[variable])
            lack, lost = _less(lack, lost, value)
            largest = max(largest, abs(value))
    noise = 1e-15 * largest + 1e-14 * abs(lack + lost)
    for turn in range(3):
        for variable in range(beta.size):
            value, rest = beta[variable], lack + lost
            if abs(rest) <= noise:
                return
            kind = int((value == lower[variable]) | (value == upper[variable])) + int(value == 0)
            if group[variable] == own and kind == turn:
                limit = upper[variable] if rest > 0 else lower[variable]
                beta[variable] = limit if abs(limit - value) <= abs(rest) + noise else value + rest
                lack, lost = _less(lack, lost, beta[variable] - value)
                if beta[variable] != limit:
                    return


@inlined
def _less(total: float, lost: float, value: float) -> tuple[float, float]:
    """total - value, with its rounding error added to `lost`."""
    result, error = two_sum(total, -value)
    return result, lost + error


@dataclass(frozen=True)
class Solution:
    """A point with its certificate, all from float64 kernel values."""

    beta: Array
    multipliers: Array  # for each group, the gradient that its free variables share
    energy: float  # βᵀKβ
    violation: float
    gap: float  # primal less dual objective: the most by which either can be from the optimum
    steps: int
    stop: Stop
    is_useless: bool = False  # it ended on precision, and by the primal objective a constant model is as good

    @property
    def coefficients(self) -> Array:
        return np.asarray(self.beta.sum(axis=0))
