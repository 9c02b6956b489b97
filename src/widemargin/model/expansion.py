"""Prediction: scores Σ β k(x, support vector) + b, for all of a model's outputs in one pass over the kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from widemargin.kernels.computed import LONG_ROW_LIMIT, NO_WEIGHTS, Space, roundoff
from widemargin.kernels.kernel import Kernel
from widemargin.kernels.layout import Rows
from widemargin.kernels.packing import Matrix
from widemargin.kernels.supplied import BLOCK_ENTRIES, ask, length, take
from widemargin.kernels.tiles import Packed, Weights
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job

Finish = Callable[[Array], Array]
"""Scores (outputs by rows) -> a result for each row."""

Decide = Callable[[Array], tuple[Array, Array]]
"""Scores (outputs by rows) -> each row's label, and by how much every score may change without changing it."""

SCORE_ERROR = 1e-4  # the most that cancellation may add to a float64 score
UNDERFLOW = 2.0**-100  # Float32 may lose this much of any value, however small the value is.


class Expansion:
    """Scores from a sparse matrix of weights, vectors by outputs. Subclasses say how."""

    def __init__(self, weights: Matrix, intercepts: Array) -> None:
        self.weights, self.intercepts = weights, intercepts[:, None]

    def scores(self, X: Matrix, job: Job, finish: Finish) -> Array:
        """`finish` of the float64 scores (outputs by rows), run on a batch of rows at a time."""
        return self._batched(lambda batch: finish(self._checked(batch, job)), X, job)

    def labels(self, X: Matrix, job: Job, label: Finish, screen: Decide | None) -> Array:
        """The labels that the float64 scores give. With `screen`, rougher scores may be tried first."""
        return self.scores(X, job, label)

    def _checked(self, batch: Matrix, job: Job) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self._sums(batch, job) + self.intercepts
        if not np.isfinite(scores).all():
            raise ValueError(
                "The kernel's values overflow float64 on these rows: scale them as the training rows were."
            )
        return np.asarray(scores)

    def _sums(self, batch: Matrix, job: Job) -> Array:
        raise NotImplementedError

    def _plan(self, X: Matrix, job: Job) -> tuple[int, bool]:
        """Rows in a batch, and whether batches run side by side."""
        return max(1, job.afford(8 * BLOCK_ENTRIES, share=0.2) // (8 * max(self.weights.shape))), False

    def _batched(self, function: Callable[[Matrix], Array], X: Matrix, job: Job) -> Array:
        count = length(X)
        step, parallel = self._plan(X, job)
        if step >= count:
            return function(X)
        firsts = range(0, count, step)
        return np.concatenate(job.workers.map(lambda at: function(take(X, slice(at, at + step))), firsts, parallel))


class LinearExpansion(Expansion):
    """The weights are the normal vectors, features by outputs."""

    def _sums(self, batch: Matrix, job: Job) -> Array:
        product = batch @ self.weights
        return np.ascontiguousarray((product.toarray() if scipy.sparse.issparse(product) else product).T)

    def _plan(self, X: Matrix, job: Job) -> tuple[int, bool]:
        copied = 0 if X.dtype == np.float64 or scipy.sparse.issparse(X) else X.shape[1]  # to float64, for each row
        return max(1024, BLOCK_ENTRIES // max(self.weights.shape[1], copied)), False


class SuppliedExpansion(Expansion):
    """For a precomputed kernel, or a function of the given vectors. `columns` picks the support vectors' values."""

    def __init__(
        self, kernel: Kernel, vectors: Matrix, columns: Array | slice, weights: Matrix, intercepts: Array
    ) -> None:
        super().__init__(weights, intercepts)
        self._function, self._vectors, self._columns = kernel.function, vectors, columns

    def _sums(self, batch: Matrix, job: Job) -> Array:
        if not self.weights.shape[0]:
            return np.zeros((self.weights.shape[1], length(batch)))
        values = batch if self._function is None else ask(self._function, batch, self._vectors)
        return np.ascontiguousarray(self.weights.T @ values[:, self._columns].T)


def scoring_space(kernel: Kernel, vectors: Matrix, weights: Matrix) -> Space:
    """The vectors' layout and the form of the kernel's formula in which scores with these weights are accurate."""
    space = Space.of(kernel, vectors, np.arange(vectors.shape[0]))
    limit = SCORE_ERROR / max(1.0, abs(weights).sum(axis=0).max())
    return Space(kernel, space.centred_rows, space.members, limit) if limit < LONG_ROW_LIMIT else space


class TiledExpansion(Expansion):
    def __init__(self, kernel: Kernel, vectors: Matrix, weights: Matrix, intercepts: Array) -> None:
        super().__init__(weights, intercepts)
        space, sizes = scoring_space(kernel, vectors, weights), abs(weights).T
        self._space = space
        self._packed: dict[Any, list[tuple[Packed, Weights]]] = {}
        parts = (space.additive, np.ones(vectors.shape[0]), space.multiplicative)
        self._error_terms = [float((sizes @ part).max()) * roundoff(np.float32) for part in parts]
        self._row_work = vectors.shape[0] * space.cost

    def labels(self, X: Matrix, job: Job, label: Finish, screen: Decide | None) -> Array:
        """Scores in float32 first, and again in float64 for the rows whose label their error bound leaves open."""
        space = self._space
        small = length(X) * self._row_work < thresholds.THREAD_WORK
        if (
            small
            or not screen
            or not space.allows_single
            or np.median(self._errors(space.rows)) > thresholds.USEFUL_FLOAT32_ERROR
        ):
            return self.scores(X, job, label)

        def screened(batch: Matrix) -> Array:
            rows = Rows(batch, space.rows.layout)
            with np.errstate(over="ignore", invalid="ignore"):
                labels, room = screen(self._multiply(rows, np.float32, job) + self.intercepts)
                sure = (room > self._errors(rows)) & (room < np.inf)
            return np.where(sure, labels, -1)

        labels = self._batched(screened, X, job)
        if (unsure := np.flatnonzero(labels < 0)).size:
            labels[unsure] = self.scores(X[unsure], job, label)
        return labels

    def _errors(self, rows: Rows) -> Array:
        additive, multiplicative = self._space.kernel.sensitivity(
            rows.norms + 1e-20, max(rows.terms, self._space.rows.terms)
        )
        own, mass, product = self._error_terms
        return own + mass * (additive + UNDERFLOW / roundoff(np.float32)) + product * multiplicative

    def _sums(self, batch: Matrix, job: Job) -> Array:
        return self._multiply(Rows(batch, self._space.rows.layout), np.float64, job)

    def _multiply(self, rows: Rows, dtype: Any, job: Job) -> Array:
        targets = rows.pack(np.arange(rows.count), dtype, as_panels=True)
        return self._space.multiply(self._sources(dtype), targets, self.weights.shape[1], job)

    def _sources(self, dtype: Any) -> list[tuple[Packed, Weights]]:
        if dtype not in self._packed:
            rows, weights = self._space.rows, self.weights
            outputs, starts = weights.indices.astype(np.uint32), weights.indptr.astype(np.int64)

            def weights_from(first: int) -> Weights:
                if weights.shape[1] == 1:
                    return NO_WEIGHTS._replace(values=weights.toarray()[first:, 0])
                return Weights(weights.data, outputs, starts[first:])

            self._packed[dtype] = [
                (rows.pack(piece, dtype, as_panels=False), weights_from(piece[0]))
                for piece in self._space.source_pieces(np.arange(rows.count))
            ]
        return self._packed[dtype]

    def _plan(self, X: Matrix, job: Job) -> tuple[int, bool]:
        if (count := X.shape[0]) <= 64:
            return count, False
        values = job.afford(8 * 2**19, share=0.1) // 8
        most = min(4096, thresholds.SCORES_IN_CACHE // self.weights.shape[1], int(values / self._space.rows.stored))
        parallel = count * self._row_work > 16 * thresholds.THREAD_WORK
        if parallel:  # a few batches each, so that the threads end together
            most = min(most, count // (4 * job.workers.count) + 63)
        return max(64, most // 64 * 64), parallel


def make_expansion(
    kernel: Kernel, vectors: Matrix, columns: Array | slice, weights: Matrix, intercepts: Array, normals: Matrix
) -> Expansion:
    if normals is not None:
        return LinearExpansion(normals.T, intercepts)
    if kernel.is_formula and weights.shape[0]:
        return TiledExpansion(kernel, vectors, weights, intercepts)
    return SuppliedExpansion(kernel, vectors, columns, weights, intercepts)
