"""Renumbering a file's indices, which may run to two billion, so that time and memory depend only on those in use."""

import numpy as np
from scipy.sparse import csr_matrix

from widemargin.runtime.compiler import Array


def distinct(indices: Array) -> tuple[Array, Array]:
    """The sorted distinct indices, and the place of each given one among them."""
    if indices.max(initial=0) > 8 * indices.size:
        return np.unique(indices, return_inverse=True)
    present = np.zeros(int(indices.max(initial=0)) + 1, np.bool_)
    present[indices] = True
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[indices]


def located(indices: Array, known: Array) -> Array:
    """The place of each index among the sorted known ones. An unknown index gets the place after the last."""
    used, which = distinct(indices)
    places = np.searchsorted(known, used)
    found = places < known.size
    found[found] = known[places[found]] == used[found]
    return np.asarray(np.where(found, places, known.size)[which])


def with_columns(X: csr_matrix, columns: Array, width: int) -> csr_matrix:
    """The same values, in these columns."""
    return csr_matrix((X.data, columns, X.indptr), (X.shape[0], width))
