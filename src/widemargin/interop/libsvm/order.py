"""Classes in another order. LIBSVM lists them as they first appear in the data; estimators keep them sorted."""

from dataclasses import dataclass

import numpy as np

from widemargin.model.multiclass import Scheme
from widemargin.runtime.compiler import Array


def reordered_pairs(order: Array) -> tuple[Array, Array]:
    """When new class i is old class `order[i]`: each new pair's old place, and -1 where its sides are swapped."""
    first, second = (order[side] for side in np.triu_indices(order.size, 1))
    low, high = np.minimum(first, second), np.maximum(first, second)
    return low * (2 * order.size - low - 1) // 2 + high - low - 1, np.where(first < second, 1.0, -1.0)


def reordered_vectors(order: Array, counts: Array, coefficients: Array) -> tuple[Array, Array]:
    """Each new vector's old place, and the coefficients (vectors by opponents) in the new order and signs."""
    starts = np.cumsum(counts) - counts
    places, blocks = [], []
    for new, old in enumerate(order):
        opponents = np.delete(order, new)
        signs = np.where((opponents > old) == (np.arange(opponents.size) >= new), 1.0, -1.0)
        places.append(starts[old] + np.arange(counts[old]))
        blocks.append(coefficients[places[-1]][:, opponents - (opponents > old)] * signs)
    return np.concatenate(places), np.concatenate(blocks)


@dataclass(frozen=True)
class ListedScheme(Scheme):
    """One-vs-one with LIBSVM's rules: a score of 0 votes for the class listed later, and the first listed wins ties."""

    order: tuple[int, ...]  # the classes, as the file lists them

    def __post_init__(self) -> None:
        if self.strategy != "ovo" or len(self.order) != self.classes or sorted(self.order) != [*range(self.classes)]:
            raise ValueError("its order of classes does not list each once")

    def decide(self, scores: Array, break_ties: bool) -> tuple[Array, Array]:
        order = np.array(self.order, np.intp)
        if self.classes == 2:  # an estimator's one score is positive for the second class
            return np.where(scores[0] == 0, order[1], scores[0] > 0), np.abs(scores[0])
        places, signs = reordered_pairs(order)
        listed, room = super().decide(scores[places] * signs[:, None], break_ties)
        return order[listed], room
