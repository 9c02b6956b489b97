"""Crammer and Singer's loss, which trains all the classes jointly."""

from dataclasses import dataclass

import numpy as np

from widemargin.linear.design import Design, Stored
from widemargin.linear.losses import Loss, Smoothing, Totals
from widemargin.runtime.compiler import Array, compiled, inlined


@inlined
def _project_row(own: int, scores: Array, multipliers: Array, width: float, duals: Array) -> int:
    """Write a row's best u, by a projection onto the simplex. Returns how many classes have a share of it.

    The point is held less the indicator of the row's own class, so that a tiny u keeps its digits.
    """
    for rival in range(duals.size):
        duals[rival] = (scores[rival] - scores[own] + (rival != own)) / width - multipliers[rival]
    level, count = -np.inf, 0
    for _ in range(duals.size + 1):  # Raise the level until the classes above it stop changing.
        before, count, excess = count, 0, 0.0 if duals[own] + 1 > level else -1.0
        for rival in range(duals.size):
            if duals[rival] + (rival == own) > level:
                count, excess = count + 1, excess + duals[rival]
        level = excess / count if count else level
        if count == before:
            break
    top, total, keeps_some = 0, 0.0, count > 0 and duals[own] + 1 > level
    for rival in range(duals.size):
        top = rival if duals[rival] > duals[top] else top
    for rival in range(duals.size):
        # No class is above the level only if the scores are so large that rounding has lost the simplex's size.
        share = max(0.0, duals[rival] - level) if count else 1.0 * (rival == top)
        duals[rival] = -min(1.0, share) * (rival != own)
        total -= duals[rival]
    duals[own] = total if keeps_some or not total else 1.0
    return count


@compiled
def _best_duals(
    labels: Array,
    costs: Array,
    data: tuple[Array, ...],
    length: float,
    width: float,
    widths: Array | None,
    duals: Array,
    free: Array,
) -> float:
    scores, change, multipliers = data
    moved, total = np.empty(len(scores)), 0.0
    for row in range(labels.size):
        for rival in range(moved.size):
            moved[rival] = scores[rival, row] + length * change[rival, row]
        if widths is not None:
            width = widths[row]
        shared = _project_row(labels[row], moved, multipliers[:, row], width, duals[:, row]) > 1 and costs[row] > 0
        for rival in range(moved.size):
            free[rival, row] = shared and duals[rival, row] != (rival == labels[row])
            total += costs[row] * duals[rival, row] * change[rival, row]
    return total


@compiled
def _coordinate_pass(X: Stored, data: tuple[Array, ...], rows: Array, constant: float, w: Array, duals: Array) -> Array:
    values, columns, starts, _ = X
    labels, costs, norms = data
    scores, best = np.empty(len(duals)), np.empty(len(duals))
    active, count = np.empty(rows.size, np.int64), 0
    for row in rows:
        for rival in range(scores.size):
            scores[rival] = w[-1, rival] if constant else 0.0
        for entry in range(starts[row], starts[row + 1]):
            value, weights = values[entry], w[columns[entry]]
            for rival in range(scores.size):
                scores[rival] += value * weights[rival]
        if _project_row(labels[row], scores, duals[:, row], costs[row] * (norms[row] + constant) + 1e-100, best) > 1:
            active[count] = row
            count += 1
        for rival in range(scores.size):
            step, duals[rival, row] = costs[row] * (best[rival] - duals[rival, row]), best[rival]
            if step:
                for entry in range(starts[row], starts[row + 1]):
                    w[columns[entry], rival] += step * values[entry]
                w[-1, rival] += step * constant
    return active[:count]


@dataclass(frozen=True)
class CrammerSinger(Loss):
    """max over classes c of [c ≠ y] + f_c - f_y. Here u is y's indicator less a distribution, and gain(u) = u_y."""

    def best_duals(
        self, scores: Array, change: Array, length: float, smoothing: Smoothing, out: tuple[Array, Array]
    ) -> float:
        return _best_duals(self.targets, self.costs, (scores, change, smoothing[0]), length, *smoothing[1:], *out)

    def totals(self, scores: Array, duals: Array) -> Totals:
        own = self.targets, np.arange(self.targets.size)
        excess, shares = scores + 1 - scores[own], -duals
        excess[own], shares[own] = 0, 1 - duals[own]
        losses = excess.max(axis=0)
        gap = np.einsum("ij,ij->j", shares, np.subtract(losses, excess, out=excess))
        return Totals(float(self.costs @ losses), float(self.usual_costs @ losses), float(self.costs @ gap))

    def coupling(self, free: Array, first: int, second: int) -> Array:
        return np.asarray(free[first] * ((first == second) - free[second] / free.sum(axis=0)))

    def project(self, free: Array, change: Array) -> Array:
        return np.asarray(free * (change - (free * change).sum(axis=0) / free.sum(axis=0)))

    def coordinate_pass(self, design: Design, rows: Array, constant: float, w: Array, duals: Array) -> Array:
        data = (self.targets, self.costs, design.norms)
        return _coordinate_pass(design.parts, data, rows, constant, w, duals)

    def balanced(self, duals: Array) -> Array:
        # Scale each class's rows. The flows between classes form a Laplacian, whose null vector is not negative.
        flows = np.array([np.bincount(self.targets, self.costs * part, self.outputs) for part in duals])
        scales = np.maximum(0, 1 - np.linalg.lstsq(flows, flows.sum(axis=1), rcond=1e-12)[0])
        return np.asarray(duals * (scales / (scales.max() or 1))[self.targets])
