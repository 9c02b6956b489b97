"""Permutation importance by original column: a category's one-hot features are shuffled together."""

import warnings
from collections.abc import Callable, Collection

import numpy as np
from sklearn.feature_selection import f_classif

from widemargin.runtime.compiler import Array
from widemargin.tables.preprocessing import TablePreprocessor

MOST_COLUMNS = 100  # Each column takes a prediction, whose cost also grows with the number of columns.


def _blocks(preprocessor: TablePreprocessor) -> dict[str, slice]:
    ends = np.cumsum([len(column.features) for column in preprocessor.columns_])
    pairs = zip(preprocessor.columns_, ends, strict=True)
    return {column.name: slice(end - len(column.features), end) for column, end in pairs}


def candidates(preprocessor: TablePreprocessor, X: Array, labels: Array) -> list[str]:
    """The columns to shuffle: all, or of very many those whose means differ most between the classes."""
    blocks = _blocks(preprocessor)
    if len(blocks) <= MOST_COLUMNS:
        return list(blocks)
    with warnings.catch_warnings(action="ignore"):  # A feature may be constant within the classes.
        strength = np.nan_to_num(f_classif(X, labels)[0])
    return sorted(blocks, key=lambda name: -strength[blocks[name]].max())[:MOST_COLUMNS]


def falls(
    score: Callable[[Array], float], preprocessor: TablePreprocessor, X: Array, names: Collection[str], seed: int
) -> Array:
    """For each named column, the mean loss of score when it is shuffled among the rows of X."""
    rng, blocks, shuffled, whole = np.random.default_rng(seed), _blocks(preprocessor), X.copy(), score(X)
    orders = [rng.permutation(len(X)) for _ in range(5 if len(X) < 200 else 2)]
    lost = np.zeros((len(names), len(orders)))
    for index, name in enumerate(names):
        if block := blocks.get(name):  # A column has no features if it was constant in this fold's training rows.
            for repeat, order in enumerate(orders):
                shuffled[:, block] = X[order, block]
                lost[index, repeat] = whole - score(shuffled)
            shuffled[:, block] = X[:, block]
    return np.asarray(lost.mean(axis=1))
