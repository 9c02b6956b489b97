"""Which rows to work on, and how to split them into folds."""

import warnings

import numpy as np
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold

from widemargin.runtime.compiler import Array

FOLDS = 5

Split = tuple[Array, Array]  # the training rows, and the held-out rows


def possible_folds(y: Array, stratified: bool, wanted: int) -> int:
    """The number of folds, up to `wanted`, that can each hold out rows of two classes, or two values of a quantity."""
    most = np.sort(np.append(np.unique_counts(y).counts, [0, 0]))[-2] if stratified else len(y) // 2
    return min(wanted, int(most))


def make_folds(y: Array, stratified: bool, count: int, seed: int | None, repeats: int = 1) -> list[Split]:
    """Shuffled folds, one repeat after another. With too few rows there are fewer than `count`, or none."""
    if (count := possible_folds(y, stratified, count)) < 2:
        return []
    splitter = RepeatedStratifiedKFold if stratified else RepeatedKFold
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A rare class may miss some folds.
        return list(splitter(n_splits=count, n_repeats=repeats, random_state=seed).split(y, y))


def sample_rows(y: Array, stratified: bool, most: int, seed: int | None, fewest: int = 2 * FOLDS) -> Array:
    """About `most` random rows, in order. Classes stay in proportion, but each keeps `fewest` rows if it has them."""
    labels = np.unique_inverse(y).inverse_indices if stratified else np.zeros(len(y), np.intp)
    classes = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    rng, share = np.random.default_rng(seed), most / len(y)
    return np.sort(np.concatenate([rng.permutation(rows)[: max(fewest, round(rows.size * share))] for rows in classes]))
