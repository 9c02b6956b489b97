"""The proof of a solution, from float64 kernel values, without computing those that cannot matter."""

from typing import Any

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.qp.problem import Problem
from widemargin.qp.working_set import extremes
from widemargin.runtime.compiler import Array, compiled


@compiled
def _doubtful(state: tuple[Array, ...], highest: Array, lowest: Array, errors: Array) -> Array:
    """Rows with a slope that, within its error, may be an extreme or lie on the wrong side of its multiplier."""
    beta, slopes, lower, upper, group = state
    doubtful = np.zeros(errors.size, np.bool_)
    for variable in range(beta.size):
        row, high, low = variable % errors.size, highest[group[variable]], lowest[group[variable]]
        rises = (beta[variable] < upper[variable]) & (not slopes[variable] + errors[row] < min(low, high))
        falls = (beta[variable] > lower[variable]) & (not slopes[variable] - errors[row] > max(low, high))
        doubtful[row] |= (rises | falls) & (errors[row] != 0)
    return doubtful


@compiled
def multipliers_and_gap(
    state: tuple[Array, ...], highest: Array, lowest: Array, inclusive: bool
) -> tuple[Array, float]:
    """The multipliers, and the duality gap at them.

    A multiplier is the mean slope of the group's free variables, or with none the middle of the feasible interval.
    The gap is Σ (slope's distance from the multiplier) x (room to move that way). Where there is no bound, the
    room ends at the largest |β|: an optimum is also that of the problem with this bound.
    """
    beta, slopes, lower, upper, group = state
    multipliers, reach, gap = np.empty(highest.size), 0.0, 0.0
    for own in range(highest.size):
        high, low = highest[own], lowest[own]
        middle = high if np.isinf(low) else low if np.isinf(high) else (high + low) / 2
        total, count = 0.0, 0
        for variable in range(beta.size):
            reach = max(reach, abs(beta[variable]))
            if group[variable] == own and lower[variable] < beta[variable] < upper[variable]:
                total, count = total + (slopes[variable] - middle), count + 1
        multipliers[own] = high if inclusive and np.isfinite(high) else middle + total / max(count, 1)
    for variable in range(beta.size):
        pull = slopes[variable] - multipliers[group[variable]]
        bound = upper[variable] if pull > 0 else lower[variable]
        gap += pull * ((np.copysign(reach, bound) if np.isinf(bound) else bound) - beta[variable])
    return multipliers, gap


class Auditor:
    """Knows, for each row, when its slopes were last exact, and makes exact again those that matter.

    Entries are the same whenever they are computed, and sums are float64. So the error in a slope depends only on
    the net change of the coefficients since it was exact, and so does the work to correct it.
    """

    def __init__(self, problem: Problem, gram: Gram) -> None:
        self._problem, self._gram = problem, gram
        self.forget()

    def forget(self) -> None:
        count = self._problem.rows.size
        self._exact = np.zeros(count)  # K @ coefficients, as each row's epoch had them
        self._epochs = [(np.arange(count), np.zeros(count))]  # positions, and the coefficients then

    def scaled(self, problem: Problem, factor: float) -> "Auditor":
        """The auditor for another problem on the same rows, whose coefficients start as a multiple of these."""
        auditor = Auditor(problem, self._gram)
        auditor._exact = factor * self._exact
        auditor._epochs = [(positions, factor * before) for positions, before in self._epochs]
        return auditor

    def audit(self, state: tuple[Array, ...], dtype: Any) -> None:
        """Correct the slopes in `state` until those that decide the certificate are float64 values."""
        problem, gram, rows = self._problem, self._gram, self._problem.rows
        beta, slopes = (part.reshape(problem.linear.shape) for part in state[:2])
        coefficients = beta.sum(axis=0)
        errors, changes = np.empty(rows.size), []
        for positions, before in self._epochs:
            moved = (coefficients != before).nonzero()[0]
            changes.append((rows[moved], coefficients[moved] - before[moved]))
            errors[positions] = gram.rounding(*changes[-1], rows[positions], dtype) if moved.size else 0
        corrected = np.zeros(rows.size, np.bool_)
        while (doubtful := _doubtful(state, *extremes(state, len(problem.sums))[:2], errors)).any():
            for (positions, _), change in zip(self._epochs, changes, strict=True):
                due = positions[doubtful[positions]]
                self._exact[due] += gram.product(*change, rows[due])
            due = doubtful.nonzero()[0]
            slopes[:, due] = -problem.linear[:, due] - self._exact[due]
            errors[due], corrected[due] = 0, True
        epochs = [(positions[~corrected[positions]], before) for positions, before in self._epochs]
        self._epochs = [epoch for epoch in (*epochs, (corrected.nonzero()[0], coefficients)) if epoch[0].size]
