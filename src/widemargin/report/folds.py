"""Which rows a comparison uses, and how they are split."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.model_selection import RepeatedStratifiedKFold

from widemargin.estimators.labels import encode_labels
from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.tables.roles import task_of

MOST_CLASSES = 50
FEWEST_ROWS = 3  # of a class: one to hold out, and two to tune on
RARE = 20  # a sample keeps so many rows of a class, if it has them

Split = tuple[Array, Array]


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


def sample(labels: Array, most: int, seed: int) -> Array:
    """About `most` rows, in order, with the classes in proportion except that rare ones are spared."""
    counts = np.bincount(labels)
    wanted = np.maximum(np.rint(counts * (most / labels.size)), RARE).astype(int)
    rng = np.random.default_rng(seed)
    chosen = [rng.permutation(np.flatnonzero(labels == index))[:count] for index, count in enumerate(wanted)]
    return np.sort(np.concatenate(chosen))


def possible_folds(labels: Array, wanted: int) -> int:
    """As many folds as can each hold out rows of two classes."""
    return min(wanted, int(np.sort(np.bincount(labels))[-2]))


def check_sizes(labels: Array, classes: Sequence[Any], folds: int) -> list[str]:
    """Refuse classes that are too small to compare on, or else return what the reader should know about them."""
    counts = np.bincount(labels)
    if counts[second := int(np.argsort(counts)[-2])] < FEWEST_ROWS:
        raise ValueError(
            f"A comparison needs two classes of at least {FEWEST_ROWS} rows each, "
            f"and the second largest, {quoted(str(classes[second]))}, has {counts[second]}."
        )
    notes = []
    if (possible := possible_folds(labels, folds)) < folds:
        notes.append(f"The classes are too small for {folds} folds, so there are {possible}.")
    if (tiny := np.flatnonzero(counts < possible)).size:
        names = ", ".join(f"{quoted(str(classes[index]))} ({counts[index]})" for index in tiny.tolist())
        notes.append(f"Classes with fewer rows than folds are scored only in the folds that hold them out: {names}.")
    return notes


def splits(labels: Array, folds: int, repeats: int, seed: int) -> list[Split]:
    """Shuffled, stratified pairs of training and held-out rows."""
    splitter = RepeatedStratifiedKFold(n_splits=folds, n_repeats=repeats, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about tiny classes, which have their note
        return list(splitter.split(labels, labels))
