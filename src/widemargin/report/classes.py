"""The classes of a comparison, and whether they are large enough."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widemargin.estimators.labels import encode_labels
from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.selection.folds import possible_folds
from widemargin.tables.roles import task_of

MOST_CLASSES = 50
FEWEST_ROWS = 3  # of a class: one to hold out, and two to tune on
RARE = 20  # a sample keeps so many rows of a class, if it has them


def classes_of(y: Any, count: int) -> tuple[list[Any], Array]:
    """The classes, with text that spells numbers in numeric order, and each row's index among them."""
    values = np.asarray(y)
    if values.dtype.kind in "iuf" and np.isfinite(values).all() and task_of(values) == "regression":
        raise ValueError(
            "y looks like a quantity, and compare is for classes. If these are classes, pass them as text."
        )
    classes, labels = encode_labels(y, count, count)
    if classes.size > MOST_CLASSES:
        raise ValueError(f"The target has {classes.size:,} classes, and compare takes at most {MOST_CLASSES}.")
    try:
        order = np.argsort(classes.astype(float), kind="stable")
    except (TypeError, ValueError):
        order = np.arange(classes.size)
    return classes[order].tolist(), np.argsort(order)[labels]


def check_sizes(labels: Array, classes: Sequence[Any], folds: int) -> list[str]:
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
