"""Nyström features: φ(x) = L⁻¹ k(landmarks, x), where L Lᵀ = K[landmarks, landmarks]. They are never stored.

With w = Lᵀα, w·φ(x) = Σ α k(landmark, x) and |w|² = αᵀKα: a linear model on φ is the kernel model whose
support vectors may only be landmarks.
"""

from functools import cached_property
from typing import Literal

import numpy as np
from scipy.linalg import solve_triangular

from widemargin.kernels.factor import partial_factor
from widemargin.kernels.gram import Gram
from widemargin.kernels.packing import FloatType
from widemargin.linear.dense import pieces, solve_rows
from widemargin.linear.design import Design
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.runtime.robust import typical_mean

LEAST_PIVOT = 1e-9  # A landmark is dropped if the others leave less than this share of its K[i, i] unexplained.


def _lengths(diagonal: Array) -> Array:
    """Each landmark's length, or the median if that is more. A wildly long one then sets no limit for the others."""
    return np.asarray(np.sqrt(np.maximum(np.abs(diagonal), np.median(np.abs(diagonal)) or 1)))


class LandmarkDesign(Design):
    prefers_factor, has_row_gram = True, False

    def __init__(self, gram: Gram, rows: Array, candidates: Array, job: Job) -> None:
        """`candidates` are positions among the rows. Those that are kept become `chosen`."""
        found = partial_factor(gram, rows[candidates], candidates.size, LEAST_PIVOT, _lengths, job)
        assert found is not None  # It may use every candidate.
        factor, kept = found
        self.triangle = np.zeros((kept.size, kept.size), order="F")
        for piece in pieces(kept.size, thresholds.BLOCK_SIDE):
            self.triangle[:, piece] = np.triu(factor.T[piece][:, kept], piece.start).T
        # Applying L⁻¹ once, to the sum of the tiles, is half the work, but magnifies rounding by L's condition squared.
        pivots = self.triangle.diagonal()
        self._whitens_tiles = bool(kept.size and pivots.min() < 1e-3 * pivots.max())
        self._gram, self._rows, self.workers, self.chosen = gram, rows, job.workers, candidates[kept]
        self._landmarks = rows[self.chosen]
        self.count, self.features, self.stored = rows.size, self.chosen.size, float(self.chosen.size)
        self.group, self.groups, self.sparse, self._all = None, 1, False, np.arange(rows.size)

    def coefficients(self, w: Array) -> Array:
        """The landmarks' coefficients α, for this w."""
        return self._solve(w, "T")

    @cached_property
    def typical_norm(self) -> float:
        return self._gram.magnitude(self._rows)

    def _norms(self, rows: Array) -> Array:
        """Estimates, which serve to find the wild rows. A bounded kernel has none."""
        squares = np.ones(rows.size) if self._gram.lengths is None else self._gram.lengths[self._rows[rows]] ** 2
        return squares * (self.typical_norm / (typical_mean(squares) or 1))

    def _solve(self, right: Array, transposed: Literal["N", "T"] = "N") -> Array:
        return np.asarray(solve_triangular(self.triangle, right, transposed, lower=True, check_finite=False))

    def _feature_scores(self, vector: Array, rows: Array) -> Array:
        return self._gram.product(self._landmarks, self.coefficients(vector), self._rows[rows])

    def _feature_sums(self, weights: Array, rows: Array, squared: bool) -> Array:
        return self._solve(self._gram.product(self._rows[rows], weights, self._landmarks))

    def _tile(self, rows: Array, scales: Array, dtype: FloatType) -> Array:
        tile = self._gram.block(self._rows[rows], self._landmarks, np.float64)[:, : self.features]
        tile *= scales[:, None]
        return solve_rows(self.triangle, tile, self.workers) if self._whitens_tiles else tile

    def _feature_gram(self, weights: Array, rows: Array, columns: Array | None, dtype: FloatType) -> Array:
        gram = super()._feature_gram(weights, rows, columns, np.float64)
        if self._whitens_tiles:
            return gram
        return solve_rows(self.triangle, solve_rows(self.triangle, gram, self.workers).T, self.workers).T
