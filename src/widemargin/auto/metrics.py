"""How good some predictions are, as plain data."""

import math
import warnings
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_curve

from widemargin.runtime.compiler import Array
from widemargin.tables.clipping import clipped

Metrics = dict[str, Any]  # Numbers and lists by name, ready for JSON. An undefined figure is None.

RATES = np.linspace(0, 1, 501)


def _contests(labels: Array, scores: Array) -> list[tuple[Array, Array]]:
    """For each class against the rest: which rows belong to it, and its scores. Two classes make only one contest."""
    classes = [1] if scores.shape[1] == 2 and labels.max() < 2 else range(scores.shape[1])
    return [(own, scores[:, index]) for index in classes if 0 < (own := labels == index).sum() < labels.size]


def auc(labels: Array, scores: Array) -> float:
    """The area under the ROC curve, averaged over the classes that occur. It is NaN if only one does.

    This is the Mann-Whitney form. A search asks for it thousands of times, and scikit-learn's checks would cost more.
    """
    pairs = _contests(labels, scores)
    areas = [(rankdata(column)[own].mean() - (own.sum() + 1) / 2) / (~own).sum() for own, column in pairs]
    return float(np.mean(areas)) if areas else math.nan


def true_positive_rates(labels: Array, scores: Array) -> Array:
    """The ROC curve at the false positive `RATES`, averaged over the classes that occur."""
    curves = [np.interp(RATES, *roc_curve(members, column)[:2]) for members, column in _contests(labels, scores)]
    return np.asarray(np.mean(curves, axis=0))


def classification_metrics(truth: Array, predicted: Array, count: int, scores: Array | None = None) -> Metrics:
    """Truth and predictions are indices among `count` labels. `scores` has a column for each of the model's labels."""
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
    area = auc(truth, scores)
    return metrics | {"auc": None if math.isnan(area) else area, "confusion_matrix": confusion.tolist()}


def regression_metrics(truth: Array, predicted: Array) -> Metrics:
    """The metrics of every row, with a warning if a few wild errors outweigh all the others."""
    errors, variance = truth - predicted, float(truth.var())
    squares, usual = errors**2, clipped(errors) == errors
    if squares[~usual].sum() > squares[usual].sum() and (spread := truth[usual].var()):
        warnings.warn(
            f"{np.count_nonzero(~usual):,} of {len(truth):,} scored rows, such as one whose target is "
            f"{truth[squares.argmax()]:g}, have wild errors that dominate the score. "
            f"Without them R2 is {1 - squares[usual].mean() / spread:.4g}.",
            stacklevel=4,
        )
    return {
        "rows": len(truth),
        "r2": float(1 - squares.mean() / variance) if variance else None,
        "standard_error": float(squares.std()) / math.sqrt(len(truth)) / variance if variance else None,
        "rmse": math.sqrt(squares.mean()),
        "mae": float(np.abs(errors).mean()),
    }
