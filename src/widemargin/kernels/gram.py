"""The Gram operator: all that the solver knows of the data, the kernel and the hardware."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array
from widemargin.runtime.robust import is_wild

COSTLY = 200  # an entry's cost: past it, computing one takes several times as long as moving one

Strip = Callable[[Array, Array], Array]
"""(sources, weights) -> K[targets, sources] @ weights, in float64, for the targets that the strip was made for."""

Filler = Callable[[Array, Array], None]
"""(block, sources) writes K[sources, targets] to the block, for the targets that the filler was made for."""


def is_far_longer(lengths: Array) -> Array:
    """Which rows are over a thousand times as long as the median row. Unlike `is_wild`, it allows for many."""
    positive = lengths[lengths > 0]
    median = np.partition(positive, (positive.size - 1) // 2)[(positive.size - 1) // 2] if positive.size else 0
    return np.asarray(lengths > 1000 * median)


class Gram(ABC):
    """The matrix K of kernel values between the rows of a data set, never formed whole. Indices name those rows."""

    cost: float
    """The time of one float32 entry, in units of one feature of a dense product."""

    whole_work = 2**25
    """Entries x cost, up to which one whole block is cheaper than several rounds on parts of it."""

    mirrors = False
    """Whether K[j, i] is K[i, j] to the last bit, and copying it is far cheaper than computing it."""

    @abstractmethod
    def block(self, sources: Array, targets: Array, dtype: Any) -> Array:
        """K[sources, targets], with finite filler in the columns that round it up to whole lanes.

        Pass one array as both, and an operator that `mirrors` computes only half.
        """

    @abstractmethod
    def strip(self, targets: Array, dtype: Any) -> Strip:
        """Prepare for products on these targets, from entries of this type. The sums are always float64."""

    @abstractmethod
    def rounding(self, sources: Array, weights: Array, targets: Array, dtype: Any) -> Array:
        """For each target, a bound on the error that entries of this type leave in a product."""

    @abstractmethod
    def noise(self, sources: Array, weights: Array, targets: Array) -> float:
        """The error to expect in a float64 product: no smaller violation can be told from zero."""

    def filler(self, targets: Array, dtype: Any) -> Filler:
        """Prepare to compute many blocks on these targets."""
        return lambda block, sources: np.copyto(block, self.block(sources, targets, dtype))

    def magnitude(self, rows: Array) -> float:
        """The typical size of a kernel value: the largest in a sample without wild rows, or 1 if all are zero."""
        return float(np.abs(self.sample(rows, 64)).max()) or 1.0

    def sample(self, rows: Array, most: int) -> Array:
        """The square of K on at most so many of the rows, without those whose values are wildly large."""
        square = self.square(rows[:: -(-rows.size // most)])
        sizes = np.abs(square.diagonal())
        usual = ~(is_wild(sizes) | is_far_longer(np.sqrt(sizes)))
        return square if usual.all() else square[usual][:, usual]

    def square(self, rows: Array) -> Array:
        """K[rows, rows] in float64, without filler."""
        return self.block(rows, rows, np.float64)[:, : rows.size]

    def sharpened(self) -> "Gram | None":
        """The same matrix with less `noise`, at more cost, if there is such a form."""
        return None

    def ranks(self) -> Array | None:
        """If most entries are negligible: each row's place in an order that keeps together the rows that interact."""
        return None

    def factor_shape(self) -> tuple[int, float] | None:
        """The columns of `factor`, and its stored entries in a row; None unless the kernel has a factor at hand."""
        return None

    def factor(self, rows: Array) -> Matrix:
        """F such that K[rows, rows] = F Fᵀ."""
        raise NotImplementedError

    def product_time(self, sources: int, targets: int) -> float:
        """Nanoseconds on a typical core. Choices rest on such estimates, never on a clock, so that fits repeat."""
        return sources * targets * self.cost / 128

    def product(self, sources: Array, weights: Array, targets: Array, dtype: Any = np.float64) -> Array:
        """K[targets, sources] @ weights, once."""
        used = np.flatnonzero(weights)
        if not used.size or not targets.size:
            return np.zeros(targets.size)
        return self.strip(targets, dtype)(sources[used], weights[used])
