"""Choosing any estimator's parameters by cross-validation, and fitting it with them."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from widemargin.estimators.base import Estimator, drawn_seed
from widemargin.estimators.inputs import kernel_name, make_plan, settled_kernel, trainer_for
from widemargin.estimators.kernel import KernelMachine
from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import PrecisionError
from widemargin.runtime.job import Job
from widemargin.runtime.robust import tamed
from widemargin.selection.exploration import explore
from widemargin.selection.judges import Scorer, by_accuracy, by_r2, by_scorer
from widemargin.selection.ranges import Grids, search_axes, usual_rows
from widemargin.selection.refits import Refits
from widemargin.selection.search import Cell, Fitter, Fold, Search
from widemargin.selection.shared_kernel import SharedKernel
from widemargin.training.calibration import Calibration
from widemargin.training.plan import Plan
from widemargin.training.sigmoids import by_problem, calibrated
from widemargin.training.trainer import make_gram


@dataclass(frozen=True)
class Tuning:
    """A finished search."""

    estimator: Estimator  # unfitted, with the best parameters
    plan: Plan
    search: Search
    best: Cell
    held_out_scores: list[Array]  # of the best cell in each fold; none if time allowed no cell

    def refitted(self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Estimator:
        """The estimator, fitted on the rows that were searched. The held-out scores calibrate any probabilities."""
        estimator = clone(self.estimator)
        is_calibrated = getattr(estimator, "probability", False)
        if not (is_calibrated and self.held_out_scores and estimator.random_state is None):
            return estimator.fit(X, y, sample_weight)  # type: ignore[no-any-return]
        model = estimator.set_params(probability=False).fit(X, y, sample_weight).fitted()
        rows = np.concatenate([fold.held_out for fold in self.search.folds])
        weights = tamed(self.plan.weights)[rows] / np.bincount(rows)[rows]  # A row that is held out twice counts once.
        held_out = by_problem(model.decision, np.hstack(self.held_out_scores), self.plan.targets[rows], weights)
        model = replace(model, decision=calibrated(model.decision, held_out))
        return estimator.set_params(probability=True).with_model(model)  # type: ignore[no-any-return]


def cell_parameters(cell: Cell, grids: Grids) -> dict[str, float]:
    return {name: getattr(cell, name) for name in sorted(grids)}


def tune(
    estimator: Estimator,
    grids: Grids,
    X: Matrix,
    y: ArrayLike,
    job: Job,
    *,
    cv: object,
    scoring: str | Scorer | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Tuning:
    """Search for the parameters that `grids` names. The estimator gives the others, and is left as it is."""
    plan = make_plan(clone(estimator), X, y, sample_weight)
    labels = plan.classes.names[plan.targets] if plan.classes else plan.targets
    folds = _folds(plan, check_cv(cv, labels, classifier=is_classifier(estimator)).split(plan.X, labels, groups))
    usual, weights = usual_rows(plan, kernel_name(estimator) not in ("precomputed", "callable")), tamed(plan.weights)
    is_plain = scoring in (None, "accuracy" if plan.classes else "r2")
    calibrates = getattr(estimator, "probability", False) and not is_plain and _reads_probabilities(scoring)
    trial = clone(estimator).set_params(verbose=False, **({"probability": calibrates} if plan.classes else {}))

    def for_cell(cell: Cell) -> Estimator:
        return copy.copy(trial).set_params(**cell_parameters(cell, grids))  # type: ignore[no-any-return]

    # A range of gammas is centred on what "scale" would be without the wild rows.
    typical = plan.dataset.reweighted(usual) if "gamma" in grids else plan.dataset
    kernel = settled_kernel(estimator, plan.X, typical if typical.weights.any() else plan.dataset)
    fitter: Fitter
    if isinstance(estimator, KernelMachine) and getattr(estimator, "n_components", None) is None:
        trainer = trainer_for(estimator, kernel, plan, job)
        gram, calibrate = trainer.gram, Calibration(drawn_seed(estimator)) if calibrates else None
        fitter = SharedKernel(folds, kernel, trainer, cache(lambda cell: for_cell(cell).formulation()), calibrate)
    else:
        gram = make_gram(kernel, plan.X, plan.dataset.rows, True, job)
        fitter = Refits(folds, for_cell, labels, job)
    if not is_plain:
        given = None if sample_weight is None else plan.weights
        scorer = check_scoring(trial, scoring)  # It runs on the search's threads, so it starts none of its own.
        judge = by_scorer(scorer, lambda cell: for_cell(cell).set_params(n_jobs=1), plan.X, labels, given)
    elif plan.classes:  # Unless a score is named, one wild weight, or one wild row's squared error, must not decide.
        judge = by_accuracy(plan, plan.weights if scoring else weights)
    else:
        judge = by_r2(plan, folds, plan.weights if scoring else weights * usual)

    is_wide = isinstance(fitter, SharedKernel) and not hasattr(estimator, "nu")
    search, axes = Search(fitter, judge), search_axes(plan, grids, kernel.gamma, gram, is_wide)
    explore(search, axes, plan.weights.size, job.out_of_time)
    _report_trouble(search, job, scoring)
    best = search.best or Cell(*(axis.seeds[len(axis.seeds) // 2] for axis in axes))
    tuned = clone(estimator).set_params(**cell_parameters(best, grids))
    return Tuning(tuned, plan, search, best, search.held_out_scores())


def _folds(plan: Plan, splits: Iterable[tuple[Array, Array]]) -> list[Fold]:
    folds: list[Fold] = []
    everyone = np.arange(plan.weights.size)
    for train, test in ((everyone[train], everyone[test]) for train, test in splits):
        try:
            if not plan.weights[train].any() or not plan.weights[test].any():
                raise ValueError("It has no row with weight to train on, or none to hold out.")
            folds.append(Fold(plan.reweighted(np.bincount(train, minlength=everyone.size)), test))
        except ValueError as error:
            raise ValueError(f"Fold {len(folds)} cannot be fitted. {error}") from None
    if not folds:
        raise ValueError("cv gave no folds.")
    return folds


def _reads_probabilities(scoring: str | Scorer | None) -> bool:
    return not isinstance(scoring, str) or any(word in scoring for word in ("log_loss", "brier", "_ov"))


def _report_trouble(search: Search, job: Job, scoring: str | Scorer | None) -> None:
    """Raise if no cell has a score although there was time. Warn of lesser troubles."""
    failures = search.fitter.failures
    if job.out_of_time():
        done = sum(search.mean(cell) > -np.inf for cell in search.results)
        warnings.warn(f"The search reached max_time after {done} cells.", ConvergenceWarning, stacklevel=4)
    elif search.best is None and failures:
        raise failures[0]
    elif search.best is None:
        fold = int(np.argmax((~np.isfinite([*search.results.values()])).sum(axis=0)))
        name = getattr(scoring, "__name__", scoring or "r2")
        raise ValueError(
            f"The search has no winner: the score {name!r} is undefined on fold {fold}, which holds out "
            f"{search.folds[fold].held_out.size} row(s). Use fewer or stratified folds, or another score."
        )
    elif search.is_imprecise or any(isinstance(failure, PrecisionError) for failure in failures):
        message = "Float64 cannot reach tol in some cells. Scale the features, or search smaller values of C."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
