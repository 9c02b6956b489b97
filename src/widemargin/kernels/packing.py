"""Copy rows of the data, shifted and in the working precision, into the forms that the tiles read."""

from typing import Any

import numpy as np
import scipy.sparse

from widemargin.kernels.tiles import Packed
from widemargin.runtime.compiler import Array, compiled, frozen, summing
from widemargin.runtime.lanes import LANE_BYTES, prefetch, width
from widemargin.runtime.memory import aligned_empty

Matrix = Any  # a C-ordered float array, or CSR with sorted indices and no duplicates

FloatType = type[np.floating[Any]]  # np.float32 or np.float64

NO_COLUMNS, NO_STARTS = np.empty(0, np.uint32), np.empty(0, np.int64)


def lane_count(dtype: FloatType) -> int:
    return LANE_BYTES // int(np.dtype(dtype).itemsize)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def empty_block(rows: int, columns: int, dtype: FloatType) -> Array:
    """Room for a block of K, its rows rounded up to whole lanes."""
    return aligned_empty((rows, round_up(columns, lane_count(dtype))), dtype)


@compiled
def mirror(block: Array, rows: Array, columns: Array) -> None:
    """block[rows, columns] = block[columns, rows]ᵀ, by strips that stay in the first-level cache."""
    for first in range(0, columns.size, 8):
        for row in rows:
            for place in range(first, min(first + 8, columns.size)):
                column = np.uint64(columns[place])
                block[np.uint64(row), column] = block[column, np.uint64(row)]


@compiled
def _copy_rows(X: Array, rows: Array, shift: Array, values: Array) -> None:
    features = X.shape[1]
    for position in range(rows.size):
        source, target = X[rows[position]], values[position * features :]
        for feature in range(0, min(features, 64), 8):
            prefetch(X, rows[min(position + 4, rows.size - 1)] * features + feature)
        for feature in range(features):
            target[feature] = source[feature] - shift[feature]


@compiled
def _copy_panels(X: Array, rows: Array, shift: Array, values: Array) -> None:
    """Copy eight rows at a time, while the next eight are prefetched. The last row fills any spare lanes."""
    features, lanes, near = X.shape[1], width(values), np.empty(16, np.uint64)
    for first in range(0, -(-rows.size // lanes) * lanes, 8):
        corner = np.uint64(first // lanes * lanes * features + first % lanes)
        for member in range(16):
            near[member] = rows[min(first + member, rows.size - 1)]
        for feature in range(np.uint64(features)):
            prefetch(X, near[np.uint64(8) + feature % np.uint64(8)] * np.uint64(features) + feature)
            origin, at = shift[feature], corner + feature * np.uint64(lanes)
            for member in range(np.uint64(8)):
                values[at + member] = X[near[member], feature] - origin


@compiled
def _count_entries(X: Array, rows: Array, shift: Array) -> int:
    count = 0
    for row in rows:
        source = X[row]
        for feature in range(source.size):
            count += source[feature] != shift[feature]
    return count


@compiled
def _compress(X: Array, rows: Array, shift: Array, values: Array, columns: Array, starts: Array) -> None:
    end = np.uint64(0)
    for position in range(rows.size):
        source = X[rows[position]]
        for feature in range(source.size):  # Always write, and advance if not zero, to avoid a branch.
            values[end], columns[end] = source[feature] - shift[feature], feature
            end += np.uint64(source[feature] != shift[feature])
        starts[position + 1] = end


@compiled
def _take(
    data: Array, indices: Array, indptr: Array, rows: Array, values: Array, columns: Array, starts: Array
) -> None:
    end = np.uint64(0)
    for position in range(rows.size):
        prefetch(indptr, rows[min(position + 16, rows.size - 1)])
        ahead = indptr[rows[min(position + 8, rows.size - 1)]]
        prefetch(data, ahead)
        prefetch(data, ahead + 8)
        prefetch(indices, ahead)
        for entry in range(np.uint64(indptr[rows[position]]), np.uint64(indptr[rows[position] + 1])):
            values[end], columns[end] = data[entry], indices[entry]
            end += np.uint64(1)
        starts[position + 1] = end


def _padded(norms: Array, dtype: FloatType) -> Array:
    """Spare lanes repeat the last row, length and all, so that their kernel values are as finite as its own."""
    padded = np.empty(round_up(norms.size, lane_count(dtype)), dtype)
    padded[: norms.size], padded[norms.size :] = norms, norms[-1:]
    return padded


def pack_dense(X: Array, rows: Array, shift: Array, norms: Array, dtype: FloatType, as_panels: bool) -> Packed:
    features = X.shape[1]
    if as_panels:
        values = aligned_empty((round_up(rows.size, lane_count(dtype)) * features,), dtype)
    else:
        values = np.empty(rows.size * features, dtype)
    (_copy_panels if as_panels else _copy_rows)(X, rows, shift, values)
    return Packed(values, NO_COLUMNS, NO_STARTS, _padded(norms, dtype), rows.size, features)


def pack_sparse(store: Packed, rows: Array, dtype: FloatType) -> Packed:
    entries = int((store.starts[rows + 1] - store.starts[rows]).sum())
    values, columns, starts = np.empty(entries, dtype), np.empty(entries, np.uint32), np.zeros(rows.size + 1, np.int64)
    _take(store.values, store.columns, store.starts, rows, values, columns, starts)
    return Packed(values, columns, starts, _padded(store.norms[rows], dtype), rows.size, store.features)


def sparse_store(X: Matrix, shift: Array) -> Packed:
    """All of X - shift as float64 CSR, from either form."""
    count, features = X.shape
    if scipy.sparse.issparse(X):
        if shift.any():
            X = X - scipy.sparse.csr_array(np.ones((count, 1))) @ scipy.sparse.csr_array(shift[None])
            X.sort_indices()
        values, columns, starts = frozen(X.data, np.float64), X.indices.astype(np.uint32), X.indptr.astype(np.int64)
    else:
        rows = np.arange(count)
        entries = _count_entries(X, rows, shift)
        values, columns, starts = np.empty(entries + 1), np.empty(entries + 1, np.uint32), np.zeros(count + 1, np.int64)
        _compress(X, rows, shift, values, columns, starts)
        values, columns = frozen(values[:entries]), columns[:entries]
    return Packed(values, columns, starts, sparse_norms(values, starts), count, features)


@compiled
def sparse_norms(values: Array, starts: Array) -> Array:
    norms = np.empty(starts.size - 1)
    for row in range(norms.size):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += np.float64(values[entry]) * values[entry]
        norms[row] = total
    return norms


@summing
def dense_norms(X: Array, shift: Array) -> Array:
    norms = np.empty(X.shape[0])
    for row in range(X.shape[0]):
        total = 0.0
        for feature in range(X.shape[1]):
            difference = X[row, feature] - shift[feature]
            total += difference * difference
        norms[row] = total
    return norms
