"""Held-out scores for calibration: each row's score from a fit that left it out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.training.formulations import Fit, Task

FOLDS = 5
# A sigmoid gains nothing from folds that are solved closer than this share of the margin, or of a smaller score range.
FOLD_TOLERANCE = 0.1


ScoreRows = Callable[[Task, Fit], Array]
"""Gives a score for each of a solved task's rows, while its solver is still at hand."""


@dataclass(frozen=True)
class Calibration:
    seed: int | None

    def __call__(self, task: Task, fit: Fit) -> Array:
        """A fold is the solved problem with some weights at zero. Its gradient holds the held-out rows' scores too."""
        spread = fit.formulation.read(task, fit.solution.multipliers)[0] * float(np.ptp(fit.solver.expansion())) / 2
        tolerance = FOLD_TOLERANCE * fit.unit * min(1.0, max(spread, 0.01))  # The model itself is no more exact.

        def without(held: Array) -> Array:
            rest = replace(task, weights=np.where(held, 0, task.weights))
            solver = fit.solver.branch(fit.formulation.problem(rest, fit.solver.gram))
            scale, intercept = fit.formulation.read(rest, solver.estimate(tolerance))
            return (scale * solver.expansion() + intercept)[None]

        return np.asarray(held_out_scores(task.targets[None], task.weights, without, self.seed)[0])


def fold_numbers(size: int, seed: int | None) -> Array:
    """The fold of each of a class's rows. A class's only row is never held out, and gets -1."""
    order = np.arange(size) if seed is None else np.random.default_rng(seed).permutation(size)
    return order % FOLDS if size > 1 else np.full(size, -1)


def held_out_scores(
    signs: Array, weights: Array, without: Callable[[Array], Array], seed: int | None, keys: Array | None = None
) -> Array:
    """Problems by rows, like `signs`, with NaN for a row that was not held out.

    `without(mask)` gives the scores of a fit that left those rows out. Rows with equal `keys` are copies, and are held
    out together.
    """
    folds, labels = np.full(weights.size, -1), signs.argmax(axis=0) if len(signs) > 1 else signs[0] > 0
    sizes = []
    for label in range(max(2, len(signs))):
        rows = np.flatnonzero((labels == label) & (weights > 0))
        ranks = np.arange(rows.size) if keys is None else np.unique_inverse(keys[rows]).inverse_indices
        sizes.append(size := int(ranks.max(initial=-1)) + 1)
        folds[rows] = fold_numbers(size, seed)[ranks]
    scores = np.full(signs.shape, np.nan)
    for fold in range(folds.max() + 1):
        held, share = folds == fold, (fold + 1) / FOLDS
        np.copyto(scores, without(held), where=held)
        if share * sum(sizes) >= thresholds.CALIBRATION_ROWS and share * min(sizes) >= thresholds.CALIBRATION_CLASS:
            break
    return scores
