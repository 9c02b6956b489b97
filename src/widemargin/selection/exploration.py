"""A search with no grid. It moves over powers of two, from a start that suits the data towards the best scores."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from widemargin.runtime import thresholds
from widemargin.selection.search import Cell, Search

STRIDE = 4.0


@dataclass(frozen=True)
class Axis:
    """One parameter's values: those given, or a lattice that reaches so many strides either side of its centre."""

    values: Sequence[float]
    seeds: Sequence[float]
    is_open: bool = False

    @classmethod
    def given(cls, values: Iterable[float]) -> "Axis":
        ordered = sorted(set(map(float, values)))
        return cls(ordered, ordered)

    @classmethod
    def around(cls, natural: float, below: int, above: int, seeds: Sequence[int]) -> "Axis":
        centre = 2.0 ** (2 * math.floor(math.log2(natural) / 2) + 1)  # odd powers, as in LIBSVM's guide
        values = [centre * STRIDE**step for step in range(-below, above + 1)]
        return cls(values, [centre * STRIDE**step for step in seeds], is_open=True)

    def near(self, value: float, ratio: float) -> list[float]:
        if not self.is_open:
            at = self.values.index(value)
            return list(self.values[max(0, at - 1) : at + 2]) if ratio == STRIDE else [value]
        return [near for near in (value / ratio, value, value * ratio) if self.values[0] <= near <= self.values[-1]]


def explore(search: Search, axes: Sequence[Axis], rows: int, out_of_time: Callable[[], bool]) -> None:
    """Run the seeds, which are all the cells if every axis is given. Then spread out from the best cells.

    Scores on few rows are noisy and cheap, so more cells are followed. A cell on an edge of what has been tried
    has neighbours beyond it, so the range widens by itself. Last, the best cell is refined at half the stride.
    """
    every_fold = range(len(search.folds))
    seeds = [Cell(*values) for values in product(*(axis.seeds for axis in axes))]
    if not any(axis.is_open for axis in axes):
        return search.evaluate(seeds, every_fold)

    def neighbours(cells: Iterable[Cell], ratio: float) -> list[Cell]:
        found = set()
        for cell in cells:
            gammas, epsilons, nus, Cs = (axis.near(value, ratio) for axis, value in zip(axes, cell, strict=True))
            # The good cells form a ridge along which C falls as gamma rises: follow it, and cross it.
            steps = [(gamma, C) for gamma in gammas for C in Cs if (gamma - cell.gamma) * (C - cell.C) <= 0]
            found |= {cell._replace(gamma=gamma, C=C) for gamma, C in steps}
            if ratio == STRIDE:
                found |= {cell._replace(epsilon=epsilon) for epsilon in epsilons}
                found |= {cell._replace(nu=nu) for nu in nus}
        return sorted(found - search.results.keys())

    def race(cells: list[Cell]) -> None:
        """Evaluate the cells. On many rows, drop those that the first fold shows to be hopeless."""
        if rows < thresholds.RACING_ROWS or len(every_fold) < 2:
            return search.evaluate(cells, every_fold)
        search.evaluate(cells, [0])
        cells = sorted(cells, key=lambda cell: np.nan_to_num(search.results[cell][0], nan=-np.inf))
        while search.best is None and cells:
            search.evaluate([cells.pop()], every_fold[1:])
        if search.best is not None:
            results = search.results[search.best]
            # The spread between folds is a generous allowance for the noise between cells on one fold.
            floor = results[0] - results.std(ddof=1)
            search.drop([cell for cell in cells if not search.results[cell][0] >= floor])
            search.evaluate([cell for cell in cells if search.results[cell][0] >= floor], every_fold[1:])
        return None

    followed = search.fitter.most_followed if rows < 1000 else 2 if rows < 5000 else 1
    cells = seeds
    while cells and not out_of_time():
        race(cells)
        leaders = sorted(search.results, key=search.rank, reverse=True)[:followed]
        cells = neighbours([cell for cell in leaders if search.mean(cell) > -math.inf], STRIDE)
    if search.best is not None and not out_of_time():
        race(neighbours([search.best], 2.0))
    return None
