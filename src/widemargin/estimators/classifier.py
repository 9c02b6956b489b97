"""What the kernel classifiers share: classes and their weights, votes, probabilities and geometry."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widemargin.estimators.base import KernelMachine, drawn_seed
from widemargin.estimators.labels import class_weights, encode_labels
from widemargin.estimators.scoring import ScoreClassifier
from widemargin.estimators.soundness import check_classifier
from widemargin.model.multiclass import MOST_CLASSES, NEVER, REST, Scheme
from widemargin.runtime.compiler import Array
from widemargin.training.calibration import Calibration, fit_sigmoid, fitted_sigmoid
from widemargin.training.dataset import Dataset
from widemargin.training.formulations import Task
from widemargin.training.machine import Machine


class KernelClassifier(ScoreClassifier, KernelMachine):
    """A classifier made of binary problems.

    Attributes
    ----------
    probA_, probB_ : ndarray of shape (n_problems,)
        With `probability=True`, the sigmoids 1 / (1 + exp(A f + B)), signed as in LIBSVM.
    """

    def _targets(self, y: Any, count: int) -> Array:
        if self.multi_class == "ovr" and self.decision_function_shape == "ovo":
            raise ValueError("decision_function_shape='ovo' needs multi_class='ovo': one-vs-rest trains no pairs.")
        self.classes_, labels = encode_labels(y, count, MOST_CLASSES[self.multi_class])
        self._scheme, self._break_ties = Scheme(self.classes_.size, self.multi_class), bool(self.break_ties)
        return labels

    def _tasks(self, dataset: Dataset, targets: Array) -> Sequence[Task | Machine]:
        labels, classes = targets[dataset.rows], self.classes_
        totals = np.bincount(labels, dataset.weights, classes.size)
        self.class_weight_ = class_weights(self.class_weight, classes, totals)
        self._present = totals * self.class_weight_ > 0
        weights = dataset.weights * self.class_weight_[labels]
        names, present, factors = classes.tolist(), self._present.tolist(), [*self.class_weight_.tolist(), 1.0]
        everyone, paired = np.arange(weights.size), self._scheme.paired
        if paired:
            order = np.argsort(labels.astype(np.int16), kind="stable")
            of_class = np.split(order, np.cumsum(np.bincount(labels, minlength=classes.size))[:-1])

        def task(positive: int, negative: int) -> Task | Machine:
            if not present[positive] or not (negative == REST or present[negative]):
                # A class with no weight loses to any other. Against the rest it must lose to any score.
                return Machine.constant(1.0 if present[positive] else NEVER if negative == REST else -1.0)
            other = "the rest" if negative == REST else repr(names[negative])
            name = "the classes" if classes.size == 2 else f"the classes {names[positive]!r} and {other}"
            sides = (factors[positive], factors[negative])
            if not paired:
                return Task(everyone, dataset.rows, np.where(labels == positive, 1.0, -1.0), weights, name, sides)
            members = np.concatenate((of_class[positive], of_class[negative]))
            signs = np.empty(members.size)
            signs[:], signs[: of_class[positive].size] = -1, 1
            return Task(members, dataset.rows[members], signs, weights[members], name, sides, (positive, negative))

        self._planned = list(map(task, *(side.tolist() for side in self._scheme.sides)))
        return self._planned

    def _calibration(self) -> Calibration | None:
        return Calibration(drawn_seed(self)) if self.probability else None

    def _strata(self, dataset: Dataset, targets: Array) -> Array:
        return np.asarray(targets[dataset.rows])

    def _arrange(self, rows: Array, problems: Array, targets: Array) -> tuple[Array, Array, int]:
        support = np.flatnonzero(np.bincount(rows))
        support = support[np.argsort(targets[support], kind="stable")]
        self.n_support_ = np.bincount(targets[support], minlength=self.classes_.size).astype(np.int32)
        height = self.classes_.size - 1 if self._scheme.paired else self.intercept_.size
        return support, self._scheme.table_rows(problems, targets[rows]), height

    def _weights(self) -> Any:
        return self._scheme.weights(self.dual_coef_, np.repeat(np.arange(self.classes_.size), self.n_support_))

    def _describe(self, machines: list[Machine]) -> None:
        self.n_iter_ = np.array([machine.steps for machine in machines])
        pairs = zip(machines, vars(self).pop("_planned"), strict=True)
        sigmoids = (
            (1.0, 0.0) if m.held_out is None else fitted_sigmoid(m.held_out, t.targets, t.weights) for m, t in pairs
        )
        self._sigmoids = np.array(list(sigmoids)) if self.probability else None
        self._tolerance = max(float(self.tol), self.kkt_violation_)

    def _check_state(self) -> None:
        check_classifier(self)

    @property
    def probA_(self) -> Array:
        return np.empty(0) if self._sigmoids is None else -self._sigmoids[:, 0]

    @property
    def probB_(self) -> Array:
        # LIBSVM's binary problem has the first class positive, and ours the second.
        return np.empty(0) if self._sigmoids is None else self._sigmoids[:, 1] * (1 if self.classes_.size == 2 else -1)

    def _calibrate_on(self, scores: Array, labels: Array, weights: Array) -> bool:
        """Take probabilities from scores that someone else held out. False if they are too few, or inverted."""
        weights, sigmoids = weights * self.class_weight_[labels], np.tile([1.0, 0.0], (len(scores), 1))
        for problem, (positive, negative) in enumerate(zip(*self._scheme.sides, strict=True)):
            if self._present[positive] and (negative == REST or self._present[negative]):
                rows = np.flatnonzero(
                    ((labels == positive) | (labels == negative) | (negative == REST)) & (weights > 0)
                )
                signs = np.where(labels[rows] == positive, 1.0, -1.0)
                sigmoids[problem] = fit_sigmoid(scores[problem, rows], signs, weights[rows]) if rows.size else 0
        self.probability, self._sigmoids = True, sigmoids
        return bool((sigmoids[:, 0] > 0).all())
