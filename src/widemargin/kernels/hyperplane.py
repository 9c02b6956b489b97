"""The linear kernel's Gram operator: K β = X (Xᵀβ) costs the rows plus the sources, not their product."""

import numpy as np

from widemargin.kernels.computed import TiledGram
from widemargin.kernels.gram import Strip, length_of
from widemargin.kernels.packing import FloatType, Matrix
from widemargin.kernels.tiles import Packed
from widemargin.runtime.compiler import Array, compiled, inlined, summing
from widemargin.runtime.sums import two_sum

SPLITTER = 2.0**27 + 1  # cuts a float64 into halves whose products are exact


@inlined
def _add_product(high: Array, low: Array, at: int, left: float, right: float) -> None:
    """high + low += left * right, with both rounding errors kept in `low` (Dekker's product, Knuth's sum)."""
    left_high, right_high = left * SPLITTER - (left * SPLITTER - left), right * SPLITTER - (right * SPLITTER - right)
    left_low, right_low = left - left_high, right - right_high
    product = left * right
    lost = left_high * right_high - product + left_high * right_low + left_low * right_high + left_low * right_low
    high[at], error = two_sum(high[at], product)
    low[at] += lost + error


@compiled
def _combine(rows: Packed, weights: Array, high: Array, low: Array) -> None:
    for row in range(rows.rows):
        weight = weights[row]
        if rows.starts.size:
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                _add_product(high, low, rows.columns[entry], weight, rows.values[entry])
        else:
            values = rows.values[row * rows.features :]
            for feature in range(rows.features):
                _add_product(high, low, feature, weight, values[feature])


@summing
def _project(rows: Packed, normal: Array) -> Array:
    scores = np.empty(rows.rows)
    for row in range(rows.rows):
        total = 0.0
        if rows.starts.size:
            for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
                total += rows.values[entry] * normal[rows.columns[entry]]
        else:
            values = rows.values[row * rows.features :]
            for feature in range(rows.features):
                total += values[feature] * normal[feature]
        scores[row] = total
    return scores


class LinearGram(TiledGram):
    def _normal(self, sources: Array, weights: Array) -> Array:
        """w = Σ β x, in twice the working precision: at a large C its terms are huge, and nearly all cancel."""
        high, low = np.zeros(self.rows.features), np.zeros(self.rows.features)
        for piece in self.rows.pieces(np.arange(sources.size)):
            _combine(self.rows.pack(sources[piece], np.float64, as_panels=False), weights[piece], high, low)
        return high + low

    def hyperplane(self, sources: Array, weights: Array) -> tuple[Array, float]:
        normal = self._normal(sources, weights)
        return normal, -float((normal * self.rows.layout.shift).sum())

    def caches(self, rows: Array, reused: bool) -> bool:
        return False

    def portable_space(self) -> None:
        return None

    def strip(self, targets: Array, dtype: FloatType) -> Strip:
        packed = self.packed(targets, np.float64, as_panels=False)

        def product(sources: Array, weights: Array) -> Array:
            self.job.workers.check()
            normal = self._normal(sources, weights)
            return np.concatenate([_project(piece, normal) for piece in packed()])

        return product

    def product_time(self, sources: int, targets: int) -> float:
        return (targets + 5 * sources) * (2 + 0.4 * self.rows.stored)

    def noise(self, sources: Array, weights: Array, targets: Array) -> Array:
        return np.asarray(2.0**-53 * length_of(self._normal(sources, weights)) * np.sqrt(self.rows.norms[targets]))

    def factor(self, rows: Array) -> Matrix:
        return self.rows.shifted(rows)

    def factor_shape(self) -> tuple[int, float]:
        return self.rows.features, self.rows.stored
