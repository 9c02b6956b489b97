"""Gram operators that read entries from memory: a precomputed matrix, and a cache of rows of a costly kernel."""

import numpy as np

from widemargin.kernels.gram import Filler, Gram, Strip, length_of
from widemargin.kernels.packing import FloatType, empty_block, lane_count, mirror, round_up
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array, compiled, frozen
from widemargin.runtime.job import Job


@compiled
def _gather(matrix: Array, rows: Array, columns: Array, block: Array, places: Array) -> None:
    for position in range(rows.size):
        source, target = matrix[rows[position]], block[places[position]]
        for column in range(columns.size):
            target[column] = source[columns[column]]
        for column in range(columns.size, target.size):
            target[column] = 0


@compiled
def _scatter(square: Array, places: Array, block: Array) -> None:
    for position in range(places.size):
        source, target = square[position], block[places[position]]
        for column in range(places.size):
            target[np.uint64(places[column])] = source[column]


@compiled
def _add_rows(matrix: Array, rows: Array, weights: Array, columns: Array, totals: Array) -> None:
    """totals += weights @ matrix[rows, columns]. Unless the columns are few, reading whole rows is faster."""
    if 4 * columns.size < matrix.shape[1]:
        for position in range(rows.size):
            source, weight = matrix[rows[position]], weights[position]
            for column in range(columns.size):
                totals[column] += weight * source[columns[column]]
        return
    sums, whole = np.zeros(matrix.shape[1]), rows.size // 4 * 4
    for at in range(0, whole, 4):  # four streams from memory come faster than one
        a, b, c, d = matrix[rows[at]], matrix[rows[at + 1]], matrix[rows[at + 2]], matrix[rows[at + 3]]
        by_a, by_b, by_c, by_d = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
        for column in range(sums.size):
            sums[column] += by_a * a[column] + by_b * b[column] + by_c * c[column] + by_d * d[column]
    for at in range(whole, rows.size):
        source, weight = matrix[rows[at]], weights[at]
        for column in range(sums.size):
            sums[column] += weight * source[column]
    for column in range(columns.size):
        totals[column] += sums[columns[column]]


@compiled
def _claim(places: Array, sources: Array, slots: Array, used: int, capacity: int) -> tuple[Array, Array]:
    """Give the next slots, while they last, to sources that have none. Returns every source's, and the newcomers."""
    found, missing, count = np.empty(sources.size, np.int64), np.empty(sources.size, np.int64), 0
    for position in range(sources.size):
        place = places[sources[position]]
        if slots[place] < 0 and used + count < capacity:
            slots[place], missing[count] = used + count, sources[position]
            count += 1
        found[position] = slots[place]
    return found, missing[:count]


def _weighted_rows(matrix: Array, rows: Array, weights: Array, columns: Array, job: Job) -> Array:
    step = max(128, rows.size // 16, thresholds.THREAD_READS // max(1, columns.size))

    def part(first: int) -> Array:
        totals = np.zeros(columns.size)
        _add_rows(matrix, rows[first : first + step], weights[first : first + step], columns, totals)
        return totals

    if step >= rows.size:
        return part(0)
    parts = job.workers.map(part, range(0, rows.size, step))
    return sum(parts, np.zeros(columns.size))


class GivenGram(Gram):
    """A kernel whose values someone else computes. They are taken as exact, in float64."""

    lengths: Array

    def _measure(self, count: int, members: Array) -> None:
        """Set the `lengths` so that an entry is about the product of its rows' at most, even if K is indefinite."""
        self.lengths = np.zeros(count)
        self.lengths[members] = np.sqrt(np.maximum(np.abs(self.diagonal(members)), self.magnitude(members)))

    def rounding(self, sources: Array, weights: Array, targets: Array, dtype: FloatType) -> Array:
        if dtype is np.float32:
            return np.full(targets.size, np.inf)
        return np.asarray(2.0**-50 * np.abs(weights * self.lengths[sources]).sum() * self.lengths[targets])

    def noise(self, sources: Array, weights: Array, targets: Array) -> Array:
        return np.asarray(2.0**-53 * length_of(weights * self.lengths[sources]) * self.lengths[targets])


class PrecomputedGram(GivenGram):
    cost, block_discount = 64.0, 0.5

    def __init__(self, matrix: Array, members: Array, job: Job) -> None:
        self._matrix, self._job = frozen(matrix), job
        self._measure(len(matrix), members)

    def diagonal(self, rows: Array) -> Array:
        return np.asarray(self._matrix[rows, rows])

    def block(self, sources: Array, targets: Array, dtype: FloatType) -> Array:
        block = empty_block(sources.size, targets.size, dtype)
        _gather(self._matrix, sources, targets.astype(np.uint32), block, np.arange(sources.size))
        return block

    def strip(self, targets: Array, dtype: FloatType) -> Strip:
        columns = targets.astype(np.uint32)
        return lambda sources, weights: _weighted_rows(self._matrix, sources, weights, columns, self._job)


class CachedGram(Gram):
    """Keeps K[source, members] for each source that a product has used, until the budget is spent.

    Nothing is evicted. The solver sweeps its support vectors in cycles, and on a cycle longer than the cache
    least-recently-used never hits, while a fixed share always does.
    """

    is_thread_safe = False

    def __init__(self, inner: Gram, members: Array, dtype: FloatType, job: Job) -> None:
        self._inner, self._members, self._dtype, self._job, self.cost = inner, members, dtype, job, inner.cost
        self.block_discount, self.lengths = inner.block_discount, inner.lengths
        self._places = np.zeros(members.max() + 1, np.uint32)
        self._places[members] = np.arange(members.size)
        self._slots, self._used = np.full(members.size, -1), 0
        row_bytes = round_up(members.size, lane_count(dtype)) * np.dtype(dtype).itemsize
        capacity = job.afford(row_bytes * members.size, share=0.4) // row_bytes
        self._rows = empty_block(capacity, members.size, dtype)  # untouched pages cost nothing
        self._frozen = frozen(self._rows)
        self._fill: Filler | None = None

    @classmethod
    def whole(cls, inner: Gram, members: Array, job: Job) -> "CachedGram | None":
        """All of K[members, members] in float64, if the budget allows. Nothing is then computed twice."""
        cached = cls(inner, members, np.float64, job)
        if len(cached._rows) < members.size:
            return None
        cached._rows, cached._slots = inner.block(members, members, np.float64), np.arange(members.size)
        cached._frozen, cached._used, cached.cost = frozen(cached._rows), members.size, PrecomputedGram.cost
        return cached

    def block(self, sources: Array, targets: Array, dtype: FloatType) -> Array:
        if dtype is not self._dtype:
            return self._inner.block(sources, targets, dtype)
        # Short rows are cached whole, which costs less than keeping track of their parts.
        whole_rows = 2 * targets.size > self._members.size or self._members.size <= thresholds.SHORT_CACHED_ROW
        slots = self._admit(sources) if whole_rows else self._slots[self._places[sources]]
        held, columns = (slots >= 0).nonzero()[0], self._places[targets]
        if not held.size:
            return self._inner.block(sources, targets, dtype)
        if targets.size == self._used and np.array_equal(targets, self._members) and np.array_equal(slots, columns):
            return self._rows  # all of them, in order
        block = empty_block(sources.size, targets.size, dtype)
        _gather(self._frozen, slots[held], columns, block, held)
        if (missing := (slots < 0).nonzero()[0]).size and self._inner.mirrors and sources is targets:
            mirror(block, missing, held)
            rows = sources[missing]
            _scatter(self._inner.block(rows, rows, dtype), missing, block)
            block[missing, targets.size :] = 0
        elif missing.size:
            block[missing] = self._inner.block(sources[missing], targets, dtype)
        return block

    def strip(self, targets: Array, dtype: FloatType) -> Strip:
        if dtype is not self._dtype:
            return self._inner.strip(targets, dtype)
        columns, overflow = self._places[targets], None

        def product(sources: Array, weights: Array) -> Array:
            nonlocal overflow
            slots = self._admit(sources)
            if self._used < len(self._rows) or (held := slots >= 0).all():
                return _weighted_rows(self._frozen, slots, weights, columns, self._job)
            overflow = overflow or self._inner.strip(targets, dtype)
            totals = _weighted_rows(self._frozen, slots[held], weights[held], columns, self._job)
            return totals + overflow(sources[~held], weights[~held])

        return product

    def ranks(self) -> Array | None:
        return self._inner.ranks()

    def sharpened(self) -> Gram | None:
        return self._inner.sharpened()

    def _admit(self, sources: Array) -> Array:
        """Compute the missing rows for which there is room. Returns each source's slot, or -1."""
        slots, missing = _claim(self._places, sources, self._slots, self._used, len(self._rows))
        if missing.size:
            first, self._used = self._used, self._used + missing.size
            self._fill = self._fill or self._inner.filler(self._members, self._dtype)
            self._fill(self._rows[first : self._used], missing)
        return slots

    def rounding(self, sources: Array, weights: Array, targets: Array, dtype: FloatType) -> Array:
        if dtype is np.float32 and self._dtype is np.float64:  # This steers the solver to the kept entries.
            return np.full(targets.size, np.inf)
        return self._inner.rounding(sources, weights, targets, dtype)

    def noise(self, sources: Array, weights: Array, targets: Array) -> Array:
        return self._inner.noise(sources, weights, targets)
