"""Kernels that the user supplies: a function to ask for blocks, or a matrix to check."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import _safe_indexing

from widemargin.kernels.gram import Filler, Strip
from widemargin.kernels.packing import empty_block
from widemargin.kernels.stored import GivenGram
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.runtime.threads import serial_blas

WHOLE_UP_TO = 256  # rows: so few make one block, and the function sees them all, in order
BLOCK_ENTRIES = 2**21


def length(rows: Any) -> int:
    return int(rows.shape[0]) if hasattr(rows, "shape") else len(rows)


def take(rows: Any, indices: Array | slice) -> Any:
    """Some of the rows of an array, sparse matrix, frame or list."""
    return (
        rows[indices] if isinstance(rows, np.ndarray) or scipy.sparse.issparse(rows) else _safe_indexing(rows, indices)
    )


def ask(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Array:
    values = function(left, right)
    values = np.asarray(values.toarray() if scipy.sparse.issparse(values) else values, np.float64)
    if values.shape != (expected := (length(left), length(right))):
        raise ValueError(f"The kernel function returned shape {values.shape} for {expected[0]} and {expected[1]} rows.")
    if not np.isfinite(values).all():
        raise ValueError("The kernel function returned NaN or infinity.")
    return values


class CallableGram(GivenGram):
    cost = 1000.0

    def __init__(self, function: Callable[[Any, Any], Any], X: Any, members: Array, job: Job) -> None:
        self._function, self._X, self._job = function, X, job
        sample = take(X, members[:: -(-members.size // 64)])
        square = ask(function, sample, sample)
        check_matrix(square, "The kernel function's matrix, on a sample of the rows,")
        self.size = float(np.abs(square).max()) or 1.0

    def _pieces(self, sources: Array, targets: Any) -> Any:
        """(slice of the sources, their values against the targets), in pieces that the budget allows."""
        step = max(1, self._job.afford(8 * BLOCK_ENTRIES, share=0.05) // (8 * length(targets)))
        for first in range(0, sources.size, step):
            self._job.workers.check()
            piece = slice(first, first + step)
            yield piece, ask(self._function, take(self._X, sources[piece]), targets)

    def filler(self, targets: Array, dtype: Any) -> Filler:
        rows = take(self._X, targets)

        def fill(block: Array, sources: Array) -> None:
            block[:, targets.size :] = 0
            for piece, values in self._pieces(sources, rows):
                block[piece, : targets.size] = values

        return fill

    def block(self, sources: Array, targets: Array, dtype: Any) -> Array:
        block = empty_block(sources.size, targets.size, dtype)
        self.filler(targets, dtype)(block, sources)
        return block

    def strip(self, targets: Array, dtype: Any) -> Strip:
        rows = take(self._X, targets)
        return lambda sources, weights: sum(
            (weights[piece] @ values for piece, values in self._pieces(sources, rows)), np.zeros(targets.size)
        )


def check_matrix(matrix: Array, name: str) -> None:
    """Refuse a square matrix that is plainly not a kernel's."""
    # A row that differs from its column shows in a product with random signs (Freivalds), at the speed of one pass.
    signs = np.random.default_rng(0).choice(np.array([-1, 1], matrix.dtype), len(matrix))
    with serial_blas() if matrix.size < 2**24 else nullcontext():  # waking its threads would take longer
        row = int(np.argmax(np.abs(matrix @ signs - signs @ matrix)))
    column = int(np.argmax(np.abs(matrix[row] - matrix[:, row])))
    one, other, size = matrix[row, column], matrix[column, row], np.abs(matrix[row]).max()
    if abs(one - other) > 1e-4 * max(size, np.abs(matrix.diagonal()).max()):
        raise ValueError(f"{name} is not symmetric: [{row}, {column}] is {one:g}, but [{column}, {row}] is {other:g}.")
    if np.abs(matrix.diagonal()).max() <= 1e-6 * matrix[0].max() > 0 and matrix.min() >= 0:
        raise ValueError(
            f"{name} has a zero diagonal, so it is a distance matrix. A kernel measures similarity: "
            "try exp(-gamma * D**2)."
        )
