"""The design matrix G = [X - shift, indicators of groups of rows], and the products that Newton steps need.

With one group, its column is the intercept's. X is read where it lies, in its own type, a piece at a time.
"""

import threading
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse

from widemargin.kernels.packing import FloatType, Matrix, sparse_norms
from widemargin.linear.dense import add_gram, pieces
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array, compiled, frozen, summing
from widemargin.runtime.robust import typical_mean
from widemargin.runtime.threads import Workers

NO_INDICES = frozen(np.empty(0, np.int32))

Stored = tuple[Array, Array, Array, Array]
"""(values, columns, starts, shift): CSR if `starts` is not empty, else dense rows, from which the shift is taken."""


@summing
def _times(X: Stored, rows: Array, vector: Array, scores: Array) -> None:
    values, columns, starts, shift = X
    for position in range(rows.size):
        row, total = rows[position], 0.0
        if starts.size:
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                total += values[entry] * vector[np.uint64(columns[entry])]
        else:
            first = np.uint64(row * shift.size)
            for feature in range(np.uint64(shift.size)):
                total += (values[first + feature] - shift[feature]) * vector[feature]
        scores[position] = total


@summing
def _combine(X: Stored, rows: Array, weights: Array, squared: bool, totals: Array) -> None:
    values, columns, starts, shift = X
    for position in range(rows.size):
        row, weight = rows[position], weights[position]
        if weight and starts.size:
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                totals[np.uint64(columns[entry])] += weight * values[entry] * (values[entry] if squared else 1.0)
        elif weight:
            first = np.uint64(row * shift.size)
            for feature in range(np.uint64(shift.size)):
                value = values[first + feature] - shift[feature]
                totals[feature] += weight * value * (value if squared else 1.0)


@compiled
def _copy(X: Stored, rows: Array, scales: Array, tile: Array) -> None:
    values, columns, starts, shift = X
    for position in range(rows.size):
        row, scale, target = rows[position], scales[position], tile[position]
        if starts.size:
            for feature in range(target.size):
                target[feature] = 0
            for entry in range(starts[row], starts[row + 1]):
                target[columns[entry]] = scale * values[entry]
        else:
            first = np.uint64(row * shift.size)
            for feature in range(np.uint64(shift.size)):
                target[feature] = scale * (values[first + feature] - shift[feature])


@compiled
def _add_sparse_gram(X: Stored, rows: Array, weights: Array, places: Array, gram: Array) -> None:
    """Add to the lower triangle, for the features whose place in the matrix is not negative."""
    values, columns, starts, _ = X
    kept, where = np.empty(len(gram)), np.empty(len(gram), np.uint32)
    for position in range(rows.size):
        count = 0
        for entry in range(starts[rows[position]], starts[rows[position] + 1]):
            if places[columns[entry]] >= 0:
                kept[count], where[count] = values[entry], places[columns[entry]]
                count += 1
        for left in range(count):
            scaled, line = weights[position] * kept[left], gram[where[left]]
            for right in range(np.uint64(left + 1)):
                line[where[right]] += scaled * kept[right]


def without_empty_columns(X: Matrix) -> tuple[Matrix, Array]:
    """X without the columns that have no entry, if they may be many, and a mask of the columns that it keeps."""
    if not scipy.sparse.issparse(X) or not 0 < X.nnz < thresholds.ENTRIES_PER_COLUMN * X.shape[1]:
        return X, np.ones(X.shape[1], np.bool_)
    used, places = np.zeros(X.shape[1], np.bool_), np.empty(X.shape[1], X.indices.dtype)
    used[X.indices] = True
    places[used] = np.arange(count := np.count_nonzero(used))
    return type(X)((X.data, places[X.indices], X.indptr), (X.shape[0], count)), used


class Design:
    """`rows` arguments are positions among the design's own rows; None means them all."""

    prefers_factor = False  # True if a pass over the rows costs so much that conjugate gradients never pay.
    has_row_gram = True

    def __init__(
        self, X: Matrix, workers: Workers, shift: Array | None = None, group: Array | None = None, groups: int = 1
    ) -> None:
        self.X, self.workers, self.group, self.groups = X, workers, group, groups
        self.count, self.features = X.shape
        self.sparse = scipy.sparse.issparse(X)
        self.shift = np.zeros(self.features) if shift is None else shift
        parts = (X.data, X.indices, X.indptr) if self.sparse else (frozen(X).reshape(-1), NO_INDICES, NO_INDICES)
        self.parts: Stored = (frozen(parts[0]), frozen(parts[1]), frozen(parts[2]), self.shift)
        self.stored = max(1.0, parts[0].size / max(1, self.count))
        self._all = np.arange(self.count)
        self._whole_row_gram: Array | None = None
        self._lock = threading.Lock()  # Problems that run side by side wait while the first computes that matrix.

    @property
    def width(self) -> int:
        return int(self.features) + self.groups

    @property
    def is_tiny(self) -> bool:
        return bool(self.count * self.stored <= thresholds.TINY_DESIGN)

    @property
    def is_short_and_wide(self) -> bool:
        """Whether the rows are dense, no more than the features, and so few that their matrix is quick to factor."""
        return not self.sparse and bool(self.count <= min(self.features, thresholds.DENSE_FACTOR_SIDE))

    def block(self, rows: Array, columns: Array) -> Array:
        """G on these dense rows, which ascend, and these columns, in float64. There may be one group at most."""
        block = self.parts[0].reshape(self.count, -1).take(columns, axis=1, mode="clip")
        block = (block if rows.size == self.count else block[rows]) - self.shift.take(columns, mode="clip")
        block[:, columns == self.features] = 1
        return np.asarray(block)

    def times(self, vector: Array, rows: Array | None = None) -> Array:
        """G[rows] @ vector."""
        scores = self._feature_scores(vector[: self.features], self._all if rows is None else rows)
        if self.groups:
            scores += vector[-1] if self.groups == 1 else vector[self.features :][self._groups_of(rows)]
        return scores

    def scores(self, w: Array) -> Array:
        """Each output's scores, for a w of outputs by columns."""
        return self.times(w[0])[None] if len(w) == 1 else np.array([self.times(part) for part in w])

    def transposed_times(self, weights: Array, rows: Array | None = None, squared: bool = False) -> Array:
        """G[rows]ᵀ @ weights; with `squared`, of the squares of G."""
        totals = np.zeros(self.width)
        totals[: self.features] = self._feature_sums(weights, self._all if rows is None else rows, squared)
        if self.groups:
            sums = weights.sum() if self.groups == 1 else np.bincount(self._groups_of(rows), weights, self.groups)
            totals[self.features :] = sums
        return totals

    def gram(
        self, weights: Array, rows: Array | None = None, columns: Array | None = None, dtype: FloatType = np.float64
    ) -> Array:
        """Gᵀ diag(weights) G on these rows, and these features and all the groups. Weights must not be negative."""
        rows = self._all if rows is None else rows
        size = self.features if columns is None else columns.size
        gram = np.zeros((size + self.groups,) * 2)
        gram[:size, :size] = self._feature_gram(weights, rows, columns, dtype)
        for own in range(self.groups):
            inside = weights if self.groups == 1 else weights * (self._groups_of(rows) == own)
            sums = self._feature_sums(inside, rows, False)
            gram[size + own, :size] = gram[:size, size + own] = sums if columns is None else sums[columns]
            gram[size + own, size + own] = inside.sum()
        return gram

    @cached_property
    def norms(self) -> Array:
        """The squared length of each row."""
        return sparse_norms(self.parts[0], self.parts[2]) if self.sparse else self._norms(self._all)

    @cached_property
    def typical_norm(self) -> float:
        """The mean squared length of a sample of the rows, without the wild ones."""
        rows = self._all[:: -(-self.count // 256)]
        return typical_mean(self.norms[rows] if self.sparse else self._norms(rows))

    def _norms(self, rows: Array) -> Array:
        parts = (rows[piece] for piece in pieces(rows.size, thresholds.TILE_VALUES / self.stored))
        tiles = (self._tile(part, np.ones(part.size), np.float64) for part in parts)
        return np.concatenate([np.einsum("ij,ij->i", tile, tile) for tile in tiles])

    def row_gram(self, rows: Array) -> Array:
        """X[rows] X[rows]ᵀ, shifted. With few dense rows, the whole matrix is kept for all steps and problems."""
        if not self.is_short_and_wide:
            return self._row_gram(rows)
        with self._lock:
            if self._whole_row_gram is None:
                self._whole_row_gram = self._row_gram(self._all)
        return self._whole_row_gram[rows][:, rows]

    def _row_gram(self, rows: Array) -> Array:
        if self.sparse:
            part = self.X[rows].astype(np.float64)
            return np.asarray((part @ part.T).toarray())
        gram = np.zeros((rows.size, rows.size))
        for piece in pieces(self.features, max(256, thresholds.TILE_VALUES // max(1, rows.size))):
            self.workers.check()
            tile = self.X[rows, piece] - self.shift[piece]
            gram += tile @ tile.T
        return gram

    def _groups_of(self, rows: Array | None) -> Array:
        assert self.group is not None
        return self.group if rows is None else self.group[rows]

    def _summed(self, compute: Callable[[slice], Array], parts: list[slice], shape: tuple[int, ...]) -> Array:
        """Add up the parts, a few at a time and in their order, so that threads do not change the rounding."""
        if len(parts) == 1:
            return compute(parts[0])
        total = np.zeros(shape)
        for wave in pieces(len(parts), max(2, thresholds.TILE_VALUES // max(1, total.size))):
            self.workers.check()
            for term in self.workers.map(compute, parts[wave]):
                total += term
        return total

    def _feature_scores(self, vector: Array, rows: Array) -> Array:
        scores, parts = np.empty(rows.size), pieces(rows.size, thresholds.PASS_VALUES / self.stored)
        self.workers.map(lambda piece: _times(self.parts, rows[piece], vector, scores[piece]), parts)
        return scores

    def _feature_sums(self, weights: Array, rows: Array, squared: bool) -> Array:
        def compute(piece: slice) -> Array:
            totals = np.zeros(self.features)
            _combine(self.parts, rows[piece], weights[piece], squared, totals)
            return totals

        parts = pieces(rows.size, max(thresholds.PASS_VALUES, 8 * self.features) / self.stored)
        return self._summed(compute, parts, (self.features,))

    def _tile(self, rows: Array, scales: Array, dtype: FloatType) -> Array:
        tile = np.empty((rows.size, self.features), dtype)
        _copy(self.parts, rows, scales, tile)
        return tile

    def _feature_gram(self, weights: Array, rows: Array, columns: Array | None, dtype: FloatType) -> Array:
        if self.sparse and self.stored < thresholds.SPARSE_GRAM_DENSITY * self.features:
            return self._sparse_gram(weights, rows, np.arange(self.features) if columns is None else columns)

        def tile_of(piece: slice) -> Array:
            tile = self._tile(rows[piece], np.sqrt(weights[piece]), dtype)
            return tile if columns is None else tile[:, columns]

        size = self.features if columns is None else columns.size
        values = max(thresholds.TILE_VALUES, 2 * size**2) * 8 / np.dtype(dtype).itemsize
        if size <= 2 * thresholds.BLOCK_SIDE:  # Each thread takes tiles of its own.
            parts = pieces(rows.size, max(16, values / max(1, self.features)))
            return self._summed(lambda piece: (tile := tile_of(piece)).T @ tile, parts, (size, size))
        gram = np.zeros((size, size))  # The threads share each tile, and take blocks of the matrix.
        for piece in pieces(rows.size, min(4 * thresholds.BLOCK_SIDE, max(16, values / self.features))):
            add_gram(gram, tile_of(piece), self.workers)
        return gram

    def _sparse_gram(self, weights: Array, rows: Array, columns: Array) -> Array:
        size, places = columns.size, np.full(self.features, -1)
        places[columns] = np.arange(size)

        def lower(piece: slice) -> Array:
            gram = np.zeros((size, size))
            _add_sparse_gram(self.parts, rows[piece], weights[piece], places, gram)
            return gram

        parts = pieces(rows.size, max(4 * thresholds.PASS_VALUES, 16 * size**2) / self.stored**2)
        gram = self._summed(lower, parts, (size, size))
        return gram + np.tril(gram, -1).T
