"""The models that are compared, and how each is tuned and scored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from widemargin.auto.catalog import Parameters
from widemargin.auto.metrics import auc
from widemargin.runtime.compiler import Array
from widemargin.selection.cv import SVCCV
from widemargin.selection.folds import Split

LINEAR, POLYNOMIAL, RBF = SVMS = "Linear SVM", "Polynomial SVM", "RBF SVM"
LDA, LOGISTIC = "LDA", "Logistic regression"
NAMES = (*SVMS, LDA, LOGISTIC)
_KERNELS: dict[str, Parameters] = {LINEAR: {"kernel": "linear"}, POLYNOMIAL: {"kernel": "poly", "coef0": 1.0}, RBF: {}}


@dataclass(frozen=True)
class Contenders:
    """The grids, which all folds share so that their scores can be averaged into one heat map."""

    classes: int
    natural_gamma: float
    Cs: Sequence[float] | None
    gammas: Sequence[float] | None
    n_jobs: int | None

    def grid(self, name: str) -> tuple[Sequence[float], Sequence[float] | None]:
        """The values of C and of gamma."""
        if name in (LINEAR, LOGISTIC):
            least = -4 if self.natural_gamma < 0.01 else -3  # More or larger features call for a smaller C.
            return self.Cs or [10.0**power for power in range(least, 3)], None
        centre = round(2 * np.log10(self.natural_gamma))
        stride = 1 if self.classes <= 10 else 2  # Each cell needs a fit for every pair of classes.
        steps = range(centre - 4, centre + 3, stride) if name == RBF else (centre - 2, centre)
        gammas = [float(f"{10 ** (step / 2):.0e}") for step in steps]  # These are ..., 0.01, 0.03, 0.1, ...
        Cs = (0.1, 1.0, 10.0, 100.0, 1000.0) if name == RBF else (0.01, 0.1, 1.0, 10.0)
        return self.Cs or Cs, self.gammas or gammas

    def fit(self, name: str, X: Array, labels: Array, inner: list[Split]) -> BaseEstimator:
        """One model, tuned on the inner folds."""
        Cs, gammas = self.grid(name)
        if name not in SVMS:
            logistic = LogisticRegression(max_iter=5000)
            tuned = GridSearchCV(logistic, {"C": Cs}, scoring=self.merit, cv=inner, error_score="raise")
            with threadpool_limits(1):  # On products this small, threads cost more than they save.
                if name == LDA:
                    return _discriminant(X, labels)
                return _Recalibrated(tuned.fit(X, labels), X, labels) if self.classes == 2 else tuned.fit(X, labels)
        search = SVCCV(Cs, gammas, cv=inner, n_jobs=self.n_jobs, **_KERNELS[name])
        # Like the other models, an SVM needs a score for each class and a fitted threshold. Calibration gives both.
        if self.classes > 2:
            return search.set_params(probability=True).fit(X, labels)
        # Only the winner is calibrated, since calibration changes no AUC.
        search.set_params(scoring=self.merit).fit(X, labels)
        search.best_estimator_.set_params(probability=True).fit(X, labels)
        return search

    def merit(self, model: BaseEstimator, X: Array, labels: Array) -> float:
        """What is tuned for and tested: AUC for two classes, and accuracy for more."""
        if self.classes == 2:
            return auc(labels, self.scores(model, X))
        return float(np.mean(model.predict(X) == labels))

    def scores(self, model: BaseEstimator, X: Array) -> Array:
        """A score for each row and class. A class that the model has never seen gets no probability."""
        if self.classes == 2:  # Probabilities would round to 0 and 1, and so tie.
            return np.outer(model.decision_function(X), [-1, 1])
        scores = np.zeros((len(X), self.classes))
        scores[:, model.classes_] = model.predict_proba(X)
        return scores


class _Recalibrated:
    """A tuned logistic regression of two classes, with a new slope and threshold, which tuning for AUC leaves open."""

    def __init__(self, search: GridSearchCV, X: Array, labels: Array) -> None:
        self.search, self.best_params_, self.cv_results_ = search, search.best_params_, search.cv_results_
        scores = search.decision_function(X)[:, None]
        self.line = make_pipeline(StandardScaler(), LogisticRegression()).fit(scores, labels)

    def decision_function(self, X: Array) -> Array:
        return np.asarray(self.line.decision_function(self.search.decision_function(X)[:, None]))

    def predict(self, X: Array) -> Array:
        return (self.decision_function(X) > 0).astype(int)


def _discriminant(X: Array, labels: Array) -> BaseEstimator:
    """LDA ignores a feature that is constant within each class, or fails on it. A trace of noise lets it be used."""
    flat = np.all([np.ptp(X[labels == label], axis=0) == 0 for label in np.unique(labels)], axis=0)
    X = X.copy()
    X[:, flat] += 1e-6 * X[:, flat].std(axis=0) * np.random.default_rng(0).normal(size=(len(X), flat.sum()))
    with np.errstate(invalid="ignore"):  # Classes with equal means leave no variance to explain.
        return LinearDiscriminantAnalysis().fit(X, labels)
