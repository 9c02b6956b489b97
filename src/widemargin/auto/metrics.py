"""How good some predictions are, as plain data."""

import math
from typing import Any

import numpy as np
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score

from widemargin.runtime.compiler import Array


def classification_metrics(truth: Array, predicted: Array, count: int, scores: Array | None = None) -> dict[str, Any]:
    """Truth and predictions are indices among `count` labels. `scores` has a column for each of the first labels."""
    confusion = np.bincount(truth * count + predicted, minlength=count**2).reshape(count, count)
    sizes, accuracy = confusion.sum(axis=1), float(np.mean(truth == predicted))
    metrics = {
        "rows": len(truth),
        "accuracy": accuracy,
        "standard_error": math.sqrt(accuracy * (1 - accuracy) / len(truth)),
        "balanced_accuracy": float(np.mean(confusion.diagonal()[sizes > 0] / sizes[sizes > 0])),
    }
    if scores is None:
        return metrics
    judged = [label for label in range(scores.shape[1]) if 0 < sizes[label] < len(truth)]
    areas = [roc_auc_score(truth == label, scores[:, label]) for label in judged]
    return metrics | {"auc": float(np.mean(areas)) if areas else None, "confusion_matrix": confusion.tolist()}


def regression_metrics(truth: Array, predicted: Array) -> dict[str, Any]:
    """R2 and its standard error are None where the truth does not vary."""
    squares, variance = (truth - predicted) ** 2, float(truth.var())
    return {
        "rows": len(truth),
        "r2": float(r2_score(truth, predicted)) if variance else None,
        "standard_error": float(squares.std()) / math.sqrt(len(truth)) / variance if variance else None,
        "rmse": math.sqrt(squares.mean()),
        "mae": float(mean_absolute_error(truth, predicted)),
    }
