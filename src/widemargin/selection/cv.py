"""SVCCV and SVRCV."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from widemargin.estimators.base import KernelChoice
from widemargin.estimators.parameters import available_if, documented
from widemargin.estimators.svc import SVC
from widemargin.estimators.svr import SVR
from widemargin.runtime.compiler import Array
from widemargin.selection.base import TunedMachine
from widemargin.selection.search import Cell
from widemargin.training.dataset import Dataset
from widemargin.training.formulations import Formulation, SoftMargin, Tube, spread


@documented
class SVCCV(ClassifierMixin, TunedMachine):  # type: ignore[misc]
    """`SVC` with C and gamma chosen by cross-validation."""

    _plain, _usual_scoring = SVC, "accuracy"

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        *,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        cv: Any = 5,
        scoring: Any = None,
        class_weight: dict[Any, float] | str | None = None,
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

    def _formulation(self, cell: Cell) -> Formulation:
        return SoftMargin(cell.C)

    def _default_score(self, model: Any, scores: Array, targets: Array, weights: Array) -> float:
        right = model._scheme.decide(scores, model._break_ties)[0] == targets
        return float((weights * right).sum() / weights.sum())

    def _summary(self, model: Any, scores: Array) -> Array:
        return np.asarray(model._scheme.class_scores(scores))

    def _calibrated(self, scores: list[Array], targets: Array, weights: Array) -> bool:
        if not self.probability:
            return True
        return bool(scores) and bool(self.best_estimator_._calibrate_on(np.hstack(scores), targets, weights))

    @property
    def classes_(self) -> Array:
        return np.asarray(self._best().classes_)

    def decision_function(self, X: Any) -> Array:
        """That of `best_estimator_`."""
        return np.asarray(self._best().decision_function(X))

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> Array:
        """Calibrated on the search's own held-out scores. It needs `probability=True`."""
        return np.asarray(self._best().predict_proba(X))

    @available_if(lambda self: self.probability)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return np.asarray(self._best().predict_log_proba(X))


@documented
class SVRCV(MultiOutputMixin, RegressorMixin, TunedMachine):  # type: ignore[misc]
    """`SVR` with C, gamma and epsilon chosen by cross-validation."""

    _plain, _usual_scoring = SVR, "r2"

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        epsilons: Any = None,
        *,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        cv: Any = 5,
        scoring: Any = None,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _formulation(self, cell: Cell) -> Formulation:
        return Tube(cell.C, cell.epsilon)

    def _default_score(self, model: Any, scores: Array, targets: Array, weights: Array) -> float:
        return float(r2_score(targets, self._summary(model, scores), sample_weight=weights))

    def _summary(self, model: Any, scores: Array) -> Array:
        return scores[0] if len(scores) == 1 else scores.T

    def _target_scale(self, dataset: Dataset, targets: Array) -> float:
        columns = targets.reshape(len(targets), -1)[dataset.rows].T
        return max(spread(column, dataset.weights) for column in columns)
