"""How a cell's held-out scores are judged: by accuracy, by R², or by a scikit-learn scorer."""

from collections.abc import Callable, Sequence

import numpy as np

from widemargin.estimators.base import Estimator
from widemargin.kernels.packing import Matrix
from widemargin.kernels.supplied import take
from widemargin.model.base import Model
from widemargin.runtime.compiler import Array
from widemargin.selection.search import Cell, Fold, Judge
from widemargin.training.plan import Plan

Scorer = Callable[..., float]


def by_accuracy(plan: Plan, weights: Array) -> Judge:
    def judge(cell: Cell, rows: Array, scores: Array, model: Callable[[], Model]) -> float:
        assert plan.decision is not None
        return float(weights[rows] @ (plan.decision.labels(scores) == plan.targets[rows]) / weights[rows].sum())

    return judge


def by_r2(plan: Plan, folds: Sequence[Fold], weights: Array) -> Judge:
    """R² is undefined on one row. If a fold holds out so few, the folds' scores average to their pooled R²."""
    targets = plan.targets.reshape(weights.size, -1)

    def variation(rows: Array) -> Array:
        deviations = targets[rows] - targets[rows[weights[rows].argmax()]]  # Equal targets then give exactly 0.
        return np.asarray(weights[rows] @ (deviations - weights[rows] @ deviations / (weights[rows].sum() or 1)) ** 2)

    is_pooled = any(np.count_nonzero(weights[fold.held_out]) < 2 for fold in folds)
    pooled = variation(np.concatenate([fold.held_out for fold in folds])) / len(folds)

    def judge(cell: Cell, rows: Array, scores: Array, model: Callable[[], Model]) -> float:
        errors, total = weights[rows] @ (targets[rows] - scores.T) ** 2, pooled if is_pooled else variation(rows)
        if_constant = np.nan if is_pooled else errors == 0  # As in scikit-learn, a constant target scores 1 or 0.
        return float(np.mean(np.where(total > 0, 1 - errors / np.where(total > 0, total, 1), if_constant)))

    return judge


def by_scorer(scorer: Scorer, make: Callable[[Cell], Estimator], X: Matrix, y: Array, weights: Array | None) -> Judge:
    """`make` gives a cell's estimator. The scorer gets it with the fold's model inside."""

    def judge(cell: Cell, rows: Array, scores: Array, model: Callable[[], Model]) -> float:
        options = {} if weights is None else {"sample_weight": weights[rows]}
        return float(scorer(make(cell).with_model(model()), take(X, rows), y[rows], **options))

    return judge
