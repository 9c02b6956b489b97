"""LIBSVM's order of classes, and its folds."""

from collections import deque
from collections.abc import Iterator
from itertools import count

import numpy as np

from widemargin.runtime.compiler import Array


def listed_classes(y: Array) -> tuple[Array, Array, Array]:
    """The sorted labels, each row's index among them, and their order in a model file."""
    labels, firsts, indices = np.unique(y, return_index=True, return_inverse=True)
    return labels, indices, np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(firsts)


def _draws() -> Iterator[int]:
    """The GNU C library's rand(), which LIBSVM never seeds. With it, -v has the folds that svm-train has on Linux."""
    seeds = [pow(16807, power, 2**31 - 1) for power in range(31)]
    recent = deque(seeds + seeds[:3], 31)
    for step in count():
        recent.append((recent[0] + recent[-3]) % 2**32)
        if step >= 310:
            yield recent[-1] >> 1


def _shuffled(rows: Array, draws: Iterator[int]) -> Array:
    order = rows.tolist()
    for place in range(len(order)):
        other = place + next(draws) % (len(order) - place)
        order[place], order[other] = order[other], order[place]
    return np.array(order)


def splits(y: Array, folds: int, by_class: bool) -> Iterator[tuple[Array, Array]]:
    """The training and held-out rows of each fold that holds any out."""
    groups = [np.arange(y.size)]
    if by_class and folds < y.size:
        _, indices, order = listed_classes(y)
        of_class = np.split(np.argsort(indices, kind="stable"), np.cumsum(np.bincount(indices))[:-1])
        groups = [of_class[index] for index in order]
    draws, folds = _draws(), min(folds, y.size)
    rows = np.concatenate([_shuffled(group, draws) for group in groups])
    # Fold f has the places from f n // folds on, in a group of n.
    owners = np.concatenate([(np.arange(1, group.size + 1) * folds - 1) // group.size for group in groups])
    by_fold = np.argsort(owners, kind="stable")
    rows, owners = rows[by_fold], owners[by_fold]
    for fold in np.unique(owners):
        yield rows[owners != fold], rows[owners == fold]
