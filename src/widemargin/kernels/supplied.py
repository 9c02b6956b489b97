"""Kernels that the user supplies: a function to ask for blocks, or a matrix to check."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy.sparse

from widemargin.kernels.gram import Filler, Gram, Strip
from widemargin.kernels.packing import FloatType, empty_block
from widemargin.kernels.stored import CachedGram, GivenGram
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.runtime.threads import serial_blas

WHOLE_UP_TO = 256  # rows: so few make one block, and the function sees them all, in order
BLOCK_ENTRIES = 2**21

Examples = Any  # whatever holds the caller's rows: an array, a sparse matrix, a frame or a list
KernelFunction = Callable[[Examples, Examples], Any]


def length(rows: Examples) -> int:
    return int(rows.shape[0]) if hasattr(rows, "shape") else len(rows)


def take(rows: Examples, indices: Array | slice) -> Examples:
    """Some of the rows, in the same kind of container where that can be indexed, and otherwise in a list."""
    if hasattr(rows, "iloc"):
        return rows.iloc[indices]
    if isinstance(indices, slice):
        return rows[indices]
    if type(rows).__module__.startswith("pyarrow"):
        return rows.take(indices)
    return rows[indices] if hasattr(rows, "shape") else [rows[index] for index in indices]


def ask(function: KernelFunction, left: Examples, right: Examples) -> Array:
    values = function(left, right)
    values = np.asarray(values.toarray() if scipy.sparse.issparse(values) else values, np.float64)
    if values.shape != (expected := (length(left), length(right))):
        raise ValueError(f"The kernel function returned shape {values.shape} for {expected[0]} and {expected[1]} rows.")
    if not np.isfinite(values).all():
        raise ValueError("The kernel function returned NaN or infinity.")
    return values


class CallableGram(GivenGram):
    cost, is_thread_safe = 1000.0, False

    def __init__(self, function: KernelFunction, X: Examples, members: Array, job: Job) -> None:
        self._function, self._X, self._job = function, X, job
        check_matrix(
            self.square(members[:: -(-members.size // 64)]), "The kernel function's matrix, on a sample of the rows,"
        )
        self._measure(length(X), members)

    def caches(self, rows: Array, reused: bool) -> bool:
        return True

    def cached(self, rows: Array, reused: bool) -> Gram:
        return CachedGram(self, rows, np.float64, self._job)

    def _pieces(self, sources: Array, targets: Examples) -> Iterator[tuple[slice, Array]]:
        """(slice of the sources, their values against the targets), in pieces that the budget allows."""
        step = max(1, self._job.afford(8 * BLOCK_ENTRIES, share=0.05) // (8 * length(targets)))
        for first in range(0, sources.size, step):
            self._job.workers.check()
            piece = slice(first, first + step)
            yield piece, ask(self._function, take(self._X, sources[piece]), targets)

    def filler(self, targets: Array, dtype: FloatType) -> Filler:
        rows = take(self._X, targets)

        def fill(block: Array, sources: Array) -> None:
            block[:, targets.size :] = 0
            for piece, values in self._pieces(sources, rows):
                block[piece, : targets.size] = values

        return fill

    def block(self, sources: Array, targets: Array, dtype: FloatType) -> Array:
        block = empty_block(sources.size, targets.size, dtype)
        self.filler(targets, dtype)(block, sources)
        return block

    def strip(self, targets: Array, dtype: FloatType) -> Strip:
        rows = take(self._X, targets)
        return lambda sources, weights: sum(
            (weights[piece] @ values for piece, values in self._pieces(sources, rows)), np.zeros(targets.size)
        )


def check_matrix(matrix: Array, name: str) -> None:
    """Refuse a square matrix that is plainly not a kernel's."""
    # A row that differs from its column shows in a product with random signs (Freivalds), at the speed of one pass.
    # Each row is measured by its own length, so that the rounding in a very long one hides nothing.
    diagonal = np.abs(matrix.diagonal())
    lengths = np.sqrt(np.maximum(diagonal, np.median(diagonal) or 1))
    signs = (np.random.default_rng(0).choice([-1, 1], len(matrix)) / lengths).astype(matrix.dtype)
    with serial_blas() if matrix.size < 2**24 else nullcontext():  # waking its threads would take longer
        row = int(np.argmax(np.abs(matrix @ signs - signs @ matrix) / lengths))
    column = int(np.argmax(np.abs(matrix[row] - matrix[:, row]) / lengths))
    one, other = matrix[row, column], matrix[column, row]
    if abs(one - other) / lengths[column] > 1e-4 * max(lengths[row], np.abs(matrix[row] / lengths).max()):
        raise ValueError(f"{name} is not symmetric: [{row}, {column}] is {one:g}, but [{column}, {row}] is {other:g}.")
    if diagonal.max() <= 1e-6 * matrix[0].max() > 0 and matrix.min() >= 0:
        raise ValueError(
            f"{name} has a zero diagonal, so it is a distance matrix. A kernel measures similarity: "
            "try exp(-gamma * D**2)."
        )
