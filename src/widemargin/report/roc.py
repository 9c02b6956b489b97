"""ROC curves for any number of classes, from one score for each row and class."""

import numpy as np
from sklearn.metrics import roc_curve

from widemargin.auto.metrics import contests
from widemargin.runtime.compiler import Array

RATES = np.linspace(0, 1, 501)


def true_positive_rates(labels: Array, scores: Array) -> Array:
    """The ROC curve at the false positive `RATES`, averaged over the classes that occur."""
    curves = [np.interp(RATES, *roc_curve(members, column)[:2]) for members, column in contests(labels, scores)]
    return np.asarray(np.mean(curves, axis=0))
