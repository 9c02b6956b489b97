"""The linear kernel's Gram operator: K β = X (Xᵀβ) costs the rows plus the sources, not their product."""

import math
from typing import Any

import numpy as np

from widemargin.kernels.computed import TiledGram
from widemargin.kernels.gram import Strip
from widemargin.kernels.layout import Rows
from widemargin.kernels.packing import Matrix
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


def normal_vector(rows: Rows, sources: Array, weights: Array) -> Array:
    """w = Σ β x, in twice the working precision: at a large C its terms are huge, and nearly all cancel."""
    high, low = np.zeros(rows.features), np.zeros(rows.features)
    for piece in rows.pieces(np.arange(sources.size)):
        _combine(rows.pack(sources[piece], np.float64, as_panels=False), weights[piece], high, low)
    return high + low


class LinearGram(TiledGram):
    def strip(self, targets: Array, dtype: Any) -> Strip:
        packed = self.packed(targets, np.float64, as_panels=False)

        def product(sources: Array, weights: Array) -> Array:
            self.job.workers.check()
            normal = normal_vector(self.rows, sources, weights)
            return np.concatenate([_project(piece, normal) for piece in packed()])

        return product

    def product_time(self, sources: int, targets: int) -> float:
        return (targets + 5 * sources) * (2 + 0.4 * self.rows.stored)

    def noise(self, sources: Array, weights: Array, targets: Array) -> float:
        normal = normal_vector(self.rows, sources, weights)
        return 2.0**-53 * math.sqrt(self.rows.norms[targets].max()) * float(np.linalg.norm(normal))

    def factor(self, rows: Array) -> Matrix:
        return self.rows.shifted(rows)

    def factor_shape(self) -> tuple[int, float]:
        return self.rows.features, self.rows.stored
