"""Scaling the features of a sparse matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn.preprocessing import StandardScaler
from sklearn.utils import assert_all_finite
from sklearn.utils.sparsefuncs import min_max_axis

from widemargin.kernels.sparse import canonical
from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require
from widemargin.runtime.robust import WILD_FACTOR
from widemargin.tables.clipping import clip_bounds


@dataclass(frozen=True)
class SparseScaler:
    """Divides each feature by its spread. It shifts nothing, which keeps zeros and changes no distance."""

    scale: str
    spreads: Array
    bounds: Array | None = None  # Shape (2, features): the least and greatest values, if training had wild ones.

    @classmethod
    def learn(cls, X: csr_matrix, scale: str, clip: bool) -> Self:
        """The scaler for these rows. With `clip`, wild values are clipped first."""
        require(64 * X.shape[1], f"Scaling {X.shape[1]:,} features")
        assert_all_finite(X, input_name="X")
        if (bounds := _bounds(X) if clip and scale != "none" else None) is not None:
            X = cls(scale, np.ones(X.shape[1]), bounds).transform(X)
        if scale == "standard":
            return cls(scale, StandardScaler(with_mean=False).fit(X).scale_, bounds)
        low, high = min_max_axis(X, 0)
        return cls(scale, np.where(high > low, high - low, 1.0) if scale == "minmax" else np.ones(X.shape[1]), bounds)

    def transform(self, X: csr_matrix) -> csr_matrix:
        """The scaled rows. Features past those of training stay as they are."""
        X = csr_matrix(canonical(X) if issparse(X) else X, dtype=np.float64, copy=True)
        if self.bounds is not None:
            X = _clipped(X, *self.bounds)
        known = X.indices < len(self.spreads)
        X.data[known] /= self.spreads[X.indices[known]]
        return X


def _bounds(X: csr_matrix) -> Array | None:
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


def _clipped(X: csr_matrix, low: Array, high: Array) -> csr_matrix:
    X.resize(X.shape[0], max(X.shape[1], low.size))
    # In a feature such as a year, it may be the zeros that are wild, and they are not stored.
    features = np.flatnonzero((low > 0) | (high < 0))
    rows, places = np.nonzero(X[:, features].toarray() == 0)
    X = X + csr_matrix((np.clip(0, low[features], high[features])[places], (rows, features[places])), X.shape)
    known = X.indices < low.size
    X.data[known] = np.clip(X.data[known], low[X.indices[known]], high[X.indices[known]])
    return X
