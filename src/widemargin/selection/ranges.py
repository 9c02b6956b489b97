"""Where to search for each parameter, from scales of the data that wild values cannot set."""

from collections.abc import Iterable, Mapping

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.kernels.layout import Layout, Rows
from widemargin.runtime.compiler import Array
from widemargin.runtime.robust import centre_and_spread, is_wild, typical_mean
from widemargin.selection.exploration import Axis
from widemargin.selection.search import Cell
from widemargin.training.plan import Plan

Grids = Mapping[str, Iterable[float] | None]
"""The parameters to search for, each with its values, or None for a range that the data suggests."""

WILD_GAP = 30  # A heavy tail seldom has a gap of this ratio between one value and the next.
NUS = (0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7)


def usual_rows(plan: Plan, has_features: bool) -> Array:
    """Which rows have weight, no wild target and, if X holds features, are not wildly far from the others."""
    usual = plan.weights > 0
    rows = np.flatnonzero(usual)
    if has_features:
        with np.errstate(over="ignore"):
            norms = Rows(plan.X, Layout.choose(plan.X, plan.dataset.rows, centre=True)).norms
        usual[rows] = _capped(distances := np.sqrt(norms[rows])) == distances
    for column in () if plan.classes else plan.targets.reshape(usual.size, -1).T:
        usual[rows] &= _capped(distances := np.abs(column[rows] - np.median(column[rows]))) == distances
    return usual


def _capped(sizes: Array) -> Array:
    """Lower the wild sizes that lie beyond a wide gap to the size below the gap. A heavy tail has no gap."""
    top = np.sort(sizes)[-1 - np.count_nonzero(is_wild(sizes)) :]
    return sizes.clip(max=top[:-1][top[1:] / WILD_GAP > top[:-1]].min(initial=np.inf))


def search_axes(plan: Plan, grids: Grids, gamma: float, gram: Gram, is_wide: bool) -> list[Axis]:
    """An axis for each field of a cell. The Gram operator is for this gamma, which is the centre of its range.

    C is sought about the value at which one row can move a score by the margin, or by the spread of the targets.
    The ranges are wide only for SVC and SVR, whose paths make extreme cells cheap.
    """
    dataset, spread = plan.dataset, 1.0
    if plan.classes is None:
        columns = plan.targets.reshape(plan.weights.size, -1)[dataset.rows].T
        spread = max(centre_and_spread(column, dataset.weights)[1] for column in columns)
    natural_C = spread / (gram.magnitude(dataset.rows) * typical_mean(dataset.weights))

    def axis(name: str) -> Axis:
        if name not in grids:
            return Axis.given([gamma if name == "gamma" else 1.0])
        if (grid := grids[name]) is not None or name == "nu":
            return Axis.given(NUS if grid is None else grid)
        if name == "gamma":
            return Axis.around(gamma, *((7, 5) if is_wide else (2, 2)), seeds=(-1, 0, 1))
        if name == "C":
            return Axis.around(natural_C, *((5, 7) if is_wide else (2, 3)), seeds=(0, 1))
        return Axis.around(spread / 8, 3, 1, seeds=(0,))

    return [axis(name) for name in Cell._fields]
