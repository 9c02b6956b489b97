"""The problems that make up one model: a pair of classes, a class against the rest, or a target each."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from widemargin.kernels.packing import Matrix
from widemargin.model.decision import Decision
from widemargin.model.multiclass import NEVER, REST
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import ONE_CLASS_LEFT, OneClassLeftError
from widemargin.training.dataset import Dataset
from widemargin.training.formulations import Task
from widemargin.training.machine import Machine


@dataclass(frozen=True)
class Classes:
    """A classifier's classes, and the choices about them."""

    names: Array
    weights: Array | None  # None balances the classes, on whichever rows are trained on.
    strategy: str
    break_ties: bool = True

    def decision(self, labels: Array, row_weights: Array) -> Decision:
        """The decision, not yet calibrated, for a model of these rows."""
        totals, weights = np.bincount(labels, row_weights, self.names.size), self.weights
        if weights is None:
            weights = totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf))
        if np.count_nonzero(weights * totals) < 2:
            raise OneClassLeftError(ONE_CLASS_LEFT)
        return Decision(self.names, self.strategy, weights, weights * totals > 0, self.break_ties)


@dataclass(frozen=True)
class Plan:
    """Training data, and the problems to solve on it. A problem with no rows on one side has a constant answer."""

    X: Matrix
    targets: Array  # For a classifier, these are indices into its classes.
    weights: Array
    dataset: Dataset
    classes: Classes | None
    decision: Decision | None
    problems: list[Task | Machine]

    @classmethod
    def of(cls, X: Matrix, targets: Array, weights: Array, dataset: Dataset, classes: Classes | None) -> Self:
        values = targets[dataset.rows]
        if classes is not None:
            decision = classes.decision(values, dataset.weights)
            return cls(X, targets, weights, dataset, classes, decision, _class_problems(decision, dataset, values))
        members, columns = np.arange(len(values)), values.reshape(len(values), -1).T
        tasks = (Task(members, dataset.rows, np.ascontiguousarray(column), dataset.weights) for column in columns)
        return cls(X, targets, weights, dataset, None, None, list(tasks))

    def reweighted(self, factors: Array) -> Self:
        """The plan for a fold, which is the same rows with each weight multiplied by a factor that may be zero."""
        return self.of(self.X, self.targets, self.weights * factors, self.dataset.reweighted(factors), self.classes)

    @property
    def tasks(self) -> list[Task]:
        return [problem for problem in self.problems if isinstance(problem, Task)]


def _class_problems(decision: Decision, dataset: Dataset, labels: Array) -> list[Task | Machine]:
    weights, everyone = dataset.weights * decision.class_weights[labels], np.arange(labels.size)
    names, present = decision.classes.tolist(), decision.present.tolist()
    factors, paired = [*decision.class_weights.tolist(), 1.0], decision.scheme.paired
    if paired:
        order = np.argsort(labels.astype(np.int16), kind="stable")
        of_class = np.split(order, np.cumsum(np.bincount(labels, minlength=len(names)))[:-1])

    def problem(positive: int, negative: int, is_trained: bool) -> Task | Machine:
        if not is_trained:  # A class with no weight loses its pairs, or against the rest gets the lowest score.
            return Machine.constant(1.0 if present[positive] else NEVER if negative == REST else -1.0)
        other = "the rest" if negative == REST else repr(names[negative])
        name = "the classes" if len(names) == 2 else f"the classes {names[positive]!r} and {other}"
        sides = (factors[positive], factors[negative])
        if not paired:
            return Task(everyone, dataset.rows, np.where(labels == positive, 1.0, -1.0), weights, name, sides)
        members = np.concatenate((of_class[positive], of_class[negative]))
        signs = np.empty(members.size)
        signs[:], signs[: of_class[positive].size] = -1, 1
        return Task(members, dataset.rows[members], signs, weights[members], name, sides, (positive, negative))

    return list(map(problem, *(side.tolist() for side in decision.scheme.sides), decision.trained.tolist()))
