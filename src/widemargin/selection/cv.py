"""SVCCV and SVRCV."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.backends.dask.cluster import cluster_of
from widemargin.estimators.classifier import ClassWeight
from widemargin.estimators.kernel import KernelChoice, KernelMachine
from widemargin.estimators.parameters import InvalidParameterError, available_if, check_parameters, documented
from widemargin.estimators.svc import SVC
from widemargin.estimators.svr import SVR
from widemargin.kernels.kernel import WITH_GAMMA
from widemargin.kernels.packing import Matrix
from widemargin.model.checks import demand
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.selection.judges import Scorer
from widemargin.selection.ranges import Grids
from widemargin.selection.tuning import Tuning, cell_parameters, tune
from widemargin.storage.schema import Stored

Grid = Sequence[float] | Array | None


class SearchedMachine(Stored, BaseEstimator):  # type: ignore[misc]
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

    def fit(
        self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Search, then refit. Weights count in the fits and in the scores; `groups` go to the splitter."""
        check_parameters(self)
        if self.gammas is not None and self.kernel not in WITH_GAMMA:
            raise InvalidParameterError(f"gammas were given, but the {self.kernel!r} kernel has no gamma.")
        plain = self._plain._defaults.keys()
        shared = (plain & self._defaults.keys()) - {"max_time", "verbose"}  # Those two are the search's.
        estimator = self._plain(**{name: getattr(self, name) for name in shared})
        names = plain & ({"C", "epsilon", "gamma"} if self.kernel in WITH_GAMMA else {"C", "epsilon"})
        grids = {name: getattr(self, f"{name}s") for name in names}
        with cluster_of(X):
            with Job(self.n_jobs, self.cache_size, self.max_time, bool(self.verbose)) as job:
                options = {"cv": self.cv, "scoring": self.scoring, "sample_weight": sample_weight, "groups": groups}
                tuning = tune(estimator, grids, X, y, job, **options)
            self.best_estimator_ = tuning.refitted(X, y, sample_weight)
        self.cv_results_, self.best_params_ = _results(tuning, grids), cell_parameters(tuning.best, grids)
        self.best_index_ = self.cv_results_["params"].index(self.best_params_)
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        self.held_out_scores_, self.n_splits_ = _mean_held_out_scores(tuning), len(tuning.search.folds)
        return self

    def predict(self, X: Matrix) -> Array:
        """What `best_estimator_` predicts."""
        return np.asarray(self._best().predict(X))

    def score(self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The score of `best_estimator_` by `scoring`."""
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(check_scoring(self._best(), self.scoring)(self._best(), X, y, **options))

    def _best(self) -> KernelMachine:
        check_is_fitted(self)
        return self.best_estimator_

    @property
    def n_features_in_(self) -> int:
        return int(self._best().n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self._best().feature_names_in_)

    def _check_loaded(self) -> None:
        demand(isinstance(self.best_estimator_, self._plain), "estimator")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._plain(kernel=self.kernel).__sklearn_tags__().input_tags
        return tags


def _results(tuning: Tuning, grids: Grids) -> dict[str, Any]:
    """`cv_results_`, in the form and order of GridSearchCV's."""
    search, nothing = tuning.search, np.full(len(tuning.search.folds), np.nan)
    cells = sorted({tuning.best, *search.results}, key=lambda cell: (cell.C, cell.epsilon, cell.gamma))
    scores, seconds = (np.array([by.get(cell, nothing) for cell in cells]) for by in (search.results, search.seconds))
    parameters, means = [cell_parameters(cell, grids) for cell in cells], scores.mean(axis=1)
    return {
        "mean_fit_time": seconds.mean(axis=1),
        "std_fit_time": seconds.std(axis=1),
        **{f"param_{name}": np.ma.MaskedArray([row[name] for row in parameters], False) for name in parameters[0]},
        "params": parameters,
        **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": scores.std(axis=1),
        "rank_test_score": rankdata(-np.nan_to_num(means, nan=-np.inf), method="min").astype(np.int32),
    }


def _mean_held_out_scores(tuning: Tuning) -> Array:
    decision, count = tuning.plan.decision, tuning.plan.weights.size
    parts = [
        decision.class_scores(part) if decision else part[0] if len(part) == 1 else part.T
        for part in tuning.held_out_scores
    ]
    totals, times = np.zeros((count, *(parts[0].shape[1:] if parts else ()))), np.zeros(count)
    for part, fold in zip(parts, tuning.search.folds, strict=False):
        np.add.at(totals, fold.held_out, part)
        np.add.at(times, fold.held_out, 1)
    return np.asarray((totals.T / np.where(times > 0, times, np.nan)).T)


@documented
class SVCCV(ClassifierMixin, SearchedMachine):  # type: ignore[misc]
    """`SVC` with C and gamma chosen by cross-validation."""

    _plain, score = SVC, SearchedMachine.score  # The mixin's score would ignore `scoring`.

    def __init__(
        self,
        Cs: Grid = None,
        gammas: Grid = None,
        *,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        cv: object = 5,
        scoring: str | Scorer | None = None,
        class_weight: ClassWeight = None,
        probability: bool = False,
        multi_class: str = "ovo",
        break_ties: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    @property
    def classes_(self) -> Array:
        return np.asarray(self._best().classes_)

    def decision_function(self, X: Matrix) -> Array:
        """That of `best_estimator_`."""
        return np.asarray(self._best().decision_function(X))

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Matrix) -> Array:
        """Calibrated on the search's own held-out scores. It needs `probability=True`."""
        return np.asarray(self._best().predict_proba(X))

    @available_if(lambda self: self.probability)
    def predict_log_proba(self, X: Matrix) -> Array:
        """The logarithm of `predict_proba`."""
        return np.asarray(self._best().predict_log_proba(X))


@documented
class SVRCV(MultiOutputMixin, RegressorMixin, SearchedMachine):  # type: ignore[misc]
    """`SVR` with C, gamma and epsilon chosen by cross-validation."""

    _plain, score = SVR, SearchedMachine.score

    def __init__(
        self,
        Cs: Grid = None,
        gammas: Grid = None,
        epsilons: Grid = None,
        *,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        cv: object = 5,
        scoring: str | Scorer | None = None,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())
