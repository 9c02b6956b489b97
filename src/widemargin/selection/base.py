"""The estimators that choose their own C and gamma by cross-validation."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted

from widemargin.backends.dask.cluster import cluster_of
from widemargin.estimators.base import KernelMachine, keep_parameters, restoring
from widemargin.estimators.parameters import InvalidParameterError, check_parameters
from widemargin.kernels.kernel import WITH_GAMMA
from widemargin.kernels.supplied import length, take
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.selection.exploration import Axis, explore
from widemargin.selection.search import Cell, Fold, Search
from widemargin.training.dataset import Dataset
from widemargin.training.machine import Machine

SHARED: tuple[str, ...] = (
    "kernel",
    "degree",
    "coef0",
    "tol",
    "cache_size",
    "n_jobs",
    "class_weight",
    "multi_class",
    "break_ties",
)
SHARED += ("device",)


class TunedMachine(BaseEstimator):  # type: ignore[misc]
    """A search, and the model refitted on all the rows with the best parameters.

    Attributes
    ----------
    best_params_ : dict
        Of cells with equal scores, the simplest: the smallest C, then the smallest gamma, then the widest tube.
    best_score_ : float
        Its mean held-out score. As the best of many it is a little optimistic.
    best_index_ : int
    best_estimator_ : estimator
    cv_results_ : dict of arrays
        In the form of `GridSearchCV`. A cell that was dropped early, or ran out of time, has a mean of NaN.
    held_out_scores_ : ndarray
        For the best cell, each row's `decision_function` (or prediction) from the folds that held it out; else NaN.
    n_splits_ : int
    """

    _plain: type[KernelMachine]
    _usual_scoring: str  # the name of `_default_score`
    _keep = keep_parameters

    def _default_score(self, model: Any, scores: Array, targets: Array, weights: Array) -> float:
        raise NotImplementedError

    def _summary(self, model: Any, scores: Array) -> Array:
        """What the plain model would return for these scores of its problems."""
        raise NotImplementedError

    def _target_scale(self, dataset: Dataset, targets: Array) -> float:
        return 1.0

    def _calibrated(self, scores: list[Array], targets: Array, weights: Array) -> bool:
        """Give the best estimator probabilities, if wanted, from the folds' scores. False if it must find its own."""
        return True

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then refit. Weights count in the fits and in the scores; `groups` go to the splitter."""
        check_parameters(self)
        with restoring(self), cluster_of(X):
            model = self._plain(**{name: getattr(self, name) for name in SHARED if hasattr(self, name)})
            with Job(self.n_jobs, self.cache_size, self.max_time, bool(self.verbose)) as job:
                search, best, targets, weights = self._search(copy.copy(model), X, y, sample_weight, groups, job)
                self._report(search, best)
                scores = list(search.held_out_scores(best)) if search.best else []
            self.best_estimator_ = model.set_params(**self.best_params_).fit(X, y, sample_weight)
            held_out = [fold.held_out for fold in search.folds][: len(scores)]
            self.held_out_scores_ = _averaged([self._summary(model, part) for part in scores], held_out, len(targets))
            rows = np.concatenate([np.empty(0, np.int64), *held_out])
            if not self._calibrated(scores, targets[rows], weights[rows]):
                model.set_params(probability=True).fit(X, y, sample_weight)
        return self

    def _search(self, model: Any, given: Any, y: Any, sample_weight: Any, groups: Any, job: Job) -> Any:
        X, targets, weights, dataset = model._prepare(given, y, sample_weight)
        if self.gammas is not None and self.kernel not in WITH_GAMMA:
            raise InvalidParameterError(f"gammas were given, but the {self.kernel!r} kernel has no gamma.")
        y = model.classes_[targets] if is_classifier(self) else targets
        models, folds = [], []
        for train, test in check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y, groups):
            train, test = np.arange(len(y))[train], np.arange(len(y))[test]
            models.append(copy.copy(model))
            part = dataset.reweighted(np.bincount(train, minlength=len(y)))
            try:
                if not part.weights.any() or not weights[test].any():
                    raise ValueError("It has no row with weight to train on, or none to hold out.")
                folds.append(Fold(part, models[-1]._tasks(part, targets), test))
            except ValueError as error:
                raise ValueError(f"Fold {len(folds)} cannot be fitted. {error}") from None
        if not folds:
            raise ValueError("cv gave no folds.")
        scorer = None if self.scoring in (None, self._usual_scoring) else check_scoring(model, self.scoring)
        wants_probabilities = (
            not isinstance(self.scoring, str)
            or "log_loss" in self.scoring
            or "brier" in self.scoring
            or "_ov" in self.scoring
        )
        if scorer and getattr(self, "probability", False) and wants_probabilities:  # calibrate within each fold
            for fold_model in (model, *models):
                fold_model.probability = True

        def kernel(gamma: float) -> Any:
            return replace(model._kernel, gamma=gamma)

        @cache
        def trainer(gamma: float) -> Any:
            return first if gamma == model._kernel.gamma else replace(first, gram=first.gram.with_gamma(gamma))

        def judge(cell: Cell, fold: int, machines: list[Machine], scores: Array) -> float:
            rows = folds[fold].held_out
            if scorer is None:
                return self._default_score(model, scores, targets[rows], weights[rows])
            fitted = copy.copy(models[fold]).set_params(**self._parameters(cell))
            fitted._kernel, fitted.n_jobs = kernel(cell.gamma), 1
            fitted._adopt(X, targets, folds[fold].dataset, machines)
            vars(fitted).pop("feature_names_in_", None)
            options = {} if sample_weight is None else {"sample_weight": weights[rows]}
            return float(scorer(fitted, take(X, rows), y[rows], **options))

        first: Any = model._trainer(X, dataset, job)
        search = Search(X, folds, trainer, kernel, self._formulation, judge, model._calibration())
        axes = self._axes(model._kernel.gamma, first.gram.magnitude(dataset.rows), dataset, targets)
        explore(search, axes, length(X), job.out_of_time)
        if job.out_of_time():
            done = sum(search.mean(cell) > -np.inf for cell in search.results)
            warnings.warn(f"The search reached max_time={self.max_time} after {done} cells.", ConvergenceWarning, 3)
        elif search.worst_violation > self.tol:
            message = (
                f"Float64 cannot reach tol in some cells: the worst KKT violation is {search.worst_violation:.3g}."
            )
            warnings.warn(f"{message} Scale the features, or search smaller values of C.", ConvergenceWarning, 3)
        middle = Cell(*(axis.seeds[len(axis.seeds) // 2] for axis in axes))  # in case time allowed no cell
        return search, search.best or middle, targets, weights

    def _formulation(self, cell: Cell) -> Any:
        raise NotImplementedError

    def _axes(self, gamma: float, kernel_size: float, dataset: Dataset, targets: Array) -> tuple[Axis, Axis, Axis]:
        """Gamma about its "scale" value; C about that at which one row moves a score by the targets' spread."""
        scale = self._target_scale(dataset, targets)
        natural = scale / (kernel_size * float(dataset.weights.mean()))
        gammas = Axis.around(gamma, 7, 5, (-1, 0, 1)) if self.kernel in WITH_GAMMA else Axis.given([gamma])
        epsilons = Axis.given([0.0]) if is_classifier(self) else Axis.around(scale / 8, 3, 1, (0,))
        opened = {"gammas": gammas, "epsilons": epsilons, "Cs": Axis.around(natural, 5, 7, (0, 1))}
        axes = [
            axis if (grid := getattr(self, name, None)) is None else Axis.given(np.ravel(grid))
            for name, axis in opened.items()
        ]
        return axes[0], axes[1], axes[2]

    def _parameters(self, cell: Cell) -> dict[str, float]:
        used = {"C": True, "epsilon": not is_classifier(self), "gamma": self.kernel in WITH_GAMMA}
        return {name: getattr(cell, name) for name in used if used[name]}

    def _report(self, search: Search, best: Cell) -> None:
        nothing = np.full(len(search.folds), np.nan)
        cells = sorted({best, *search.results}, key=lambda cell: (cell.C, cell.epsilon, cell.gamma))
        scores, seconds = (
            np.array([by.get(cell, nothing) for cell in cells]) for by in (search.results, search.seconds)
        )
        parameters, means = [self._parameters(cell) for cell in cells], scores.mean(axis=1)
        self.cv_results_ = {
            "mean_fit_time": seconds.mean(axis=1),
            "std_fit_time": seconds.std(axis=1),
            **{f"param_{name}": np.ma.MaskedArray([row[name] for row in parameters], False) for name in parameters[0]},
            "params": parameters,
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": rankdata(-np.nan_to_num(means, nan=-np.inf), method="min").astype(np.int32),
        }
        self.best_index_, self.n_splits_ = cells.index(best), len(search.folds)
        self.best_params_, self.best_score_ = parameters[self.best_index_], float(means[self.best_index_])

    def predict(self, X: Any) -> Array:
        """What `best_estimator_` predicts."""
        return np.asarray(self._best().predict(X))

    def _best(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    @property
    def n_features_in_(self) -> int:
        return int(self._best().n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self._best().feature_names_in_)

    def _check_state(self) -> None:
        if not isinstance(self.best_estimator_, self._plain):
            raise ValueError("its best estimator is of the wrong kind")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._plain(kernel=self.kernel).__sklearn_tags__().input_tags
        return tags


def _averaged(parts: Sequence[Array], rows: Sequence[Array], count: int) -> Array:
    totals = np.zeros((count, *(parts[0].shape[1:] if parts else ())))
    times = np.zeros(count)
    for part, its_rows in zip(parts, rows, strict=True):
        np.add.at(totals, its_rows, part)
        np.add.at(times, its_rows, 1)
    return np.asarray((totals.T / np.where(times > 0, times, np.nan)).T)
