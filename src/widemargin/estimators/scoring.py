"""From the scores of a classifier's binary problems to its labels, probabilities and geometry."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError

from widemargin.estimators.labels import known_labels
from widemargin.estimators.parameters import available_if
from widemargin.model.multiclass import Scheme
from widemargin.runtime.compiler import Array

POSITIONS = np.array(["misclassified", "inside", "on", "outside"])


def _has_probabilities(estimator: Any) -> bool:
    if not estimator.probability and getattr(estimator, "_sigmoids", None) is None:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class ScoreClassifier(ClassifierMixin):  # type: ignore[misc]
    """For an estimator that has `_scores` and `_labels`, and once fitted a `_scheme` and `_sigmoids`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_weight_ : ndarray of shape (n_classes,)
    """

    _scheme: Scheme
    _scores: Callable[[Any, Callable[[Array], Array]], Array]

    def _log_odds(self, scores: Array) -> Array:
        return scores if self._sigmoids is None else scores * self._sigmoids[:, :1] + self._sigmoids[:, 1:]

    def _probabilities(self, scores: Array) -> Array:
        return self._scheme.probabilities(self._log_odds(scores), self._present)

    def _class_scores(self, scores: Array) -> Array:
        if self._sigmoids is None or self.classes_.size == 2:
            return self._scheme.class_scores(self._log_odds(scores))
        return np.log(np.maximum(self._probabilities(scores), 1e-300))

    def _decide(self, scores: Array) -> tuple[Array, Array]:
        labels, room = self._scheme.decide(self._log_odds(scores), self._break_ties or self._sigmoids is not None)
        return labels, room if self._sigmoids is None else room / self._sigmoids[0, 0]

    def predict(self, X: Any) -> Array:
        """The class of each row: that of a float64 evaluation, and with probabilities the most probable."""
        if getattr(self, "_sigmoids", None) is not None and self.classes_.size > 2:
            labels = self._scores(X, lambda scores: self._probabilities(scores).argmax(axis=1))
        else:
            labels = self._labels(X, self._decide)
        return np.asarray(self.classes_[labels])

    def decision_function(self, X: Any) -> Array:
        """Scores whose sign (two classes) or largest entry gives the class.

        With `probability=True` they are calibrated: log-odds for two classes, and log-probabilities for more.
        With `decision_function_shape="ovo"`, more than two classes get each pair's own uncalibrated score.
        """
        by_pair = getattr(self, "decision_function_shape", None) == "ovo"
        return self._scores(
            X, lambda scores: scores.T if by_pair and self._scheme.paired else self._class_scores(scores)
        )

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, in the order of `classes_`. It needs `probability=True`."""
        if self.__sklearn_is_fitted__() and self._sigmoids is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._scores(X, self._probabilities)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def signed_distance(self, X: Any) -> Array:
        """The distance in feature space to each boundary, signed as its score. Two classes give one column, flat."""
        return _flat(self._scores(X, lambda scores: scores.T * self.margin_))

    def slack(self, X: Any, y: Any) -> Array:
        """max(0, 1 - t f(x)) for each row and problem; 0 where the row's class takes no part in the problem.

        Multiply by `margin_` for a distance. Two classes give one column, flat.
        """
        return _flat(np.maximum(0, 1 - self._functional_margins(X, y)))

    def margin_position(self, X: Any, y: Any) -> Array:
        """For each row, "outside" the margin, "on" it (to within `tol`), "inside" it, or "misclassified".

        With more than two classes, it is the worst among the problems in which the row's class takes part.
        """
        worst = self._functional_margins(X, y).min(axis=1)
        return np.asarray(POSITIONS[np.searchsorted([0, max(0, 1 - self._tolerance), 1 + self._tolerance], worst)])

    def _functional_margins(self, X: Any, y: Any) -> Array:
        """t f(x), rows by problems; infinite where the row takes no part."""
        scores = self._scores(X, np.transpose)
        signs = self._scheme.signs(known_labels(y, len(scores), self.classes_))
        return np.where(signs == 0, np.inf, signs * scores)


def _flat(columns: Array) -> Array:
    return columns[:, 0] if columns.shape[1] == 1 else columns
