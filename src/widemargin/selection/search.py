"""The one search: fit cells of parameters on folds, judge each on its held-out rows, and keep the best."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from widemargin.model.base import Model
from widemargin.runtime.compiler import Array
from widemargin.training.machine import Machine
from widemargin.training.plan import Plan


class Cell(NamedTuple):
    """One choice of parameters. Sorted cells form *lines*, which are runs that differ only in C."""

    gamma: float
    epsilon: float
    nu: float
    C: float

    def simplicity(self) -> tuple[float, ...]:
        """A key that is greater for the simpler model, which wins a tie."""
        return -self.C, self.nu, -self.gamma, self.epsilon


class Fold(NamedTuple):
    plan: Plan  # It has every row, with no weight on those that are not trained on.
    held_out: Array


class Trial(NamedTuple):
    """One cell's fit on one fold: the solutions to its problems, or a whole model."""

    seconds: float
    is_imprecise: bool
    machines: Sequence[Machine] = ()
    model: Model | None = None


Trials = Mapping[tuple[Cell, int], Trial]
"""By cell and fold."""

Judge = Callable[[Cell, Array, Array, Callable[[], Model]], float]
"""Says how good a trial is, from its cell, its held-out rows, their scores, and a function that gives its model."""


@dataclass
class Fitter(ABC):
    """A way to fit cells on folds."""

    folds: Sequence[Fold]
    failures: list[ValueError] = field(default_factory=list, init=False)  # why some cells have no model
    most_followed = 16  # On few rows, a search with no grid tries the neighbours of so many of its best cells.

    @abstractmethod
    def fit(self, lines: Sequence[list[Cell]], folds: Sequence[int], best: Trials) -> Trials:
        """The trials that succeed in the time allowed. They may start from those of the best cell so far."""

    @abstractmethod
    def scores(self, cell: Cell, fold: int, trials: Sequence[Trial]) -> Iterator[Array]:
        """The held-out scores, as problems by rows, of each of some trials on this cell's line."""

    @abstractmethod
    def model(self, cell: Cell, fold: int, trial: Trial) -> Model: ...

    def for_each(self, function: Callable[[list[Cell], int], None], units: list[tuple[list[Cell], int]]) -> None:
        """Call a function on lines and folds, side by side where that is safe."""
        for unit in units:
            function(*unit)


@dataclass
class Search:
    fitter: Fitter
    judge: Judge
    results: dict[Cell, Array] = field(default_factory=dict)  # by fold; NaN where there is no score
    seconds: dict[Cell, Array] = field(default_factory=dict)
    best: Cell | None = None
    is_imprecise: bool = False  # whether float64 fell short in some trial
    _trials: dict[Cell, dict[int, Trial]] = field(default_factory=dict)  # of the best cell, and the unfinished ones

    @property
    def folds(self) -> Sequence[Fold]:
        return self.fitter.folds

    def mean(self, cell: Cell) -> float:
        """The cell's score, or minus infinity unless every fold gave it one."""
        mean = float(self.results[cell].mean())
        return -math.inf if math.isnan(mean) else mean

    def rank(self, cell: Cell) -> tuple[float, ...]:
        return float(f"{self.mean(cell):.12g}"), *cell.simplicity()

    def evaluate(self, cells: Sequence[Cell], folds: Sequence[int]) -> None:
        for cell in cells:
            self.results.setdefault(cell, np.full(len(self.folds), np.nan))
            self.seconds.setdefault(cell, np.full(len(self.folds), np.nan))
            self._trials.setdefault(cell, {})
        lines = [list(line) for _, line in groupby(sorted(cells), lambda cell: cell[:-1])]
        # A model of many problems is fitted a line at a time. That is enough work for the threads, and saves memory.
        for batch in [[line] for line in lines] if len(self.folds[0].plan.problems) > 2 or not lines else [lines]:
            self._evaluate(batch, folds)

    def drop(self, cells: Sequence[Cell]) -> None:
        """Forget the fits of cells that will not be finished."""
        for cell in cells:
            self._trials.pop(cell, None)

    def held_out_scores(self) -> list[Array]:
        """The best cell's scores in each fold, as problems by held-out rows."""
        if (best := self.best) is None:
            return []
        return [next(self.fitter.scores(best, fold, [trial])) for fold, trial in sorted(self._trials[best].items())]

    def _evaluate(self, lines: list[list[Cell]], folds: Sequence[int]) -> None:
        fitter, best = self.fitter, self.best
        starts = {(best, fold): trial for fold, trial in self._trials[best].items()} if best else {}
        trials = fitter.fit(lines, folds, starts)

        def judge(line: list[Cell], fold: int) -> None:
            done = {cell: trials[cell, fold] for cell in line if (cell, fold) in trials}
            for (cell, trial), scores in zip(done.items(), fitter.scores(line[0], fold, [*done.values()]), strict=True):
                model = partial(fitter.model, cell, fold, trial)
                self.results[cell][fold] = self.judge(cell, self.folds[fold].held_out, scores, model)
                self.seconds[cell][fold], self._trials[cell][fold] = trial.seconds, trial

        fitter.for_each(judge, [(line, fold) for line in lines for fold in folds])
        self.is_imprecise |= any(trial.is_imprecise for trial in trials.values())
        finished = [cell for cell, by_fold in self._trials.items() if len(by_fold) == len(self.folds)]
        self.best = max((cell for cell in finished if self.mean(cell) > -math.inf), key=self.rank, default=None)
        self.drop([cell for cell in finished if cell != self.best])
