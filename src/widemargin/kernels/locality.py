"""Skipping RBF values that a bound on the distance shows to be negligible.

At a large gamma most pairs of rows are too far apart to matter. With the targets in the order of a k-d tree,
each run of them fits a small box, and a source that is far from the box is far from every row in it.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from widemargin.kernels.layout import Rows
from widemargin.kernels.packing import FloatType, pack_dense
from widemargin.kernels.tiles import BOX, Packed
from widemargin.runtime.compiler import Array, compiled, frozen
from widemargin.runtime.lanes import filled, fma, larger, load, smaller, store, width


def negligible(dtype: FloatType) -> float:
    """The largest entry that may be skipped."""
    return 2.0**-30 if dtype is np.float32 else 2.0**-43


@compiled
def _order(points: Array, order: Array, leaf: int, cuts: Array) -> Array:
    """Cut at the middle of the range of the feature that varies most in a sample, again and again.

    Node n of the tree is recorded in `cuts[n]`: a feature, a value, and the first of its two children; or, for a
    leaf, -1, 0 and the place in the order at which it starts.
    """
    pending, depth, nodes = np.empty((order.size + 1, 3), np.int64), 1, 1
    pending[0, 0], pending[0, 1], pending[0, 2] = 0, order.size, 0
    while depth:
        depth -= 1
        first, last, node = pending[depth, 0], pending[depth, 1], cuts[pending[depth, 2]]
        stride, best, axis, middle = max(1, (last - first) // 32), 0.0, 0, 0.0
        for feature in range(points.shape[1] if last - first > leaf else 0):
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
        node[0], node[1], node[2] = -1, 0, first
        if first < cut < last:
            node[0], node[1], node[2] = axis, middle, nodes
            pending[depth, 1], pending[depth, 2] = cut, nodes
            pending[depth + 1, 0], pending[depth + 1, 1], pending[depth + 1, 2] = cut, last, nodes + 1
            depth, nodes = depth + 2, nodes + 2
    return cuts[:nodes]


@compiled
def _leaves(points: Array, cuts: Array, places: Array) -> None:
    for row in range(places.size):
        node = cuts[0]
        while node[0] >= 0:
            node = cuts[int(node[2]) + (points[row, int(node[0])] >= node[1])]
        places[row] = node[2]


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


@compiled
def _densify(rows: Packed, points: Array) -> None:
    for row in range(rows.rows):
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            points[row, rows.columns[entry]] = rows.values[entry]


def _as_points(rows: Packed) -> Array:
    if not rows.starts.size:
        return rows.values.reshape(rows.rows, -1).astype(np.float32, copy=False)
    _densify(rows, points := np.zeros((rows.rows, rows.features), np.float32))
    return points


def _pieces_as_points(rows: Rows) -> Iterator[tuple[slice, Array]]:
    for piece in rows.pieces(np.arange(rows.count), most=4096):
        yield slice(piece[0], piece[-1] + 1), _as_points(rows.pack(piece, np.float32, as_panels=False))


def ranks_in(cuts: Array, rows: Rows) -> Array:
    """Each row's place in a tree that was grown elsewhere."""
    places = np.empty(rows.count, np.int64)
    for piece, points in _pieces_as_points(rows):
        _leaves(points, cuts, places[piece])
    return places


class Locality:
    def __init__(self, rows: Rows, members: Array, gamma: float) -> None:
        self._gamma, self._members, points = gamma, members, np.empty((rows.count, rows.features), np.float32)
        for piece, part in _pieces_as_points(rows):
            points[piece] = part
        self._points = frozen(points)

    def tree(self, leaf: int) -> tuple[Array, Array]:
        """The members in the order of a tree with leaves of about this size, and its cuts."""
        order = self._members.copy()
        return order, _order(self._points, order, leaf, np.empty((2 * order.size, 3)))

    @cached_property
    def ranks(self) -> Array:
        ranks = np.zeros(len(self._points), np.int64)
        ranks[self.tree(BOX // 2)[0]] = np.arange(self._members.size)
        return ranks

    def arrange(self, targets: Array) -> tuple[Array, Array]:
        """The order to put the targets in, and the box of each run of them."""
        order = np.argsort(self.ranks[targets])
        boxes = np.empty((-(-targets.size // BOX), 2, self._points.shape[1]), np.float32)
        _bound(self._points, targets[order], boxes)
        return order, boxes

    def clearances(self, sources: Packed, boxes: Array) -> Array:
        """Boxes by sources: positive where the source's entries are negligible throughout the box."""
        points, origin, dtype = frozen(_as_points(sources)), np.zeros(sources.features), sources.values.dtype.type
        packed = pack_dense(points, np.arange(sources.rows), origin, np.zeros(sources.rows), np.float32, as_panels=True)
        clearances = np.empty((len(boxes), packed.norms.size), np.float32)
        reach = -1.001 * math.log(negligible(dtype)) / self._gamma  # with room for float32's rounding of the points
        _clearances(packed.values, boxes, reach, clearances)
        return clearances
