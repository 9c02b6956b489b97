"""What the classifiers share: labels, probabilities and geometry, from the scores of their binary problems."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError

from widemargin.estimators.base import Estimator, View
from widemargin.estimators.labels import known_labels
from widemargin.estimators.parameters import available_if
from widemargin.kernels.packing import Matrix
from widemargin.model.decision import Decision
from widemargin.runtime.compiler import Array

ClassWeight = dict[object, float] | str | None

POSITIONS = np.array(["misclassified", "inside", "on", "outside"])


def _has_probabilities(estimator: "Classifier") -> bool:
    if not estimator.probability and not (
        estimator.__sklearn_is_fitted__() and estimator._decision().sigmoids is not None
    ):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """A classifier made of binary problems.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_weight_ : ndarray of shape (n_classes,)
    """

    classes_ = View("decision.classes")
    class_weight_ = View("decision.class_weights", live=False)

    def _decision(self) -> Decision:
        decision = self.fitted().decision
        assert decision is not None
        return decision

    def predict(self, X: Matrix) -> Array:
        """The class of each row. With probabilities, it has the greatest class weight times probability."""
        model, X, job = self._inputs(X)
        with job:
            return np.asarray(self.classes_[model.labels(X, job)])

    def decision_function(self, X: Matrix) -> Array:
        """Scores whose sign (two classes) or largest entry gives the class.

        With `probability=True` they are the logarithms of class weight times probability, or for two classes the
        difference of those. With `decision_function_shape="ovo"`, more than two classes get each pair's own score.
        """
        decision = self._decision()
        by_pair = getattr(self, "decision_function_shape", None) == "ovo" and decision.scheme.paired
        return self._scores(X, np.transpose if by_pair else decision.class_scores)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Matrix) -> Array:
        """The probability of each class, in the order of `classes_`. It needs `probability=True`."""
        if self._decision().sigmoids is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._scores(X, self._decision().probabilities)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Matrix) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def signed_distance(self, X: Matrix) -> Array:
        """The distance in feature space to each boundary, signed as its score. Two classes give one column, flat."""
        return _flat(self._scores(X, lambda scores: scores.T * self.margin_))

    def slack(self, X: Matrix, y: ArrayLike) -> Array:
        """max(0, 1 - t f(x)) for each row and problem; 0 where the row's class takes no part in the problem.

        Multiply by `margin_` for a distance. Two classes give one column, flat.
        """
        return _flat(np.maximum(0, 1 - self._functional_margins(X, y)))

    def margin_position(self, X: Matrix, y: ArrayLike) -> Array:
        """For each row, "outside" the margin, "on" it (to within `tol`), "inside" it, or "misclassified".

        With more than two classes, it is the worst among the problems in which the row's class takes part.
        """
        worst, tolerance = self._functional_margins(X, y).min(axis=1), self.fitted().certificate.tolerance
        return np.asarray(POSITIONS[np.searchsorted([0, max(0, 1 - tolerance), 1 + tolerance], worst)])

    def _functional_margins(self, X: Matrix, y: ArrayLike) -> Array:
        """t f(x), rows by problems; infinite where the row takes no part."""
        scores = self._scores(X, np.transpose)
        signs = self._decision().scheme.signs(known_labels(y, len(scores), self.classes_))
        return np.where(signs == 0, np.inf, signs * scores)


def _flat(columns: Array) -> Array:
    return columns[:, 0] if columns.shape[1] == 1 else columns
