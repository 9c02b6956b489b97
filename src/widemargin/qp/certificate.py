"""The certificate of a solution: its violation and duality gap, from float64 kernel values where they can matter."""

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.kernels.packing import FloatType
from widemargin.qp.problem import Problem, State
from widemargin.qp.working_set import extremes
from widemargin.runtime.compiler import Array, compiled

MOST_EPOCHS = 3  # Each keeps a copy of the coefficients, so this bounds the memory of a long path.


@compiled
def doubtful_rows(state: State, highest: Array, lowest: Array, errors: Array) -> Array:
    """Rows with a gradient that, within its error, may be an extreme or lie on the wrong side of its multiplier."""
    beta, gradient, lower, upper, group = state
    doubtful = np.zeros(errors.size, np.bool_)
    for variable in range(beta.size):
        row, high, low = variable % errors.size, highest[group[variable]], lowest[group[variable]]
        rises = (beta[variable] < upper[variable]) & (not gradient[variable] + errors[row] < min(low, high))
        falls = (beta[variable] > lower[variable]) & (not gradient[variable] - errors[row] > max(low, high))
        doubtful[row] |= (rises | falls) & (errors[row] != 0)
    return doubtful


@compiled
def multipliers_and_gap(state: State, highest: Array, lowest: Array, inclusive: bool) -> tuple[Array, float]:
    """The multipliers, and the duality gap at them.

    A multiplier is the mean gradient of the group's free variables, or with none the middle of the feasible interval.
    The gap is Σ (gradient's distance from the multiplier) x (room to move that way). Where there is no bound, the
    room ends at the largest |β|: an optimum is also that of the problem with this bound.
    """
    beta, gradient, lower, upper, group = state
    multipliers, reach, gap = np.empty(highest.size), 0.0, 0.0
    for own in range(highest.size):
        high, low = highest[own], lowest[own]
        middle = high if np.isinf(low) else low if np.isinf(high) else (high + low) / 2
        total, count = 0.0, 0
        for variable in range(beta.size):
            reach = max(reach, abs(beta[variable]))
            if group[variable] == own and lower[variable] < beta[variable] < upper[variable]:
                total, count = total + (gradient[variable] - middle), count + 1
        multipliers[own] = high if inclusive and np.isfinite(high) else middle + total / max(count, 1)
    for variable in range(beta.size):
        deviation = gradient[variable] - multipliers[group[variable]]
        bound = upper[variable] if deviation > 0 else lower[variable]
        gap += deviation * ((np.copysign(reach, bound) if np.isinf(bound) else bound) - beta[variable])
    return multipliers, gap


def primal_objectives(state: State, problem: Problem, multipliers: Array, errors: Array) -> tuple[float, float]:
    """The primal objective of the model at this point, at its worst within the errors, and that of the best constant.

    Both are without the term ½ βᵀKβ. A row whose error is NaN is left out of both.
    """
    counted = np.tile(~np.isnan(errors), len(problem.linear))
    (beta, gradient, lower, upper, group), linear = state.take(counted), problem.linear.reshape(-1)[counted]
    reach, errors = np.abs(beta).max(), np.tile(errors, len(problem.linear))[counted]
    lower, upper = np.where(np.isinf(lower), -reach, lower), np.where(np.isinf(upper), reach, upper)

    def objective(gradient: Array, multipliers: Array, errors: Array | float) -> float:
        deviations = gradient - multipliers[group]
        losses = np.maximum(upper * (deviations + errors), lower * (deviations - errors))
        return float(losses.sum() + multipliers @ problem.sums)

    # A constant model has w = 0, so its gradient is p. Its best multiplier for a group is a weighted quantile of p.
    quantiles = np.zeros(len(problem.sums))
    for own in np.unique(group):
        order = np.flatnonzero(group == own)[np.argsort(-linear[group == own])]
        place = np.cumsum((upper - lower)[order]).searchsorted(problem.sums[own] - lower[order].sum())
        quantiles[own] = linear[order[min(place, order.size - 1)]]
    return objective(gradient, multipliers, errors), objective(linear, quantiles, 0)


class Certifier:
    """Knows, for each row, when its gradient was last exact, and recomputes it in float64 if it can matter.

    Entries are the same whenever they are computed, and sums are float64. So the error in a row's gradient depends
    only on the net change of the coefficients since it was exact, and so does the work to correct it.
    """

    def __init__(self, problem: Problem, gram: Gram) -> None:
        self._problem, self._gram, count = problem, gram, problem.rows.size
        self._exact = np.zeros(count)  # K @ coefficients, for the coefficients of each row's epoch
        self._epochs = [(np.arange(count), np.zeros(count))]  # rows last rechecked together, and the coefficients then

    def scaled(self, problem: Problem, factor: float) -> "Certifier":
        """The certifier for another problem on the same rows, whose coefficients start as a multiple of these."""
        certifier = Certifier(problem, self._gram)
        certifier._exact = factor * self._exact
        certifier._epochs = [(positions, factor * before) for positions, before in self._epochs]
        return certifier

    def recheck(self, state: State, dtype: FloatType) -> None:
        """Correct the gradient in `state` until every entry that can decide the certificate is a float64 value."""
        problem, gram, rows = self._problem, self._gram, self._problem.rows
        beta, gradient = (part.reshape(problem.linear.shape) for part in (state.beta, state.gradient))
        coefficients = beta.sum(axis=0)
        errors, changes = np.empty(rows.size), []
        for positions, before in self._epochs:
            moved = (coefficients != before).nonzero()[0]
            changes.append((rows[moved], coefficients[moved] - before[moved]))
            errors[positions] = gram.rounding(*changes[-1], rows[positions], dtype) if moved.size else 0
        if len(beta) > 1 and (shared := np.flatnonzero(beta.all(axis=0))).size:
            # The sum of a row's layers can round a step away, although the gradient has followed that step.
            errors += gram.rounding(rows[shared], np.abs(beta[:, shared]).sum(axis=0), rows, np.float64)
        corrected = np.zeros(rows.size, np.bool_)
        while (doubtful := doubtful_rows(state, *extremes(state, len(problem.sums))[:2], errors)).any():
            for (positions, _), change in zip(self._epochs, changes, strict=True):
                due = positions[doubtful[positions]]
                self._exact[due] += gram.product(*change, rows[due])
            due = doubtful.nonzero()[0]
            gradient[:, due] = problem.linear[:, due] - self._exact[due]
            errors[due], corrected[due] = 0, True
        epochs = [(positions[~corrected[positions]], before) for positions, before in self._epochs]
        if len(epochs) > MOST_EPOCHS:  # The oldest rows go back to the start, where the gradient is exact at β = 0.
            oldest = np.concatenate([positions for positions, _ in epochs[:2]])
            self._exact[oldest], epochs[:2] = 0, [(oldest, np.zeros(rows.size))]
        self._epochs = [epoch for epoch in (*epochs, (corrected.nonzero()[0], coefficients)) if epoch[0].size]
