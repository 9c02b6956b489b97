"""Pivoted Cholesky factors F of K, such that K = F Fᵀ to within rounding, with as few columns as that allows."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from widemargin.kernels.gram import Gram, is_far_longer
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job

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
    scales = row_scales(diagonal := gram.diagonal(rows))
    residual = diagonal / scales**2
    enough, columns, rank = 1e-14 * residual.max(), np.empty((most, rows.size)), 0
    while (worst := residual.max()) > enough:
        job.workers.check()
        # A pivot far below the worst residual would magnify rounding in the rows that were not candidates.
        least = max(enough, worst / 100)
        candidates = np.flatnonzero(residual > least)
        candidates = np.union1d(candidates[:: -(-candidates.size // CANDIDATES)], np.argmax(residual))
        known = columns[:rank, candidates]
        square = gram.square(rows[candidates]) / np.outer(scales[candidates], scales[candidates])
        factor, order = pivoted_cholesky(square - known.T @ known, least)
        pivots = candidates[order[: factor.shape[1]]]
        if rank + pivots.size > most:
            return None
        if not pivots.size:  # rounding, or an indefinite kernel
            break
        rest = gram.block(rows[pivots], rows, np.float64)[:, : rows.size] / np.outer(scales[pivots], scales)
        rest -= columns[:rank, pivots].T @ columns[:rank]
        new = columns[rank : rank + pivots.size]
        new[:] = solve_triangular(factor[: pivots.size], rest, lower=True, check_finite=False)
        residual, rank = residual - np.einsum("ij,ij->j", new, new), rank + pivots.size
        residual[pivots] = 0
    columns[:rank] *= scales
    return columns[:rank].T
