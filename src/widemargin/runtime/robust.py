"""Scales of data that a few wild values, such as a missing-value code of 99999, cannot set.

On data without wild values these are the ordinary statistics.
"""

import math

import numpy as np

from widemargin.runtime.compiler import Array

USUAL_SHARE = 0.9  # Up to a tenth of the values may be wild.
WILD_FACTOR = 10  # For normal data, a wild value is then over 16 standard deviations out.


def upper_median(values: Array) -> float:
    """The middle value, or the greater of the middle two."""
    return float(np.partition(values, values.size // 2)[values.size // 2])


def is_wild(sizes: Array) -> Array:
    """Which of these sizes, none negative, are far beyond nine tenths of those that are not zero."""
    positive = sizes[sizes > 0]
    if not positive.size or positive.max() <= WILD_FACTOR * positive.min():
        return np.zeros(sizes.shape, np.bool_)
    rank = int(USUAL_SHARE * (positive.size - 1) + 0.5)
    return np.asarray(sizes / WILD_FACTOR > np.partition(positive, rank)[rank])


def is_far_longer(lengths: Array) -> Array:
    """Which lengths are over a thousand times the median of those that are not zero. Up to half of them may be."""
    positive = lengths[lengths > 0]
    median = np.partition(positive, (positive.size - 1) // 2)[(positive.size - 1) // 2] if positive.size else 0
    return np.asarray(lengths / 1000 > median)


def tamed(weights: Array) -> Array:
    """The weights; but if far greater ones have nine tenths of the total, those are cut to the greatest of the rest."""
    if weights.max() <= 1000 * weights.min() or not (far := is_far_longer(weights)).any():
        return weights
    return weights.clip(max=weights[~far].max()) if weights[far].sum() > USUAL_SHARE * weights.sum() else weights


def is_outlying(values: Array) -> Array:
    """Which values are wildly far from the median."""
    return is_wild(np.abs(values - upper_median(values)))


def typical_mean(sizes: Array) -> float:
    """The mean of some sizes, such as weights or squared lengths, without the wild ones."""
    return float(sizes[~is_wild(sizes)].mean())


def centre_and_spread(values: Array, weights: Array | None = None) -> tuple[float, float]:
    """The weighted mean and standard deviation, without wild values or wild weights. No spread at all counts as 1."""
    weights = np.ones(values.size) if weights is None else weights
    usual = (weights > 0) & ~is_wild(weights)
    usual[usual] = ~is_outlying(values[usual])
    values, shares = values[usual], weights[usual] / weights[usual].sum()
    if not (extent := float(np.ptp(values))):
        return float(values[0]), 1.0
    centre = float((shares * values).sum())  # A dot product would wake BLAS's threads, which then spin on our cores.
    return centre, extent * math.sqrt((shares * ((values - centre) / extent) ** 2).sum())


def majority_centre_and_spread(values: Array, weights: Array) -> tuple[float, float]:
    """As `centre_and_spread`, but up to half of the values may be wild if they are very far out."""
    values, weights = values[weights > 0], weights[weights > 0]
    near = ~is_far_longer(np.abs(values - upper_median(values)))
    return centre_and_spread(values[near], weights[near])
