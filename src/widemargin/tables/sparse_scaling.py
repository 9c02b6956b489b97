"""Scaling the features of a sparse matrix."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.preprocessing import StandardScaler
from sklearn.utils.sparsefuncs import min_max_axis

from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require


@dataclass(frozen=True)
class SparseScaler:
    """Divides each feature by its spread. It shifts nothing, which keeps zeros and changes no distance."""

    scale: str
    spreads: Array

    @classmethod
    def learn(cls, X: Any, scale: str) -> Self:
        require(64 * X.shape[1], f"Scaling {X.shape[1]:,} features")
        if scale == "standard":
            return cls(scale, StandardScaler(with_mean=False).fit(X).scale_)
        low, high = min_max_axis(X, 0)
        return cls(scale, np.where(high > low, high - low, 1.0) if scale == "minmax" else np.ones(X.shape[1]))

    def transform(self, X: Any) -> Any:
        """Features past those of training stay as they are."""
        X = scipy.sparse.csr_matrix(X, dtype=np.float64, copy=True)
        known = X.indices < len(self.spreads)
        X.data[known] /= self.spreads[X.indices[known]]
        return X
