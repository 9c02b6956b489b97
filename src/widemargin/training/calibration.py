"""Probabilities: a sigmoid on each problem's cross-validated scores (Platt), coupled (Wu, Lin and Weng)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from widemargin.qp.solver import Solver
from widemargin.runtime.compiler import Array, compiled, inlined
from widemargin.training.formulations import Fit, Task

FOLDS = 5
FOLD_TOLERANCE = 0.1  # of the margin: the scores need be no better than the sigmoid's two parameters can use
ENOUGH_ROWS, ENOUGH_OF_EACH = 2000, 250  # once so many are scored, more folds no longer change those parameters


Sigmoid = tuple[float, float]
"""The slope, always positive, and the offset that turn a problem's scores into log-odds."""

IDENTITY = (1.0, 0.0)


@dataclass(frozen=True)
class Calibration:
    seed: int | None

    def __call__(self, task: Task, fit: Fit) -> Array:
        """A fold is the solved problem with some weights at zero: it starts near its answer, and scores them free."""

        def scores(its_task: Task, solver: Solver, multipliers: Array) -> Array:
            scale, intercept = fit.formulation.read(its_task, multipliers)
            return (scale * solver.expansion() + intercept)[None]

        def without(held: Array) -> Array:
            rest = replace(task, weights=np.where(held, 0, task.weights))
            solver = fit.solver.branch(fit.formulation.problem(rest, fit.solver.gram))
            return scores(rest, solver, solver.estimate(FOLD_TOLERANCE * fit.unit))

        return np.asarray(held_out_scores(task.targets[None], task.weights, without, self.seed)[0])


def fold_numbers(size: int, seed: int | None) -> Array:
    """The fold of each of a class's rows. Its only row stays in every fold, as -1."""
    order = np.arange(size) if seed is None else np.random.default_rng(seed).permutation(size)
    return order % FOLDS if size > 1 else np.full(size, -1)


def held_out_scores(
    signs: Array,
    weights: Array,
    without: Callable[[Array], Array],
    seed: int | None,
    keys: Array | None = None,
) -> Array:
    """`trained` and `signs` are problems by rows; `without(mask)` gives the scores of a fit that left those rows out.

    Rows with equal `keys` are copies, and are held out together.
    """
    folds, labels = np.full(weights.size, -1), signs.argmax(axis=0) if len(signs) > 1 else signs[0] > 0
    classes = [np.flatnonzero((labels == label) & (weights > 0)) for label in range(max(2, len(signs)))]
    sizes = []
    for rows in classes:
        ranks = np.arange(rows.size) if keys is None else np.unique_inverse(keys[rows]).inverse_indices
        sizes.append(size := int(ranks.max(initial=-1)) + 1)
        folds[rows] = fold_numbers(size, seed)[ranks]
    scores = np.full(signs.shape, np.nan)
    for fold in range(folds.max() + 1):
        held = folds == fold
        np.copyto(scores, without(held), where=held)
        share = (fold + 1) / FOLDS
        if share * sum(sizes) >= ENOUGH_ROWS and share * min(sizes) >= ENOUGH_OF_EACH:
            break
    return scores


def fitted_sigmoid(scores: Array, targets: Array, weights: Array) -> Sigmoid:
    scored = ~np.isnan(scores) & (weights > 0)
    slope, offset = fit_sigmoid(scores[scored], targets[scored], weights[scored]) if scored.any() else IDENTITY
    return (slope, offset) if slope > 0 else IDENTITY


@inlined
def _loss_and_derivatives(
    scores: Array, wanted: Array, weights: Array, slope: float, offset: float
) -> tuple[float, ...]:
    loss = by_slope = by_offset = slope_slope = slope_offset = offset_offset = 0.0
    for row in range(scores.size):
        score, weight = scores[row], weights[row]
        odds = slope * score + offset
        small = math.exp(-abs(odds))
        miss = (1.0 if odds > 0 else small) / (1 + small) - wanted[row]
        bend = weight * small / (1 + small) ** 2
        loss += weight * (max(odds, 0.0) + math.log1p(small) - wanted[row] * odds)
        by_slope, by_offset = by_slope + weight * miss * score, by_offset + weight * miss
        slope_slope, slope_offset = slope_slope + bend * score * score, slope_offset + bend * score
        offset_offset += bend
    return loss, by_slope, by_offset, slope_slope, slope_offset, offset_offset


@compiled
def _newton(scores: Array, wanted: Array, weights: Array, offset: float) -> tuple[float, float]:
    slope = slope_step = offset_step = 0.0
    best = math.inf
    for _ in range(100):
        loss, by_slope, by_offset, a, b, c = _loss_and_derivatives(
            scores, wanted, weights, slope + slope_step, offset + offset_step
        )
        if not loss <= best:
            slope_step, offset_step = slope_step / 2, offset_step / 2
            continue
        best, slope, offset, a, c = loss, slope + slope_step, offset + offset_step, a + 1e-12, c + 1e-12
        slope_step = (b * by_offset - c * by_slope) / (a * c - b * b)
        offset_step = (b * by_slope - a * by_offset) / (a * c - b * b)
        if not abs(slope_step) + abs(offset_step) > 1e-5:
            return slope + slope_step, offset + offset_step
    return slope, offset


def fit_sigmoid(scores: Array, targets: Array, weights: Array) -> tuple[float, float]:
    """Weighted logistic regression on one feature, with Platt's targets: each class's, smoothed by one imagined row."""
    positive = targets > 0
    weights = weights / min(1.0, float(weights.sum()) / np.count_nonzero(weights))  # counts, unless they are all small
    ones, zeros = float(weights[positive].sum()), float(weights[~positive].sum())
    wanted = np.where(positive, (ones + 1) / (ones + 2), 1 / (zeros + 2))
    low, high = float(scores.min()), float(scores.max())
    middle, size = (high + low) / 2, (high - low) / 2 or 1.0
    slope, offset = _newton(
        (scores - middle) / size, wanted, weights / (ones + zeros), math.log((ones + 1) / (zeros + 1))
    )
    return slope / size, offset - slope * middle / size
