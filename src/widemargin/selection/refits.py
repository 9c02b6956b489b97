"""Fitting cells by an estimator's own `fit`, for linear and landmark models, which have no kernel matrix to share."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from widemargin.estimators.base import Estimator
from widemargin.kernels.supplied import take
from widemargin.model.base import Model
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job, Stop
from widemargin.selection.search import Cell, Fitter, Trial, Trials


@dataclass
class Refits(Fitter):
    for_cell: Callable[[Cell], Estimator]  # It gives a new, unfitted estimator with the cell's parameters.
    y: Array
    job: Job
    most_followed = 3  # Cells share no work here, so each one costs more.

    def fit(self, lines: Sequence[list[Cell]], folds: Sequence[int], best: Trials) -> Trials:
        """Along a line, each fit starts from the last."""
        trials = {}
        for line, fold in product(lines, folds):
            plan, model = self.folds[fold].plan, None
            for cell in (cell for cell in line if not self.job.out_of_time()):
                began, estimator = time.monotonic(), self.for_cell(cell).set_params(warm_start=True)
                try:
                    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Poor cells are expected.
                        estimator = estimator.with_model(model) if model else estimator
                        model = estimator.fit(plan.X, self.y, plan.weights).fitted()
                except ValueError as failure:
                    self.failures.append(failure)
                    break
                is_imprecise = model.certificate.stop == Stop.PRECISION
                trials[cell, fold] = Trial(time.monotonic() - began, is_imprecise, model=model)
        return trials

    def scores(self, cell: Cell, fold: int, trials: Sequence[Trial]) -> Iterator[Array]:
        rows = take(self.folds[fold].plan.X, self.folds[fold].held_out)
        return (self.model(cell, fold, trial).expansion.scores(rows, self.job, np.transpose).T for trial in trials)

    def model(self, cell: Cell, fold: int, trial: Trial) -> Model:
        assert trial.model is not None
        return trial.model
