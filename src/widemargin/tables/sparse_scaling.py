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
from widemargin.tables.clipping import sparse_bounds, sparse_clipped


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
        if (bounds := sparse_bounds(X) if clip else None) is not None:
            X = cls(scale, np.ones(X.shape[1]), bounds).transform(X)
        if scale == "standard":
            return cls(scale, StandardScaler(with_mean=False).fit(X).scale_, bounds)
        low, high = min_max_axis(X, 0)
        return cls(scale, np.where(high > low, high - low, 1.0) if scale == "minmax" else np.ones(X.shape[1]), bounds)

    def transform(self, X: csr_matrix) -> csr_matrix:
        """The scaled rows. Features past those of training stay as they are."""
        X = csr_matrix(canonical(X) if issparse(X) else X, dtype=np.float64, copy=True)
        if self.bounds is not None:
            X = sparse_clipped(X, *self.bounds)
        known = X.indices < len(self.spreads)
        X.data[known] /= self.spreads[X.indices[known]]
        return X
