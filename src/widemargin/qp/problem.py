"""The problem that every kernel model reduces to, and its answer.

    minimise ½ βᵀKβ + qᵀβ   subject to   lower ≤ β ≤ upper,   Σ β fixed within each group.

Arrays over the variables have shape (layers, rows): each layer has one variable for each kernel row, and the
variables of one row add up to its coefficient in K. The *slope* of a variable is minus the objective's derivative.
A step raises one variable and lowers another of its group, so β is optimal when no variable that can rise has
a greater slope than one that can fall. The greatest such difference is the *violation*, which is LIBSVM's measure.
"""

import math
from dataclasses import dataclass

import numpy as np

from widemargin.runtime.compiler import Array, compiled, inlined
from widemargin.runtime.job import Stop
from widemargin.runtime.sums import two_sum


@dataclass(frozen=True)
class Problem:
    rows: Array
    linear: Array
    lower: Array
    upper: Array
    group: Array  # int8
    sums: tuple[float, ...]
    reach: float = math.inf  # if some bound is infinite: how large Σ|β| may grow before the problem counts as unbounded
    inclusive: bool = False  # take the highest slope that can rise as the multiplier, not the mean of the free ones

    def feasible(self, guess: Array) -> Array:
        """A feasible point near the guess."""
        beta = guess.astype(np.float64, order="C")
        flat, lower, upper, group = (part.reshape(-1) for part in (beta, self.lower, self.upper, self.group))
        for own, total in enumerate(self.sums):
            make_feasible(flat, lower, upper, group, own, float(total))
        return beta


@compiled
def make_feasible(beta: Array, lower: Array, upper: Array, group: Array, own: int, total: float) -> None:
    """Bring a group within its bounds, and to its total. What that lacks goes to free variables, then those in use."""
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
    multipliers: Array  # for each group, the slope that its free variables share
    energy: float  # βᵀKβ
    violation: float
    gap: float  # primal less dual objective: the most by which either can be from the optimum
    steps: int
    stop: Stop

    @property
    def coefficients(self) -> Array:
        return np.asarray(self.beta.sum(axis=0))
