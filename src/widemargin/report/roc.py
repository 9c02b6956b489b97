"""ROC curves and their areas for any number of classes, from one score for each row and class."""

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_curve

from widemargin.runtime.compiler import Array

RATES = np.linspace(0, 1, 501)


def _contests(labels: Array, scores: Array) -> list[tuple[Array, Array]]:
    """Each class that occurs against the rest: who belongs, and the scores. Two classes make one contest."""
    classes = [1] if scores.shape[1] == 2 else np.unique(labels)
    return [(labels == index, scores[:, index]) for index in classes]


def auc(labels: Array, scores: Array) -> float:
    """The area under the ROC curve, averaged over the classes that occur.

    This is the Mann-Whitney form. Tuning asks for it thousands of times, and scikit-learn's checks cost more.
    """
    contests = _contests(labels, scores)
    areas = [(rankdata(column)[own].mean() - (own.sum() + 1) / 2) / (~own).sum() for own, column in contests]
    return float(np.mean(areas))


def true_positive_rates(labels: Array, scores: Array) -> Array:
    """The ROC curve at the false positive `RATES`, averaged over the classes that occur."""
    curves = [np.interp(RATES, *roc_curve(members, column)[:2]) for members, column in _contests(labels, scores)]
    return np.asarray(np.mean(curves, axis=0))
