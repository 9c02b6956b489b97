"""Bounds that keep a few wild values, such as a missing-value code of 99999, from flattening a column.

Clipping loses what the values said, so it takes more evidence than `robust.is_outlying` alone: wild values are few, and
lie beyond a gap that is too wide for chance. A heavy tail or a second population is left as it is.
"""

import math

import numpy as np

from widemargin.runtime.compiler import Array
from widemargin.runtime.robust import is_outlying

GAPS = (5, 100)  # The least and the most that is asked of a gap, as a ratio of distances from the median.
REACH = 2  # The bounds are this many times as far out as the ordinary values go, so clipped ones still stand apart.
FEW_VALUES, FEW_SHARE = 5, 0.01  # The number of distinct wild values may be the greater of these.


def clip_bounds(values: Array) -> tuple[float, float]:
    """The least and greatest value to allow. They are infinite if no value is wild."""
    if (outlying := is_outlying(values)).any():
        median = float(np.partition(values, values.size // 2)[values.size // 2])
        distances = np.abs(values - median)
        far = np.unique(distances[outlying])[-max(FEW_VALUES, int(FEW_SHARE * values.size)) :]
        distances = np.sort(distances[distances > 0])
        for start in np.searchsorted(distances, far):
            if distances[start] / _wild_gap(distances[:start]) > distances[start - 1]:
                reach = REACH * float(distances[start - 1])
                return median - reach, median + reach
    return -math.inf, math.inf


def _wild_gap(distances: Array) -> float:
    """The ratio by which the next of these sorted distances would exceed the last with a chance of under 1%.

    In a tail of index ξ, the logarithm of that ratio is exponential with mean ξ. This uses Hill's estimate of ξ.
    """
    logs = np.log(distances[-1 - min(20, max(1, distances.size // 5)) :])
    return float(np.exp(np.clip(5 * np.mean(logs[1:] - logs[0]), *np.log(GAPS))))


def clipped(values: Array) -> Array:
    """The values, with the wild ones moved in to their bounds."""
    return np.clip(values, *clip_bounds(values))
