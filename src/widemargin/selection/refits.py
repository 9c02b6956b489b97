"""Fitting cells by an estimator's own `fit`, for linear and landmark models, which have no kernel matrix to share."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
from sklearn.base import clone

from widemargin.estimators.base import Estimator
from widemargin.kernels.supplied import take
from widemargin.model.base import Model
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job, Stop
from widemargin.selection.search import Cell, Fitter, Fold, Trial, Trials


class Refits(Fitter):
    def __init__(
        self,
        folds: Sequence[Fold],
        estimator: Estimator,
        y: Array,
        parameters: Callable[[Cell], dict[str, float]],
        job: Job,
    ) -> None:
        super().__init__(folds)
        self._estimator, self._y, self._parameters, self._job = estimator, y, parameters, job

    def fit(self, lines: Sequence[list[Cell]], folds: Sequence[int], best: Trials) -> Trials:
        """Along a line, each fit starts from the last."""
        trials = {}
        for line, fold in product(lines, folds):
            estimator, plan = clone(self._estimator).set_params(warm_start=True), self.folds[fold].plan
            for cell in (cell for cell in line if not self._job.out_of_time()):
                began = time.monotonic()
                try:
                    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Most cells are poor.
                        model = (
                            estimator.set_params(**self._parameters(cell)).fit(plan.X, self._y, plan.weights).fitted()
                        )
                except ValueError as failure:
                    self.failures.append(failure)
                    break
                trials[cell, fold] = Trial(
                    time.monotonic() - began, model.certificate.stop == Stop.PRECISION, (), model
                )
        return trials

    def scores(self, cell: Cell, fold: int, trials: Sequence[Trial]) -> Iterator[Array]:
        rows = take(self.folds[fold].plan.X, self.folds[fold].held_out)
        return (self.model(cell, fold, trial).expansion.scores(rows, self._job, np.transpose).T for trial in trials)

    def model(self, cell: Cell, fold: int, trial: Trial) -> Model:
        assert trial.model is not None
        return trial.model
