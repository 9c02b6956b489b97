"""Sparse rows, which have no fixed width: fitting them to a model of another width."""

import copy
from typing import Any

import numpy as np
import scipy.sparse

# The kernels that a feature changes although no support vector has it, and the norm in which it counts.
_DISTANCES = {"rbf": 2, "laplacian": 1, "chi2": 1}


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
