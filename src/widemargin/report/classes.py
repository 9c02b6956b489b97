"""The classes of a comparison, and whether they are large enough."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from widemargin.estimators.labels import encode_labels
from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.selection.folds import possible_folds
from widemargin.tables.examples import Examples
from widemargin.tables.roles import task_of
from widemargin.tables.targets import label_text

MOST_CLASSES = 50
FEWEST_ROWS = 3  # A class needs one row to hold out, and two to tune on.
RARE = 20  # A sample keeps this many rows of each class, if it has them.


def checked_labels(y: ArrayLike | None) -> Array:
    """The labels from Python. Unlike a fit, a comparison refuses a quantity and missing labels."""
    values = np.asarray(y)
    if values.dtype.kind in "iuf" and np.isfinite(values).all() and task_of(values) == "regression":
        raise ValueError(
            "y looks like a quantity, and compare is for classes. If these are classes, pass them as text."
        )
    classes, labels = encode_labels(y, values.size, values.size)
    return np.asarray(classes[labels])


def classes_of(examples: Examples) -> tuple[list[object], Array]:
    """The classes, with text that spells numbers in numeric order, and each row's index among them."""
    if examples.classes is None:
        what = f"column {quoted(examples.target_name)}" if examples.target_name else "the label"
        raise ValueError(
            f"{examples.origin and examples.origin.name}: {what} is a quantity, and compare is for classes. "
            "Use `widemargin fit` for regression, or --task classification if its values are classes."
        )
    y = examples.y
    if examples.origin and y.dtype.kind == "f":  # A LIBSVM file's label is shown as 1, not as 1.0.
        y = label_text(y).to_numpy()
    classes, labels = encode_labels(y, len(y), len(y))
    if classes.size > MOST_CLASSES:
        raise ValueError(f"The target has {classes.size:,} classes, and compare takes at most {MOST_CLASSES}.")
    try:
        order = np.argsort(classes.astype(float), kind="stable")
    except (TypeError, ValueError):
        order = np.arange(classes.size)
    return classes[order].tolist(), np.argsort(order)[labels]


def check_sizes(labels: Array, classes: Sequence[object], folds: int) -> list[str]:
    """Refuse classes that are too small to compare on, or else return what the reader should know about them."""
    counts = np.bincount(labels)
    if counts[second := int(np.argsort(counts)[-2])] < FEWEST_ROWS:
        raise ValueError(
            f"A comparison needs two classes of at least {FEWEST_ROWS} rows each, "
            f"and the second largest, {quoted(str(classes[second]))}, has {counts[second]}."
        )
    notes = []
    if (possible := possible_folds(labels, True, folds)) < folds:
        notes.append(f"The classes are too small for {folds} folds, so there are {possible}.")
    if (tiny := np.flatnonzero(counts < possible)).size:
        names = ", ".join(f"{quoted(str(classes[index]))} ({counts[index]})" for index in tiny.tolist())
        notes.append(f"Classes with fewer rows than folds are scored only in the folds that hold them out: {names}.")
    return notes
