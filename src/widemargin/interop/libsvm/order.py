"""Classes in another order. LIBSVM lists them as they first appear in the data; estimators keep them sorted."""

import numpy as np

from widemargin.model.multiclass import pair_number
from widemargin.runtime.compiler import Array


def reordered_pairs(order: Array) -> tuple[Array, Array]:
    """When new class i is old class `order[i]`: each new pair's old place, and -1 where its sides are swapped."""
    first, second = (order[side] for side in np.triu_indices(order.size, 1))
    return pair_number(first, second, order.size), np.where(first < second, 1.0, -1.0)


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
