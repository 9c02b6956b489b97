"""Pivoted Cholesky factors F of K, such that K = F Fᵀ to within rounding, with as few columns as that allows."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from widemargin.kernels.gram import Gram
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.runtime.robust import is_far_longer

CANDIDATES = 256  # rows considered as pivots in one pass


def row_scales(diagonal: Array) -> Array:
    """What to divide each row of a factor by, so that a wildly long row does not set the cut-off for all the others."""
    sizes = np.abs(diagonal)
    return np.asarray(np.sqrt(np.maximum(1, sizes / (sizes[~is_far_longer(np.sqrt(sizes))].max() or 1))))


def pivoted_cholesky(matrix: Array, least: float) -> tuple[Array, Array]:
    """The factor's rows in pivot order, and that order. It ends at the first pivot below `least`."""
    triangle, order, rank, _ = dpstrf(matrix.T, tol=least, lower=True)
    return np.tril(triangle[:, :rank]), order - 1


def block_factor(gram: Gram, rows: Array) -> Array:
    """A factor of K[rows, rows], computed from that whole block."""
    matrix = gram.square(rows)
    if (scales := row_scales(matrix.diagonal())[:, None]).max() > 1:
        matrix = matrix / scales / scales.T
    factor, order = pivoted_cholesky(matrix, 2.0**-50 * abs(matrix.diagonal().max()))
    return np.asarray(factor[np.argsort(order)] * scales)


def narrow_factor(gram: Gram, rows: Array, most: int, job: Job) -> Array | None:
    """A factor computed from the pivots' rows of K alone, or None if it needs more than `most` columns.

    A smooth kernel on few features has a rank of some hundreds however many rows there are, and those are
    the problems on which SMO is slowest.
    """
    found = partial_factor(gram, rows, most, 1e-14, row_scales, job)
    return None if found is None else found[0]


def partial_factor(
    gram: Gram, rows: Array, most: int, least_share: float, scaling: Callable[[Array], Array], job: Job
) -> tuple[Array, Array] | None:
    """A factor and the positions of its pivots, found in short passes; or None if it needs more than `most` columns.

    It ends when no pivot is above `least_share` of the largest, with the rows divided by `scaling` of the diagonal.
    """
    scales = scaling(diagonal := gram.diagonal(rows))
    residual, chosen = diagonal / scales**2, np.empty(most, np.intp)
    enough, columns, rank = least_share * residual.max(), np.zeros((most, rows.size)), 0
    while (worst := residual.max()) > enough:
        job.workers.check()
        # A pivot far below the worst residual would magnify rounding in the rows that were not candidates.
        least = max(enough, worst / 100)
        candidates = np.flatnonzero(residual > least)
        # If all the rows may be pivots they are tried in order, so that later passes can leave out the first rows.
        stride = 1 if most == rows.size else -(-candidates.size // CANDIDATES)
        candidates = np.union1d(candidates[::stride][:CANDIDATES], np.argmax(residual))
        known = columns[:rank, candidates]
        square = gram.square(rows[candidates]) / np.outer(scales[candidates], scales[candidates])
        factor, order = pivoted_cholesky(square - known.T @ known, least)
        pivots = candidates[order[: factor.shape[1]]]
        if rank + pivots.size > most:
            return None
        if not pivots.size:  # rounding, or an indefinite kernel
            break
        first = int(np.bincount(chosen[:rank], minlength=rows.size).argmin())
        rest = gram.block(rows[pivots], rows[first:], np.float64)[:, : rows.size - first]
        rest = rest / np.outer(scales[pivots], scales[first:]) - columns[:rank, pivots].T @ columns[:rank, first:]
        new = columns[rank : rank + pivots.size, first:]
        new[:] = solve_triangular(factor[: pivots.size], rest, lower=True, check_finite=False)
        chosen[rank : rank + pivots.size], rank = pivots, rank + pivots.size
        residual[first:] -= np.einsum("ij,ij->j", new, new)
        residual[pivots] = 0
    columns[:rank] *= scales
    return columns[:rank].T, chosen[:rank]
