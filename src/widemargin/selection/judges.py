"""How a cell's held-out scores are judged: by accuracy, by R², or by a scikit-learn scorer."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.metrics import r2_score

from widemargin.estimators.base import Estimator
from widemargin.kernels.packing import Matrix
from widemargin.kernels.supplied import take
from widemargin.model.base import Model
from widemargin.runtime.compiler import Array
from widemargin.selection.search import Cell, Fold, Judge
from widemargin.training.plan import Plan

Scorer = Callable[..., float]


def by_accuracy(plan: Plan, folds: Sequence[Fold], weights: Array) -> Judge:
    def judge(cell: Cell, fold: int, scores: Array, model: Callable[[], Model]) -> float:
        decision, rows = plan.decision, folds[fold].held_out
        assert decision is not None
        return float(weights[rows] @ (decision.labels(scores) == plan.targets[rows]) / weights[rows].sum())

    return judge


def by_r2(plan: Plan, folds: Sequence[Fold], weights: Array) -> Judge:
    """R² is undefined on one row. If a fold holds out so few, the folds' scores average to their pooled R²."""
    targets = plan.targets.reshape(weights.size, -1)
    is_pooled = any(np.count_nonzero(weights[fold.held_out]) < 2 for fold in folds)
    if is_pooled:
        rows = np.concatenate([fold.held_out for fold in folds])
        total = weights[rows] @ (targets[rows] - weights[rows] @ targets[rows] / (weights[rows].sum() or 1)) ** 2

    def judge(cell: Cell, fold: int, scores: Array, model: Callable[[], Model]) -> float:
        rows = folds[fold].held_out
        if not is_pooled:
            return float(r2_score(targets[rows], scores.T, sample_weight=weights[rows]))
        errors = weights[rows] @ (targets[rows] - scores.T) ** 2
        return float(np.mean(1 - len(folds) * errors / total)) if total.all() else np.nan

    return judge


def by_scorer(
    scorer: Scorer,
    estimator: Callable[[Cell], Estimator],
    X: Matrix,
    y: Array,
    weights: Array | None,
    folds: Sequence[Fold],
) -> Judge:
    """The scorer gets the cell's estimator, which holds the fold's model."""

    def judge(cell: Cell, fold: int, scores: Array, model: Callable[[], Model]) -> float:
        rows = folds[fold].held_out
        options = {} if weights is None else {"sample_weight": weights[rows]}
        return float(scorer(estimator(cell).with_model(model()), take(X, rows), y[rows], **options))

    return judge
