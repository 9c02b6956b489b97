"""Bounds that keep a few wild values, such as a missing-value code of 99999, from flattening a column.

Clipping loses what the values said, so it takes more evidence than `robust.is_wild` alone: wild values are few, and
lie beyond a gap that is too wide for chance. A heavy tail or a second population is left as it is.
"""

import math

import numpy as np
from scipy.sparse import csr_matrix

from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require
from widemargin.runtime.robust import WILD_FACTOR, is_wild

GAPS = (5, 100)  # The least and greatest ratio of distances from the median that a gap is required to have.
REACH = 2  # The bounds are this many times as far out as the ordinary values go, so clipped ones still stand apart.
FEW_VALUES, FEW_SHARE = 5, 0.01  # The number of distinct wild values may be the greater of these.


def clip_bounds(values: Array) -> tuple[float, float]:
    """The least and greatest value to allow. They are infinite if no value is wild."""
    median = float(np.sort(values)[values.size // 2])
    distances = np.abs(values - median)
    distances = np.sort(distances[distances > 1e-12 * abs(median)])  # Less than this is only rounding.
    for start in 1 + (distances[1:] / GAPS[0] > distances[:-1]).nonzero()[0]:
        if 2 * start > distances.size and _are_wild(distances, int(start), values.size):
            reach = REACH * float(distances[start - 1])
            return median - reach, median + reach
    return -math.inf, math.inf


def _are_wild(distances: Array, start: int, rows: int) -> bool:
    """Whether the sorted distances from `start` on are far out, few, and beyond a gap that has a chance of under 1%.

    In a tail of index ξ, the logarithm of the last gap's ratio is exponential with mean ξ. Hill's estimate gives ξ.
    """
    if start < 6:  # So few distances show no tail, as in a rare flag, so only the widest gap will do.
        return bool(distances[start] / GAPS[1] > distances[start - 1])
    if not is_wild(distances)[start] or np.unique(distances[start:]).size > max(FEW_VALUES, FEW_SHARE * rows):
        return False
    logs = np.log(distances[start - 1 - min(20, start // 5) : start + 1])
    return bool(logs[-1] - logs[-2] > min(5 * np.mean(logs[1:-1] - logs[0]), math.log(GAPS[1])))


def clipped(values: Array) -> Array:
    """The values, with the wild ones moved in to their bounds."""
    return np.clip(values, *clip_bounds(values))


def sparse_bounds(X: csr_matrix) -> Array | None:
    """The `clip_bounds` of each feature, shaped (2, features), or None if no value is wild."""
    require(64 * X.shape[1], f"Scaling {X.shape[1]:,} features")
    columns, bounds = X.tocsc(), np.repeat([[-np.inf], [np.inf]], X.shape[1], axis=1)
    counts = np.diff(columns.indptr)
    used = np.flatnonzero(counts)
    least, most = (extreme.reduceat(np.abs(columns.data), columns.indptr[used]) for extreme in (np.minimum, np.maximum))
    # The median of a mostly empty feature is 0, so its values must differ widely in size for one to be wild.
    for feature in used[(most / WILD_FACTOR > least) | (2 * counts[used] >= X.shape[0])]:
        stored = columns.data[columns.indptr[feature] : columns.indptr[feature + 1]]
        zeros = np.zeros(min(X.shape[0] - stored.size, stored.size + 1))  # More would not move the median.
        bounds[:, feature] = clip_bounds(np.append(stored, zeros))
    return bounds if np.isfinite(bounds).any() else None


def sparse_clipped(X: csr_matrix, low: Array, high: Array) -> csr_matrix:
    """A copy of the rows within those bounds, and at least as wide as they are."""
    X = csr_matrix((X.data, X.indices, X.indptr), (X.shape[0], max(X.shape[1], low.size)))
    # In a feature such as a year, it may be the zeros that are wild, and they are not stored.
    features = np.flatnonzero((low > 0) | (high < 0))
    rows, places = np.nonzero(X[:, features].toarray() == 0)
    X = X + csr_matrix((np.clip(0, low[features], high[features])[places], (rows, features[places])), X.shape)
    known = X.indices < low.size
    X.data[known] = np.clip(X.data[known], low[X.indices[known]], high[X.indices[known]])
    return X
