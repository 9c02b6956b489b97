"""The Gram operator: all that the solver knows of the data, the kernel and the hardware.

Callers ask a Gram what it can do, and never test its type. Four methods are required; the rest have defaults.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg.blas import dnrm2

from widemargin.kernels.packing import FloatType, Matrix
from widemargin.runtime.compiler import Array
from widemargin.runtime.robust import is_far_longer, is_wild

if TYPE_CHECKING:
    from widemargin.kernels.computed import Space

Strip = Callable[[Array, Array], Array]
"""(sources, weights) -> K[targets, sources] @ weights, in float64, for the targets that the strip was made for."""

Filler = Callable[[Array, Array], None]
"""(block, sources) writes K[sources, targets] to the block, for the targets that the filler was made for."""


def length_of(vector: Array) -> float:
    """The Euclidean norm, even where the squares would overflow or vanish."""
    return float(dnrm2(vector))


class Gram(ABC):
    """The matrix K of kernel values between the rows of a data set, never formed whole. Indices name those rows."""

    cost: float
    """The time of one float32 entry, in units of one feature of a dense product."""

    block_discount = 1.0
    """How many times cheaper an entry is in one large block than in several rounds on parts of it."""

    mirrors = False
    """Whether K[j, i] is K[i, j] to the last bit, and copying it is far cheaper than computing it."""

    is_thread_safe = True
    """Whether several threads may use it at once."""

    lengths: Array | None = None
    """Each row's length in feature space, to within a common factor. None for a kernel of distances."""

    # Entries and products

    @abstractmethod
    def block(self, sources: Array, targets: Array, dtype: FloatType) -> Array:
        """K[sources, targets], with finite filler in the columns that round it up to whole lanes.

        Pass one array as both, and an operator that `mirrors` computes only half.
        """

    @abstractmethod
    def strip(self, targets: Array, dtype: FloatType) -> Strip:
        """Prepare for products on these targets, from entries of this type. The sums are always float64."""

    def filler(self, targets: Array, dtype: FloatType) -> Filler:
        """Prepare to compute many blocks on these targets."""
        return lambda block, sources: np.copyto(block, self.block(sources, targets, dtype))

    def square(self, rows: Array) -> Array:
        """K[rows, rows] in float64, without filler."""
        return self.block(rows, rows, np.float64)[:, : rows.size]

    def diagonal(self, rows: Array) -> Array:
        return np.concatenate([self.square(rows[at : at + 32]).diagonal() for at in range(0, rows.size, 32)])

    def product(self, sources: Array, weights: Array, targets: Array, dtype: FloatType = np.float64) -> Array:
        """K[targets, sources] @ weights, once."""
        used = np.flatnonzero(weights)
        if not used.size or not targets.size:
            return np.zeros(targets.size)
        return self.strip(targets, dtype)(sources[used], weights[used])

    def product_time(self, sources: int, targets: int) -> float:
        """An estimate of a product's nanoseconds on a typical core."""
        return sources * targets * self.cost / 128

    # Sizes and errors

    @abstractmethod
    def rounding(self, sources: Array, weights: Array, targets: Array, dtype: FloatType) -> Array:
        """For each target, a bound on the error that entries of this type leave in a product."""

    @abstractmethod
    def noise(self, sources: Array, weights: Array, targets: Array) -> Array:
        """For each target, the error to expect in a float64 product. It is far below the bound."""

    def wild_rows(self, rows: Array) -> Array:
        """The positions of the rows that are so long that their rounding errors swamp the other rows' values."""
        return rows[:0] if self.lengths is None else is_far_longer(self.lengths[rows]).nonzero()[0]

    def sample(self, rows: Array, most: int) -> Array:
        """The square of K on at most so many of the rows, without those whose values are wildly large."""
        square = self.square(rows[:: -(-rows.size // most)])
        if self.lengths is None:
            return square
        sizes = np.abs(square.diagonal())
        usual = ~(is_wild(sizes) | is_far_longer(np.sqrt(sizes)))
        return square[usual][:, usual]

    def magnitude(self, rows: Array) -> float:
        """The typical size of a kernel value: the largest in a sample without wild rows, or 1 if all are zero."""
        return float(np.abs(self.sample(rows, 64)).max()) or 1.0

    # Other forms of the operator

    def with_gamma(self, gamma: float) -> "Gram":
        """The same rows, not copied, under another gamma. A kernel without a gamma stays as it is."""
        return self

    def sharpened(self) -> "Gram | None":
        """The same matrix with less `noise`, at more cost, if there is such a form."""
        return None

    def caches(self, rows: Array, reused: bool) -> bool:
        """Whether it pays to keep entries among these rows. They are `reused` if several problems will need them."""
        return False

    def cached(self, rows: Array, reused: bool) -> "Gram":
        """The operator for problems on these rows: one with a cache if it `caches`, and otherwise this one."""
        return self

    def portable_space(self) -> "Space | None":
        """The formula and its rows, if a GPU or a cluster could take over the products."""
        return None

    # Structure that some kernels have

    def ranks(self) -> Array | None:
        """If most entries are negligible: each row's place in an order that keeps together the rows that interact."""
        return None

    def factor_shape(self) -> tuple[int, float] | None:
        """The columns of `factor`, and its stored entries in a row; None unless the kernel has a factor at hand."""
        return None

    def factor(self, rows: Array) -> Matrix:
        """F such that K[rows, rows] = F Fᵀ, if there is a `factor_shape`."""
        raise NotImplementedError

    def hyperplane(self, sources: Array, weights: Array) -> tuple[Array, float] | None:
        """With the linear kernel: the normal vector w and the offset b such that Σ weight k(source, x) = w·x + b."""
        return None
