"""Intervals and tests for scores from cross-validation, whose folds are not independent.

Any two training sets share most of their rows, so the usual variance of a mean, s²/n, is far too small. Nadeau and
Bengio's correction makes it s² (1/n + held-out rows / training rows), which no number of repeats brings to zero.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.stats import t as student

from widemargin.runtime.compiler import Array

LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """A mean over folds, the half-width of its 95% interval, and the p-value against a true mean of zero."""

    mean: float
    uncertainty: float
    p_value: float

    @classmethod
    def of(cls, scores: Array, folds: int, rows: int) -> "Estimate":
        # Scores move in steps of about one row, so folds that happen to agree do not show that there is no noise.
        deviation = max(float(np.std(scores, ddof=1)), 0.5 * folds / rows)
        error, mean = deviation * np.sqrt(1 / scores.size + 1 / (folds - 1)), float(scores.mean())
        law = student(scores.size - 1)
        return cls(mean, float(law.isf(LEVEL / 2) * error), float(2 * law.sf(abs(mean) / error)))

    def __str__(self) -> str:
        return f"{self.mean:.3f} ± {self.uncertainty:.3f}"


def paired_p_values(scores: Mapping[str, Array], folds: int, rows: int) -> dict[frozenset[str], float]:
    """For each pair of models, the p-value of their fold-by-fold difference, with Holm's adjustment.

    Every pair counts, not only those with the leader, because the leader was picked by these same scores.
    """
    pairs = list(combinations(scores, 2))
    raw = np.array([Estimate.of(scores[one] - scores[other], folds, rows).p_value for one, other in pairs])
    order = np.argsort(raw)
    adjusted = np.maximum.accumulate(raw[order] * np.arange(raw.size, 0, -1)).clip(max=1)
    return {frozenset(pairs[index]): float(value) for index, value in zip(order, adjusted, strict=True)}
