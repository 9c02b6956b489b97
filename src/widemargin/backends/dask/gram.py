"""The Gram operator on a cluster: each worker computes its own rows' share of a product, with the usual tiles."""

import copy
import threading
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.backends.dask.shards import Shard, Shards
from widemargin.kernels.computed import Space, TiledGram
from widemargin.kernels.gram import Strip
from widemargin.kernels.kernel import Kernel
from widemargin.kernels.layout import PIECE, Layout, Rows
from widemargin.kernels.locality import ranks_in
from widemargin.kernels.packing import FloatType
from widemargin.kernels.tiles import BOX, Packed
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job


def _lay_out(shard: Shard, layout: Layout) -> tuple[Array, int, float]:
    rows = Rows(shard.X, layout)
    return rows.norms, rows.terms, rows.stored


def _adopt(shard: Shard, space: Space, layout: Layout) -> bool:
    """Take the client's space, so that all evaluate one form of the formula. Returns whether it will skip entries."""
    space.rows, space.members = Rows(shard.X, layout), np.arange(shard.X.shape[0])
    gram = shard.kept["gram"] = TiledGram(space, shard.job)
    return gram.locality is not None


def _grow(shard: Shard, workers: int) -> Array | None:
    """The cuts of a tree for all the rows, grown on this worker's rows, which are a fair sample."""
    locality = shard.kept["gram"].locality
    return locality.tree(max(1, BOX // 2 // workers))[1] if locality else None


def _rank(shard: Shard, cuts: Array) -> Array:
    return ranks_in(cuts, shard.kept["gram"].rows)


def _multiply(shard: Shard, sources: Packed, weights: Array, targets: Array | None) -> Array:
    """The product on these targets; None stands for the last ones."""
    if targets is not None:
        shard.kept["strip"] = shard.kept["gram"].packed_strip(targets, sources.values.dtype.type)
    return np.asarray(shard.kept["strip"](lambda: [(np.arange(sources.rows), sources)], weights))


def _places(known: Array, rows: Array) -> Array | None:
    """Where the rows are in a sorted array, if they all are."""
    places = known.searchsorted(rows).clip(max=known.size - 1)
    return places if known.size and (known[places] == rows).all() else None


class FetchedRows(Rows):
    """Rows that stay on the workers. The client has their lengths, and fetches those that it packs."""

    def __init__(self, shards: Shards, layout: Layout) -> None:
        self.shards, self.layout, self.piece = shards, layout, PIECE
        self.count, self.features = shards.shape
        self.X = np.empty((0, self.features))
        self._lock = threading.Lock()  # pieces are packed side by side, and the shards take one thread at a time
        self._last: tuple[Array, Rows] | None = None  # a round packs the same rows twice, and then some of them
        norms, terms, stored = zip(*shards.ask(_lay_out, [(layout,)] * shards.count), strict=True)
        self.norms, self.terms, self.stored = shards.joined(norms), max(terms), float(np.mean(stored))

    def pack(self, rows: Array, dtype: FloatType, as_panels: bool) -> Packed:
        with self._lock:
            if self._last is None or (places := _places(self._last[0], rows)) is None:
                known = np.sort(rows)
                self._last, places = (known, Rows(self.shards[known], self.layout)), known.searchsorted(rows)
            fetched = self._last[1]
        return fetched.pack(places, dtype, as_panels)


def fetched_space(kernel: Kernel, shards: Shards, members: Array) -> Space:
    layout = Layout.choose(shards, members, kernel.name in ("rbf", "laplacian"))
    return Space(kernel, FetchedRows(shards, layout), members)


class ShardedGram(TiledGram):
    """The workers compute the products. The client computes the blocks, which are small, and the rounding bounds."""

    is_thread_safe = False

    def __init__(self, space: Space, shards: Shards, job: Job) -> None:
        if space.direct and isinstance(space.centred_rows, FetchedRows):  # the space has chosen another layout
            space.rows = FetchedRows(shards, space.rows.layout)
        super().__init__(space, job)
        self._shards = shards

    def caches(self, rows: Array, reused: bool) -> bool:
        return False

    def sharpened(self) -> "ShardedGram | None":
        sharper = super().sharpened()
        return ShardedGram(sharper.space, self._shards, self.job) if sharper else None

    def _send_space(self) -> bool:
        bare, shards = copy.copy(self.space), self._shards
        bare.__dict__ = {key: item for key, item in vars(bare).items() if not isinstance(item, Rows | np.ndarray)}
        shards.in_use = (self.space, None)
        return any(shards.ask(_adopt, [(bare, self.rows.layout)] * shards.count))

    @cached_property
    def locality(self) -> Any:
        """Each worker has its own. The client needs only to know whether any skips entries, which takes a message."""
        return self._send_space()

    def ranks(self) -> Array | None:
        return self._ranks

    @cached_property
    def _ranks(self) -> Array | None:
        shards = self._shards
        if not isinstance(self.rows, FetchedRows):
            return TiledGram(self.space, self.job).ranks()
        if not self.locality or (cuts := shards.ask(_grow, [(shards.count,)])[0]) is None:
            return None
        return shards.joined(shards.ask(_rank, [(cuts,)] * shards.count))

    def strip(self, targets: Array, dtype: FloatType) -> Strip:
        shards = self._shards
        shares, back = shards.split(targets)

        def product(sources: Array, weights: Array) -> Array:
            # The workers keep one space and one set of targets, and are sent either only when it changes.
            if shards.in_use[0] is not self.space:
                self._send_space()
            totals = np.zeros(targets.size)
            for piece in self.space.source_pieces(np.arange(sources.size)):
                guests, known = self.rows.pack(sources[piece], dtype, False), shards.in_use[1] is shares
                shards.in_use = (self.space, shares)
                messages = [(guests, weights[piece], None if known else share) for share in shares]
                totals += np.concatenate(shards.ask(_multiply, messages))
            return np.asarray(totals[back])

        return product
