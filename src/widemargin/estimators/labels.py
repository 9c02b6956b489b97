"""Class labels and class weights."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from widemargin.estimators.validation import check_targets
from widemargin.runtime.compiler import Array


def _column(y: ArrayLike | None, count: int) -> Array:
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    labels = y if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c" else column_or_1d(y, warn=True)
    check_targets(labels, count)
    if labels.dtype == object:
        for row, label in enumerate(labels):
            if type(label) is not str and (label is None or str(label) in ("nan", "<NA>", "NaT")):
                raise ValueError(f"Input y contains NaN, a missing label, at row {row}.")
    return np.asarray(labels)


def encode_labels(y: ArrayLike | None, count: int, most: int) -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them."""
    column = _column(y, count)
    if column.dtype.kind not in "biuU" and not (column.dtype.kind == "f" and (column == np.rint(column)).all()):
        with warnings.catch_warnings(action="ignore"):
            check_classification_targets(column)
    classes, labels = np.unique(column, return_inverse=True)
    if classes.size < 2:
        raise ValueError(f"The number of classes has to be greater than one; got {classes.size} class")
    if classes.size > most or (classes.size > 100 and classes.size > 0.9 * count):
        raise ValueError(
            f"y has {classes.size:,} classes in {count:,} rows; the limits are {most:,}, and past 100 classes nine for "
            "every ten rows. If y is a quantity, this is regression: use SVR."
        )
    return classes, labels


def known_labels(y: ArrayLike | None, count: int, classes: Array) -> Array:
    column = _column(y, count)
    if not (known := np.isin(column, classes)).all():
        row = int(np.argmin(known))
        raise ValueError(f"The label {column.tolist()[row]!r} at row {row} is not one of the model's classes.")
    return np.asarray(np.searchsorted(classes, column))


def stated_class_weights(class_weight: object, classes: Array) -> Array | None:
    """Each class's factor; None for "balanced", whose factors depend on the rows that are trained on."""
    if class_weight is None or class_weight == "balanced":
        return None if class_weight else np.ones(classes.size)
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if (bad := np.flatnonzero(~(np.isfinite(factors) & (factors >= 0)))).size:
        label = classes.tolist()[bad[0]]
        raise ValueError(
            f"Weights must be finite and not negative. Class {label!r} has class_weight {factors[bad[0]]:g}."
        )
    return np.asarray(factors)
