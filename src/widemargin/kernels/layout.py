"""Whether rows are stored dense or sparse, and about which origin. Their values decide, not the input's format."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from widemargin.kernels.packing import FloatType, Matrix, dense_norms, pack_dense, pack_sparse, sparse_store
from widemargin.kernels.tiles import BOX, Packed
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array, frozen

SAMPLE = 101  # rows enough to tell a median and a density
PIECE = 2**21  # values packed at a time: bounds the memory, and the time of a compiled call


@dataclass(frozen=True)
class Layout:
    shift: Array
    sparse: bool

    @classmethod
    def choose(cls, X: Matrix, rows: Array, centre: bool) -> "Layout":
        """Centre on medians: unlike means they ignore outliers, subtract exactly, and keep sparse columns sparse."""
        sample = X[rows[:: -(-rows.size // SAMPLE)]]
        count, features = sample.shape
        shift = np.zeros(features)
        if scipy.sparse.issparse(sample):
            stored = np.bincount(sample.indices[sample.data != 0], minlength=features)
            common = np.flatnonzero(stored >= count // 2 + count % 2)
            rare, sample = stored.sum() - stored[common].sum(), sample[:, common].toarray()
        else:
            rare, common = 0, np.arange(features)
        if centre:
            shift[common] = np.sort(sample, axis=0)[count // 2]
        entries = rare + np.count_nonzero(sample != shift[common])
        return cls(shift, entries < thresholds.SPARSE_DENSITY * count * features)


class Rows:
    """A matrix seen through a layout."""

    def __init__(self, X: Matrix, layout: Layout, piece: int = PIECE) -> None:
        self.layout, self.piece = layout, piece
        self.count, self.features = X.shape
        self.X: Matrix = X if scipy.sparse.issparse(X) else frozen(X)
        if layout.sparse:
            self.store = sparse_store(self.X, layout.shift)
            self.norms = self.store.norms
            self.terms = int(np.diff(self.store.starts).max(initial=1))
            self.stored = max(1.0, self.store.values.size / max(1, self.count))
            return
        self.terms, self.stored = self.features, float(self.features)
        pieces = self.pieces(np.arange(self.count)) if scipy.sparse.issparse(X) else None
        parts = [self.X] if pieces is None else (self._densified(piece) for piece in pieces)
        self.norms = np.concatenate([np.empty(0), *(dense_norms(part, layout.shift) for part in parts)])

    def pieces(self, rows: Array, most: int = 2**16, values: int = PIECE) -> list[Array]:
        """Split rows into runs of bounded size, each of whole boxes, and so whole panels."""
        step = max(1, int(min(most, min(values, self.piece) / self.stored)) // BOX) * BOX
        return [rows[first : first + step] for first in range(0, rows.size, step)]

    def pack(self, rows: Array, dtype: FloatType, as_panels: bool) -> Packed:
        if self.layout.sparse:
            return pack_sparse(self.store, rows, dtype)
        X, norms = self.X, self.norms[rows]
        if not isinstance(X, np.ndarray):
            X, rows = self._densified(rows), np.arange(rows.size)
        return pack_dense(X, rows, self.layout.shift, norms, dtype, as_panels)

    def shifted(self, rows: Array) -> Matrix:
        """The rows less the shift, as a float64 array or CSR matrix."""
        packed = self.pack(rows, np.float64, as_panels=False)
        if self.layout.sparse:
            return scipy.sparse.csr_array((packed.values, packed.columns, packed.starts), (rows.size, self.features))
        return packed.values.reshape(-1, self.features)

    def _densified(self, rows: Array) -> Array:
        return frozen(self.X[rows].toarray(), np.float64)
