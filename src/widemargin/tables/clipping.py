"""Bounds that keep a few wild values, such as a missing-value code of 99999, from flattening a column.

Clipping loses what the values said, so it takes more evidence than `robust.is_outlying` alone. A heavy tail is left as
it is, since it thins out with no gap. So is a second population, since it has many distinct values.
"""

import math

import numpy as np

from widemargin.runtime.compiler import Array
from widemargin.runtime.robust import is_outlying

GAP = 5  # A wild value is this many times farther from the median than every ordinary value.
REACH = 2  # The bounds are this many times as far out as the ordinary values go, so clipped ones still stand apart.
FEW_VALUES, FEW_SHARE = 5, 0.01  # The number of distinct wild values may be the greater of these.


def clip_bounds(values: Array) -> tuple[float, float]:
    """The least and greatest value to allow. They are infinite if no value is wild."""
    if (outlying := is_outlying(values)).any():
        median = float(np.partition(values, values.size // 2)[values.size // 2])
        distances = np.abs(values - median)
        farthest = np.append(distances[~outlying].max(), np.unique(distances[outlying]))
        farthest = farthest[-1 - max(FEW_VALUES, int(FEW_SHARE * values.size)) :]
        if (gaps := np.flatnonzero(farthest[1:] / GAP > farthest[:-1])).size:
            reach = REACH * float(farthest[gaps[0]])
            return median - reach, median + reach
    return -math.inf, math.inf


def clipped(values: Array) -> Array:
    """The values, with the wild ones moved in to their bounds."""
    return np.clip(values, *clip_bounds(values))
