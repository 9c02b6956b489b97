"""The training rows in a canonical form: no zero weights, no repeats, and an order set by their content.

So a weight of k is exactly k copies, a weight of 0 is a deletion, and the order of the rows does not matter.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from widemargin.kernels.packing import Matrix, dense_norms
from widemargin.runtime.compiler import Array, compiled, frozen, inlined
from widemargin.runtime.robust import is_wild, tamed

RUINOUS_INFLATION = 1000
MOST_CODES = 5  # Rows with more distinct wild values are a population of their own, such as a rare class.


@inlined
def _mix(value: float, column: int) -> np.uint64:
    """Scramble one entry; zero gives zero, so that dense and sparse rows hash alike. The constants are SplitMix64's."""
    bits = np.float64(value + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
    bits = (bits ^ (bits >> np.uint64(32))) * (np.uint64(2 * column + 1) * np.uint64(0x9E3779B97F4A7C15))
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ (bits >> np.uint64(31))


@compiled
def _add_dense_hashes(X: Array, first_column: int, keys: Array) -> None:
    for row in range(X.shape[0]):
        key = keys[row]
        for column in range(X.shape[1]):
            key += _mix(X[row, column], first_column + column)
        keys[row] = key


@compiled
def _add_sparse_hashes(values: Array, columns: Array, starts: Array, keys: Array) -> None:
    for row in range(keys.size):
        for entry in range(starts[row], starts[row + 1]):
            keys[row] += _mix(values[entry], columns[entry])


def row_keys(given: Matrix | None, targets: Array) -> Array:
    """A 64-bit hash of each row with its targets. Rows that cannot be read (None) go by their position."""
    keys = np.zeros(len(targets), np.uint64)
    X: Matrix = np.arange(1.0, keys.size + 1)[:, None] if given is None else given
    if scipy.sparse.issparse(X):
        _add_sparse_hashes(frozen(X.data, np.float64), frozen(X.indices, np.int64), frozen(X.indptr, np.int64), keys)
    else:
        _add_dense_hashes(frozen(X), 0, keys)
    _add_dense_hashes(frozen(targets.reshape(keys.size, -1), np.float64), X.shape[1], keys)
    return keys


def _same(X: Matrix, left: Array, right: Array) -> Array:
    """Whether X[left] and X[right] are equal, row by row."""
    if scipy.sparse.issparse(X):
        return np.asarray(np.diff((X[left] != X[right]).indptr) == 0)
    step = max(1, 2**16 // X.shape[1])
    pieces = (slice(first, first + step) for first in range(0, left.size, step))
    return np.concatenate([(X[left[piece]] == X[right[piece]]).all(axis=1) for piece in pieces])


def _variance(X: Matrix, rows: Array, weights: Array) -> float:
    """Wild rows are left out if they inflate the variance so far that the kernel could not tell the others apart."""
    shares, features = weights / (weights.sum() * X.shape[1]), X.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        mean = float((shares * np.asarray(X.sum(axis=1, dtype=np.float64)).ravel()[rows]).sum())
        if scipy.sparse.issparse(X):
            squares = scipy.sparse.csr_array(((X.data.astype(np.float64) - mean) ** 2, X.indices, X.indptr), X.shape)
            norms = squares.sum(axis=1) + (features - np.diff(X.indptr)) * mean * mean
        else:
            norms = dense_norms(frozen(X), np.full(features, mean))
        variance = float((parts := shares * (norms := norms[rows])).sum())
    if variance <= (1e-15 * mean) ** 2 < np.inf:  # That much is only the mean's rounding.
        return 0.0
    wild = is_wild(np.sqrt(norms))
    if variance / 2 < parts[wild].sum() < np.inf and weights[~wild].any():
        extremes, usual = abs(X[rows[wild]]).max(axis=1), _variance(X, rows[~wild], weights[~wild])
        codes = np.unique(extremes.toarray() if scipy.sparse.issparse(extremes) else extremes)
        return usual if codes.size <= MOST_CODES and 0 < usual < variance / RUINOUS_INFLATION else variance
    return variance


@dataclass(frozen=True)
class Dataset:
    """Each *member* stands for the rows `copies[starts[m]:starts[m + 1]]` of the caller's data."""

    rows: Array  # each member's first copy
    keys: Array  # ascending
    weights: Array
    copies: Array
    starts: Array
    copy_weights: Array

    @classmethod
    def of(cls, X: Matrix | None, targets: Array, weights: Array) -> "Dataset":
        keys, copies = row_keys(X, targets), np.flatnonzero(weights)
        copies = copies[np.argsort(keys[copies])]
        keys = keys[copies]
        first = np.ones(copies.size + 1, np.bool_)
        if X is not None and (repeats := np.flatnonzero(keys[1:] == keys[:-1]) + 1).size:
            left, right = copies[repeats - 1], copies[repeats]
            first[repeats] = ~(_same(X, left, right) & _same(targets.reshape(len(targets), -1), left, right))
        starts, weights = np.flatnonzero(first), weights[copies]
        return cls(
            copies[starts[:-1]], keys[starts[:-1]], np.add.reduceat(weights, starts[:-1]), copies, starts, weights
        )

    def reweighted(self, factors: Array) -> "Dataset":
        """The same members, with each of the caller's rows weighted by a factor that may be zero."""
        weights = self.copy_weights * factors[self.copies]
        return replace(self, weights=np.add.reduceat(weights, self.starts[:-1]), copy_weights=weights)

    @property
    def tame_weights(self) -> Array:
        """The members' weights, with any wild sample weight cut down. Estimates use these, and the problem does not."""
        weights = tamed(self.copy_weights)
        return self.weights if weights is self.copy_weights else np.add.reduceat(weights, self.starts[:-1])

    def variance(self, X: Matrix) -> float:
        """The weighted variance of all the entries of X, for gamma="scale"."""
        return _variance(X, self.rows, self.tame_weights)

    def share_among_copies(self, members: Array, coefficients: Array, bounds: Array) -> tuple[Array, Array, Array]:
        """Share coefficients among their members' copies, filling one after another up to bound x weight.

        Returns the copies' rows, the index of the coefficient that each draws on, and their own coefficients.
        """
        counts = self.starts[members + 1] - self.starts[members]
        if counts.max(initial=1) == 1:
            return self.rows[members], np.arange(members.size), coefficients
        owner = np.repeat(np.arange(members.size), counts)
        firsts = (np.cumsum(counts) - counts)[owner]
        places = self.starts[members][owner] + np.arange(owner.size) - firsts
        sizes, weights = np.abs(coefficients)[owner], self.copy_weights[places]
        # Each copy's capacity as a share of the coefficient: at most 1, so the running sum keeps its precision.
        limits = np.where(weights > 0, bounds[owner], 0) * weights
        capacity = np.minimum(1, limits / sizes)
        taken = np.cumsum(capacity) - capacity
        left = 1 - (taken - taken[firsts])
        rounding = 1e-15 * counts[owner] * sizes
        is_whole = (sizes >= bounds[owner] * self.weights[members][owner] - rounding) | (left > capacity + 1e-11)
        shared, is_open = np.where(is_whole, limits, 0), ~is_whole & (limits > 0)
        # With huge kernel values even a coefficient's last digits matter, and `left` has lost them. So the next two
        # copies take in turn exactly what remains.
        for _ in range(2):
            turn = np.flatnonzero(is_open)[np.diff(owner[is_open], prepend=-1) > 0]
            rest, is_open[turn] = (sizes - np.bincount(owner, shared)[owner])[turn], False
            shared[turn] = np.where(rest >= limits[turn] - rounding[turn], limits[turn], rest) * (rest > rounding[turn])
        kept = shared > 0
        return self.copies[places][kept], owner[kept], np.copysign(shared, coefficients[owner])[kept]
