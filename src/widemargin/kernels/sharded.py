"""The Gram operator on a cluster: each worker computes its own rows' share of a product, with the usual tiles."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.kernels.gram import Strip
from widemargin.kernels.kernel import Kernel
from widemargin.kernels.layout import PIECE, Layout, Rows
from widemargin.kernels.locality import Locality
from widemargin.kernels.packing import Matrix
from widemargin.kernels.shards import Shard, Shards
from widemargin.kernels.tiled import NO_SKIPPING, NO_WEIGHTS, Space, TiledGram
from widemargin.kernels.tiles import BOX, Packed
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job


def _lay_out(shard: Shard, layout: Layout) -> tuple[Array, int, float]:
    rows = Rows(shard.X, layout)
    return rows.norms, rows.terms, rows.stored


def _adopt(shard: Shard, space: Space, layout: Layout) -> bool:
    """Take the client's space, so that all evaluate one form of the formula. Returns whether it will skip entries."""
    space.rows, space.members = Rows(shard.X, layout), np.arange(shard.X.shape[0])
    gram = shard.kept["gram"] = ShareGram(space, shard.job)
    return gram.skips


def _multiply(shard: Shard, sources: Matrix, weights: Array, targets: Array | None, dtype: Any) -> Array:
    """The product on these targets; None stands for the last ones."""
    if targets is not None:
        shard.kept["strip"] = shard.kept["gram"].guest_strip(targets, dtype)
    return np.asarray(shard.kept["strip"](sources, weights))


class ShareGram(TiledGram):
    """On a worker. Its own rows are the targets, and the sources are guests: shifted rows that come with each call."""

    @property
    def skips(self) -> bool:
        return self._locality is not None

    def guest_strip(self, targets: Array, dtype: Any) -> Callable[[Matrix, Array], Array]:
        space, origin = self.space, Layout(np.zeros(self.rows.features), self.rows.layout.sparse)
        order, boxes = self._locality.arrange(targets) if self._locality else (np.arange(targets.size), None)
        panels = self.packed(targets[order], dtype, as_panels=True)

        def product(sources: Matrix, weights: Array) -> Array:
            guests, everyone = Rows(sources, origin), np.arange(weights.size)
            piece = (guests.pack(everyone, dtype, as_panels=False), NO_WEIGHTS._replace(values=weights))
            places = None if boxes is None else Locality(guests, everyone[:1], space.kernel.gamma)
            totals, first = np.empty(targets.size), 0
            for packed in panels():
                clearances = NO_SKIPPING
                if places and boxes is not None:
                    clearances = places.clearances(everyone, boxes[first // BOX :][: -(-packed.rows // BOX)], dtype)
                totals[order[first : first + packed.rows]] = space.multiply(
                    [(*piece, clearances)], packed, 1, self.job
                )[0]
                first += packed.rows
            return totals

        return product


class FetchedRows(Rows):
    """Rows that stay on the workers. The client has their lengths, and fetches those that it packs."""

    def __init__(self, shards: Shards, layout: Layout) -> None:
        self.shards, self.layout, self.piece = shards, layout, PIECE
        self.count, self.features = shards.shape
        self.X = np.empty((0, self.features))
        norms, terms, stored = zip(*shards.ask(_lay_out, [(layout,)] * shards.count), strict=True)
        self.norms, self.terms, self.stored = shards.joined(norms), max(terms), float(np.mean(stored))

    def pack(self, rows: Array, dtype: Any, as_panels: bool) -> Packed:
        return Rows(self.shards[rows], self.layout).pack(np.arange(rows.size), dtype, as_panels)


def fetched_space(kernel: Kernel, shards: Shards, members: Array) -> Space:
    layout = Layout.choose(shards, members, kernel.name in ("rbf", "laplacian"))
    return Space(kernel, FetchedRows(shards, layout), members)


class ShardedGram(TiledGram):
    """Blocks, which are small, and the rounding bounds are the client's. One thread at a time may use it."""

    def __init__(self, space: Space, shards: Shards, job: Job) -> None:
        if space.direct and isinstance(space.centred_rows, FetchedRows):  # the space has chosen another layout
            space.rows = FetchedRows(shards, space.rows.layout)
        super().__init__(space, job)
        self._shards, self._whole = shards, TiledGram(space, job)

    def sharpened(self) -> "ShardedGram | None":
        sharper = super().sharpened()
        return ShardedGram(sharper.space, self._shards, self.job) if isinstance(sharper, TiledGram) else None

    def _send_space(self) -> bool:
        bare, shards = copy.copy(self.space), self._shards
        bare.__dict__ = {key: item for key, item in vars(bare).items() if not isinstance(item, Rows | np.ndarray)}
        shards.in_use = (self.space, None)
        return any(shards.ask(_adopt, [(bare, self.rows.layout)] * shards.count))

    @cached_property
    def _locality(self) -> Any:
        """Each worker has its own. The rounding bounds need only know whether any skips entries."""
        return self._send_space()

    def ranks(self) -> Array | None:
        """Only a client that has the rows can order them."""
        return None if isinstance(self.rows, FetchedRows) else self._whole.ranks()

    def strip(self, targets: Array, dtype: Any) -> Strip:
        shards = self._shards
        shares, back = shards.split(targets)

        def product(sources: Array, weights: Array) -> Array:
            # The workers keep one space and one set of targets, and are sent either only when it changes.
            if shards.in_use[0] is not self.space:
                self._send_space()
            totals = np.zeros(targets.size)
            for piece in self.space.source_pieces(np.arange(sources.size)):
                guests, known = self.rows.shifted(sources[piece]), shards.in_use[1] is shares
                shards.in_use = (self.space, shares)
                messages = [(guests, weights[piece], None if known else share, dtype) for share in shares]
                totals += np.concatenate(shards.ask(_multiply, messages))
            return np.asarray(totals[back])

        return product
