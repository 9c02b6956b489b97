"""Sparse rows, which have no fixed width: scaling them, and fitting them to a model of another width."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.preprocessing import StandardScaler
from sklearn.utils.sparsefuncs import min_max_axis

from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require

# The kernels that a feature changes although no support vector has it, and the norm in which it counts.
_DISTANCES = {"rbf": 2, "laplacian": 1, "chi2": 1}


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


def aligned(model: Any, X: Any) -> tuple[Any, Any]:
    """A fitted estimator and rows for it, whose scores are as if both had been padded with zeros to one width."""
    width, order = model.n_features_in_, _DISTANCES.get(getattr(model, "kernel", ""))
    X = scipy.sparse.csr_matrix(X, copy=True)
    extra = X.indices >= width
    if order and extra.any():  # they all count as one feature, which is their norm
        rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))[extra]
        norms = np.bincount(rows, np.abs(X.data[extra]) ** order, X.shape[0]) ** (1 / order)
        X.resize(X.shape[0], width)
        model, X = _one_wider(model), scipy.sparse.hstack([X, norms[:, None]], format="csr")
    else:
        X.resize(X.shape[0], width)
    return model, X if scipy.sparse.issparse(getattr(model, "support_vectors_", X)) else X.toarray()


def _one_wider(model: Any) -> Any:
    wider, vectors = copy.copy(model), model.support_vectors_  # a copy does not carry the prepared expansion
    if scipy.sparse.issparse(vectors):
        wider.support_vectors_ = vectors.copy()
        wider.support_vectors_.resize(vectors.shape[0], vectors.shape[1] + 1)
    else:
        wider.support_vectors_ = np.pad(vectors, ((0, 0), (0, 1)))
    wider.n_features_in_ += 1
    return wider
