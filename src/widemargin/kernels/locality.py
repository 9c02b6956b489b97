"""Skipping RBF values that are provably negligible.

At a large gamma most pairs of rows are too far apart to matter. With the targets in the order of a k-d tree,
each run of them fits a small box, and a source that is far from the box is far from every row in it.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse

from widemargin.kernels.layout import Rows
from widemargin.kernels.packing import pack_dense
from widemargin.kernels.tiles import BOX
from widemargin.runtime.compiler import Array, compiled, frozen
from widemargin.runtime.lanes import filled, fma, larger, load, smaller, store, width

MOST_FEATURES = 128  # in more dimensions a box bounds little
LEAST_ROWS = 8000


def negligible(dtype: Any) -> float:
    """The largest entry that may be skipped."""
    return 2.0**-30 if dtype is np.float32 else 2.0**-43


@compiled
def _order(points: Array, order: Array) -> None:
    """Cut at the middle of the range of the feature that varies most in a sample, again and again."""
    pending, depth = np.empty((order.size + 1, 2), np.int64), 1
    pending[0, 0], pending[0, 1] = 0, order.size
    while depth:
        depth -= 1
        first, last = pending[depth, 0], pending[depth, 1]
        stride, best, axis, middle = max(1, (last - first) // 32), 0.0, 0, 0.0
        for feature in range(points.shape[1] if last - first > BOX // 2 else 0):
            low, high, total, squares, count = np.inf, -np.inf, 0.0, 0.0, 0
            for place in range(first, last, stride):
                value = points[order[place], feature]
                low, high, count = min(low, value), max(high, value), count + 1
                total, squares = total + value, squares + value * value
            # Weighting by the range cuts first along the gaps that rare values of an indicator leave.
            score = (high - low) ** 6 * (squares - total * total / count)
            if score > best:
                best, axis, middle = score, feature, (low + high) / 2
        cut = first
        for place in range(first, last if best else first):
            if points[order[place], axis] < middle:
                order[cut], order[place], cut = order[place], order[cut], cut + 1
        if first < cut < last:
            pending[depth, 1], pending[depth + 1, 0], pending[depth + 1, 1], depth = cut, cut, last, depth + 2


@compiled
def _bound(points: Array, rows: Array, boxes: Array) -> None:
    for place in range(rows.size):
        point, low, high = points[rows[place]], boxes[place // BOX, 0], boxes[place // BOX, 1]
        for feature in range(point.size):
            value = point[feature]
            low[feature] = value if value < low[feature] or not place % BOX else low[feature]
            high[feature] = value if value > high[feature] or not place % BOX else high[feature]


@compiled
def _clearances(panels: Array, boxes: Array, reach: float, clearances: Array) -> None:
    """The squared distance from each box to each source, less the reach."""
    lanes, features, padded = width(panels), boxes.shape[2], clearances.shape[1]
    for first in range(0, padded, lanes):
        for box in range(len(boxes)):
            total, low, high = filled(panels, -reach), boxes[box, 0], boxes[box, 1]
            for feature in range(features):
                value = load(panels, first * features + feature * lanes)
                gap = value - smaller(larger(value, low[feature]), high[feature])
                total = fma(gap, gap, total)
            store(clearances, box * padded + first, total)


class Locality:
    def __init__(self, rows: Rows, members: Array, gamma: float) -> None:
        self._gamma, points = gamma, np.empty((rows.count, rows.features), np.float32)
        for piece in rows.pieces(np.arange(rows.count), most=4096):
            part = rows.shifted(piece)
            points[piece] = part.toarray() if scipy.sparse.issparse(part) else part
        self._points, order = frozen(points), members.copy()
        _order(self._points, order)
        self.ranks = np.zeros(rows.count, np.int64)
        self.ranks[order] = np.arange(order.size)

    def arrange(self, targets: Array) -> tuple[Array, Array]:
        """The order to put the targets in, and the box of each run of them."""
        order = np.argsort(self.ranks[targets])
        boxes = np.empty((-(-targets.size // BOX), 2, self._points.shape[1]), np.float32)
        _bound(self._points, targets[order], boxes)
        return order, boxes

    def clearances(self, sources: Array, boxes: Array, dtype: Any) -> Array:
        """Boxes by sources: positive where the source's entries are negligible throughout the box."""
        origin, no_norms = np.zeros(boxes.shape[2]), np.zeros(sources.size)
        packed = pack_dense(self._points, sources, origin, no_norms, np.float32, as_panels=True)
        clearances = np.empty((len(boxes), packed.norms.size), np.float32)
        reach = -1.001 * math.log(negligible(dtype)) / self._gamma  # with room for float32's rounding of the points
        _clearances(packed.values, boxes, reach, clearances)
        return clearances
