"""Kernel values on a GPU, written against the array namespace: CuPy there, and NumPy in the tests.

Entries come from matrix products, whose rounding depends on the batch. The solver's float32 bound counts on an entry
being the same each time, so that its error leaves when a coefficient returns. So all is float64 here, and the
certificate recomputes every row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import scipy.sparse

from widemargin.kernels import tiles
from widemargin.kernels.computed import Space, TiledGram
from widemargin.kernels.gram import Gram, Strip
from widemargin.kernels.kernel import Kernel
from widemargin.kernels.packing import FloatType, Matrix, empty_block
from widemargin.model.expansion import Expansion
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job

TILE_BYTES = 2**29  # enough to fill a large card; its temporaries take a few times more

Resident = Any  # an array in the GPU's memory


class NoDeviceError(OSError):
    """A GPU was asked for, and there is none to use."""


@dataclass(frozen=True)
class Device:
    xp: ModuleType  # the array namespace
    to_host: Callable[[Resident], Array]
    free_bytes: Callable[[], int]

    def afford(self, size: float, share: float, job: Job) -> int:
        """As many of `size` bytes as a share of the free memory, and of `cache_size`, allows."""
        return int(min(size if job.cache_size is None else job.afford(size, share), share * self.free_bytes()))


def cuda() -> Device:
    try:
        import cupy
    except ImportError:
        raise NoDeviceError("device='cuda' needs an NVIDIA GPU and CuPy: pip install 'widemargin[cuda]'") from None
    try:
        cupy.zeros(1)
    except RuntimeError as error:
        raise NoDeviceError(f"device='cuda' found no GPU to use: {error}") from None
    pool = cupy.get_default_memory_pool()
    return Device(cupy, cupy.asnumpy, lambda: cupy.cuda.Device().mem_info[0] + pool.free_bytes())


def _upload(device: Device, X: Matrix, shift: Array) -> Resident:
    """The rows less the shift, dense and in float64."""
    if (size := 8 * X.shape[0] * X.shape[1]) > (free := device.free_bytes()):
        raise MemoryError(f"The dense rows need {size / 2**30:,.2f} GiB, and the GPU has {free / 2**30:,.2f} GiB free.")
    xp, step = device.xp, max(1, 2**22 // X.shape[1])
    rows, origin = xp.empty(X.shape, dtype=xp.float64), xp.asarray(shift)
    for first in range(0, X.shape[0], step):
        piece = X[first : first + step]
        rows[first : first + step] = xp.asarray(piece.toarray() if scipy.sparse.issparse(piece) else piece) - origin
    return rows


def _pairings(xp: ModuleType, pairing: int, left: Resident, right: Resident) -> Resident:
    if pairing in (tiles.PRODUCT, tiles.EXPANDED_SQUARE):
        sums = left @ right.T
        if pairing == tiles.EXPANDED_SQUARE:
            sums *= -2
            sums += xp.einsum("ij,ij->i", left, left)[:, None]
            sums += xp.einsum("ij,ij->i", right, right)
            xp.maximum(sums, 0, out=sums)
        return sums
    sums = xp.zeros((len(left), len(right)), dtype=xp.float64)
    for feature in range(left.shape[1]):
        x, z = left[:, feature, None], right[:, feature]
        if pairing == tiles.MINIMUM:
            sums += xp.minimum(x, z)
        elif pairing == tiles.CHI_SQUARED:
            sums += (x - z) ** 2 / xp.where(x + z > 0, x + z, 1)
        else:
            sums += xp.abs(x - z) if pairing == tiles.ABSOLUTE else (x - z) ** 2
    return sums


def _entries(xp: ModuleType, formula: tiles.Formula, left: Resident, right: Resident) -> Resident:
    values = _pairings(xp, formula.pairing, left, right)
    if formula.outer == tiles.DECAY:
        values *= -formula.gamma
        return xp.exp(values, out=values)
    values *= formula.gamma
    values += formula.coef0
    return xp.tanh(values, out=values) if formula.outer == tiles.TANH else values**formula.degree


class DeviceGram(Gram):
    """Like `CachedGram`, it keeps the rows of K that products use, until its room is full."""

    is_thread_safe = False  # A GPU takes one product at a time.

    def __init__(self, host: TiledGram, device: Device, caches: bool = True, rows: Resident = None) -> None:
        self._host, self._device, self.cost, space = host, device, host.cost, host.space
        self._rows = _upload(device, space.rows.X, space.rows.layout.shift) if rows is None else rows
        self.lengths, (count, features) = host.lengths, self._rows.shape
        self._tile = device.afford(TILE_BYTES, 0.05, host.job) // 8
        worth = caches and features >= thresholds.DEVICE_CACHED_FEATURES
        room = device.afford(8 * count * count, 0.4, host.job) // (8 * count) if worth else 0
        self._cache = device.xp.empty((room, count), dtype=device.xp.float64)
        self._slots, self._used = np.full(count, -1), 0

    def with_gamma(self, gamma: float) -> "DeviceGram":
        return self._derived(self._host.with_gamma(gamma))

    def sharpened(self) -> Gram | None:
        sharper = self._host.sharpened()
        return self._derived(sharper) if sharper else None

    def _derived(self, host: TiledGram) -> "DeviceGram":
        """It shares the resident rows if it can. A search holds one for each gamma, so these keep no cache."""
        rows = self._rows if host.space.direct == self._host.space.direct else None
        return DeviceGram(host, self._device, caches=False, rows=rows)

    def _pieces(self, count: int, width: int) -> list[slice]:
        step = max(1, self._tile // max(width, self._rows.shape[1]))
        return [slice(first, min(first + step, count)) for first in range(0, count, step)]

    def _take(self, rows: Array) -> Resident:
        return self._rows[self._device.xp.asarray(rows)]

    def _values(self, sources: Array, targets: Resident) -> Resident:
        self._host.job.workers.check()
        return _entries(self._device.xp, self._host.space.formula, self._take(sources), targets)

    def block(self, sources: Array, targets: Array, dtype: FloatType) -> Array:
        block, right = empty_block(sources.size, targets.size, dtype), self._take(targets)
        block[:, targets.size :] = 0
        for piece in self._pieces(sources.size, targets.size):
            block[piece, : targets.size] = self._device.to_host(self._values(sources[piece], right))
        return block

    def strip(self, targets: Array, dtype: FloatType) -> Strip:
        xp, right, columns = self._device.xp, self._take(targets), self._device.xp.asarray(targets)

        def product(sources: Array, weights: Array) -> Array:
            slots, totals = self._admit(sources), xp.zeros(targets.size, dtype=xp.float64)
            held, rest = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
            for piece in self._pieces(held.size, self._slots.size):
                totals += (xp.asarray(weights[held[piece]]) @ self._cache[xp.asarray(slots[held[piece]])])[columns]
            for piece in self._pieces(rest.size, targets.size):
                totals += xp.asarray(weights[rest[piece]]) @ self._values(sources[rest[piece]], right)
            return np.asarray(self._device.to_host(totals))

        return product

    def _admit(self, sources: Array) -> Array:
        missing = np.unique(sources[self._slots[sources] < 0])[: len(self._cache) - self._used]
        for piece in self._pieces(missing.size, self._slots.size):
            self._cache[self._used :][piece] = self._values(missing[piece], self._rows)
        self._slots[missing] = self._used + np.arange(missing.size)
        self._used += missing.size
        return np.asarray(self._slots[sources])

    def rounding(self, sources: Array, weights: Array, targets: Array, dtype: FloatType) -> Array:
        return np.full(targets.size, np.inf)

    def noise(self, sources: Array, weights: Array, targets: Array) -> Array:
        return self._host.noise(sources, weights, targets)


class DeviceExpansion(Expansion):
    """Prediction, with the support vectors and their weights resident."""

    def __init__(self, kernel: Kernel, vectors: Matrix, weights: Matrix, intercepts: Array, device: Device) -> None:
        super().__init__(weights, intercepts)
        space = Space.of(kernel, vectors, np.arange(vectors.shape[0]))
        self._device, self._formula, self._shift = device, space.formula, space.rows.layout.shift
        self._vectors = _upload(device, vectors, self._shift)
        self._dense_weights = _upload(device, weights, np.zeros(weights.shape[1])).T

    def _sums(self, batch: Matrix, job: Job) -> Array:
        values = _entries(self._device.xp, self._formula, self._vectors, _upload(self._device, batch, self._shift))
        return np.asarray(self._device.to_host(self._dense_weights @ values))

    def _plan(self, X: Matrix, job: Job) -> tuple[int, bool]:
        width = max(*self.weights.shape, self._shift.size)
        return max(1, self._device.afford(TILE_BYTES, 0.05, job) // (8 * width)), False
