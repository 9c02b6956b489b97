"""The Gram operator of a kernel formula, computed in tiles on the processor's threads."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from widemargin.kernels.gram import Filler, Gram, Strip, length_of
from widemargin.kernels.kernel import WITH_GAMMA, Kernel
from widemargin.kernels.layout import PIECE, Layout, Rows
from widemargin.kernels.locality import Locality, negligible
from widemargin.kernels.packing import FloatType, Matrix, empty_block, mirror
from widemargin.kernels.stored import CachedGram
from widemargin.kernels.tiles import BOX, DECAY, EXPANDED_SQUARE, Formula, Packed, Weights, sweep
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import OVERFLOW
from widemargin.runtime.job import Job

# Distances come from direct differences if the expanded square may leave a larger float64 error in an entry. A few
# long rows are allowed more, since the direct form is dense and far slower, and the certificate counts their errors.
CANCELLATION_LIMIT, LONG_ROW_LIMIT = 1e-11, 1e-8
DISTANCES = ("rbf", "laplacian", "chi2")
MOST_SOURCES, SOURCE_VALUES = 4096, PIECE // 2  # a piece of sources is read once per panel, so it must stay in cache

Sources = Callable[[], Iterable[tuple[Array, Packed]]]
"""Gives the sources in pieces, each with its positions."""

NO_WEIGHTS = Weights(np.empty(0), np.empty(0, np.uint32), np.empty(0, np.int64))
NO_SKIPPING = np.empty((0, 0), np.float32)
NO_TOTALS = np.empty((0, 0))

Item = TypeVar("Item")


class Weighted(NamedTuple):
    """A piece of sources for a product. `clearances` says which of them each box of targets may skip."""

    sources: Packed
    weights: Weights
    clearances: Array = NO_SKIPPING


def roundoff(dtype: FloatType) -> float:
    return 2.0**-24 if dtype is np.float32 else 2.0**-53


class Space:
    """A kernel formula on given rows: their layout, and the form of the formula that is accurate on them."""

    def __init__(self, kernel: Kernel, rows: Rows, members: Array, limit: float = LONG_ROW_LIMIT) -> None:
        self.kernel, self.members = kernel, members
        self.rows = self.centred_rows = rows
        self.additive, self.multiplicative = kernel.sensitivity(rows.norms, rows.terms)
        if kernel.name != "sigmoid" and not self.multiplicative[members].max() < 1e140:
            raise ValueError(OVERFLOW)
        errors = 2 * roundoff(np.float64) * self.additive[members]
        are_few = np.count_nonzero(errors > CANCELLATION_LIMIT) <= errors.size / 50
        self.direct = kernel.name in DISTANCES and not (are_few and errors.max() <= limit)
        if self.direct:  # In tight clusters far apart, only x - z from the unshifted values keeps the detail.
            self.rows = Rows(rows.X, Layout(np.zeros(rows.features), sparse=False), rows.piece)
            self.additive = np.full(rows.count, 4 + np.sqrt(rows.features))
        self.formula: Formula = kernel.formula(self.direct)
        self.pairing = self.formula.pairing if self.formula.pairing > EXPANDED_SQUARE else None
        self.cost = thresholds.OUTER_COST + self.rows.stored * (1.5 if self.rows.layout.sparse else 1)
        # Squares of the values must neither overflow nor vanish in float32.
        self.allows_single = not self.direct and 1e-20 < self.rows.norms[members].max() < 1e20

    @classmethod
    def of(cls, kernel: Kernel, X: Matrix, members: Array, centre: bool = False, piece: int = PIECE) -> "Space":
        centre = centre or kernel.name in ("rbf", "laplacian")  # These kernels ignore a shift.
        return cls(kernel, Rows(X, Layout.choose(X, members, centre), piece), members)

    def sweep(self, piece: Weighted, targets: Packed, totals: Array, block: Array, column: int, job: Job) -> None:
        """Run `tiles.sweep` on as many threads as the work repays."""
        (sources, weights, clearances), ticket = piece, np.zeros(1, np.int64)
        work = sources.rows * targets.rows * self.cost * targets.values.itemsize / 4
        threads = 1 if block.size and work < thresholds.SERIAL_BLOCK_WORK else int(work / thresholds.THREAD_WORK)
        arguments = (self.formula, self.pairing, sources, targets, weights, totals, block, column, clearances, ticket)
        job.workers.share(partial(sweep, *arguments), threads if job.workers.are_worth_starting(threads) else 1)

    def multiply(
        self, pieces: Iterable[tuple[Packed, Weights] | Weighted], targets: Packed, outputs: int, job: Job
    ) -> Array:
        """Weightsᵀ K[sources, targets], as outputs by targets."""
        totals, no_block = np.zeros((outputs, targets.rows)), np.empty((0, 0), targets.values.dtype)
        for piece in pieces:
            self.sweep(Weighted(*piece), targets, totals, no_block, 0, job)
        return totals

    def source_pieces(self, sources: Array) -> list[Array]:
        return self.rows.pieces(sources, MOST_SOURCES, SOURCE_VALUES)


class TiledGram(Gram):
    def __init__(self, space: Space, job: Job) -> None:
        self.space, self.rows, self.job, self.cost = space, space.rows, job, space.cost
        if self.rows.layout.sparse:  # Building a sparse panel costs as much as using it on a hundred sources.
            self.block_discount = 8
        elif space.pairing is None:
            self.mirrors = self.cost >= thresholds.COSTLY_ENTRY
        if space.formula.outer != DECAY:
            self.lengths = space.multiplicative if space.pairing is None else np.sqrt(space.additive)

    def with_gamma(self, gamma: float) -> "TiledGram":
        space = self.space
        if space.kernel.name not in WITH_GAMMA:
            return self
        return TiledGram(Space(replace(space.kernel, gamma=gamma), space.centred_rows, space.members), self.job)

    def portable_space(self) -> Space | None:
        return self.space

    def caches(self, rows: Array, reused: bool) -> bool:
        is_one_block = reused and rows.size <= thresholds.WHOLE_VARIABLES
        return rows.size > thresholds.TINY_ROWS and (self.cost >= thresholds.CACHED_ENTRY or is_one_block)

    def cached(self, rows: Array, reused: bool) -> Gram:
        if not self.caches(rows, reused):
            return self
        # With far more features than rows, most rows are free support vectors, and the certificate needs all their
        # entries in float64. So compute them at once, unless a time limit might have to interrupt that.
        is_wide = self.mirrors and rows.size <= min(self.cost / 8, thresholds.BUSY_WHOLE_VARIABLES)
        if is_wide and self.job.time_left() == math.inf and (whole := CachedGram.whole(self, rows, self.job)):
            return whole
        return CachedGram(self, rows, np.float32, self.job)

    def sharpened(self) -> "TiledGram | None":
        space = self.space
        if space.direct or space.kernel.name not in DISTANCES:
            return None
        return TiledGram(Space(space.kernel, space.centred_rows, space.members, limit=0), self.job)

    def block(self, sources: Array, targets: Array, dtype: FloatType) -> Array:
        block = empty_block(sources.size, targets.size, dtype)
        halved, places = self.mirrors and sources is targets, np.arange(sources.size)
        self._fill(block, sources, self._pack(targets, dtype, as_panels=True), halved)
        for edge in range(BOX, sources.size if halved else 0, BOX):
            mirror(block, places[:edge], places[edge : edge + BOX])
            block[edge - BOX : edge, sources.size :] = 0
        return block

    def filler(self, targets: Array, dtype: FloatType) -> Filler:
        panels = self.packed(targets, dtype, as_panels=True)
        return lambda block, sources: self._fill(block, sources, panels())

    def _fill(self, block: Array, sources: Array, panels: Iterable[Packed], halved: bool = False) -> None:
        """Write the block; or, if `halved`, only its boxes on and below the diagonal."""
        column, pieces, above = 0, self._sources(sources, block.dtype.type), NO_SKIPPING
        for targets in panels:
            for piece, packed in pieces():
                if halved:
                    above = (np.arange(column, column + targets.rows, BOX)[:, None] - piece).astype(np.float32)
                rest = block[piece[0] :]
                self.space.sweep(Weighted(packed, NO_WEIGHTS, above), targets, NO_TOTALS, rest, column, self.job)
            column += targets.rows

    def _sources(self, sources: Array, dtype: FloatType) -> Sources:
        pieces = self.space.source_pieces(np.arange(sources.size))
        return self._kept(
            lambda piece: (piece, self.rows.pack(sources[piece], dtype, as_panels=False)), pieces, dtype, 0.1
        )

    @cached_property
    def locality(self) -> Locality | None:
        """The means to skip negligible entries, if a sample shows that most are."""
        space, rows, size = self.space, self.rows, 4 * self.rows.count * self.rows.features
        is_large = space.members.size >= thresholds.SKIPPING_ROWS
        if space.kernel.name != "rbf" or not is_large or rows.features > thresholds.SKIPPING_FEATURES:
            return None
        if not space.allows_single or self.job.afford(size, share=0.2) < size:
            return None
        sample = space.members[:: max(1, space.members.size // 128)][:128]
        mostly = np.mean(self.square(sample) < negligible(np.float32)) > thresholds.SKIPPING_SHARE
        return Locality(rows, space.members, space.kernel.gamma) if mostly else None

    def ranks(self) -> Array | None:
        return self.locality.ranks if self.locality else None

    def strip(self, targets: Array, dtype: FloatType) -> Strip:
        multiply = self.packed_strip(targets, dtype)
        return lambda sources, weights: multiply(self._sources(sources, dtype), weights)

    def packed_strip(self, targets: Array, dtype: FloatType) -> Callable[[Sources, Array], Array]:
        """As `strip`, for sources that are already packed, and so need not be among these rows."""
        locality = self.locality if targets.size > thresholds.SKIPPING_TARGETS else None
        if locality:
            order, boxes = locality.arrange(targets)
            targets, places = targets[order], np.argsort(order)
        panels = self.packed(targets, dtype, as_panels=True)

        def weighted(sources: Sources, weights: Array, first: int, count: int) -> Iterable[Weighted]:
            for piece, packed in sources():
                clearances = NO_SKIPPING
                if locality:
                    clearances = locality.clearances(packed, boxes[first // BOX :][: -(-count // BOX)])
                yield Weighted(packed, Weights(weights[piece], NO_WEIGHTS.outputs, NO_WEIGHTS.starts), clearances)

        def product(sources: Sources, weights: Array) -> Array:
            totals, first = np.empty(targets.size), 0
            for packed in panels():
                pieces = weighted(sources, weights, first, packed.rows)
                totals[first : first + packed.rows] = self.space.multiply(pieces, packed, 1, self.job)[0]
                first += packed.rows
            return totals[places] if locality else totals

        return product

    def packed(self, targets: Array, dtype: FloatType, as_panels: bool) -> Callable[[], Iterable[Packed]]:
        """A function that gives the targets in pieces: packed once if the budget allows, and else each time."""
        return self._kept(lambda piece: self.rows.pack(piece, dtype, as_panels), self.rows.pieces(targets), dtype, 0.25)

    def _kept(
        self, pack: Callable[[Array], Item], pieces: list[Array], dtype: FloatType, share: float
    ) -> Callable[[], Iterable[Item]]:
        if len(pieces) > 1:
            size = int(
                sum(map(len, pieces)) * self.rows.stored * (np.dtype(dtype).itemsize + 4 * self.rows.layout.sparse)
            )
            if self.job.afford(size, share) < size:
                return lambda: map(pack, pieces)
        kept = self.job.workers.map(pack, pieces)
        return lambda: kept

    def _pack(self, targets: Array, dtype: FloatType, as_panels: bool) -> Iterable[Packed]:
        return (self.rows.pack(piece, dtype, as_panels) for piece in self.rows.pieces(targets))

    def rounding(self, sources: Array, weights: Array, targets: Array, dtype: FloatType) -> Array:
        if dtype is np.float32 and not self.space.allows_single:
            return np.full(targets.size, np.inf)
        additive, multiplicative, sizes = self.space.additive, self.space.multiplicative, np.abs(weights)
        lost = negligible(dtype) if self.locality else 2.0**-100 * (dtype is np.float32)  # to skipping, or to underflow
        with np.errstate(over="ignore", invalid="ignore"):
            mass, own, product = (
                roundoff(dtype) * (sizes * part).sum() for part in (1, additive[sources], multiplicative[sources])
            )
            return np.asarray(own + lost * sizes.sum() + mass * additive[targets] + product * multiplicative[targets])

    def noise(self, sources: Array, weights: Array, targets: Array) -> Array:
        # The bound takes every rounding at its worst and of one sign. Independent ones add as a root sum of squares.
        additive, multiplicative, unit = self.space.additive, self.space.multiplicative, roundoff(np.float64)
        mass, own, product = (length_of(weights * part) for part in (1, additive[sources], multiplicative[sources]))
        errors = unit * (own + mass * additive[targets]) + unit * product * multiplicative[targets]
        return np.asarray(errors + (mass * negligible(np.float64) if self.locality else 0)) / 2
