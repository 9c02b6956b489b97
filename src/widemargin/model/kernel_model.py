"""A fitted kernel model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse

from widemargin.kernels.kernel import NAMES, Kernel
from widemargin.kernels.packing import Matrix
from widemargin.model.base import Model
from widemargin.model.checks import check_counts, check_numbers, demand
from widemargin.model.expansion import Expansion, make_expansion
from widemargin.runtime.compiler import Array

# The kernels that a feature changes even if no support vector has it, each with the norm in which it counts.
_DISTANCE_NORMS = {"rbf": 2, "laplacian": 1, "chi2": 1}


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelModel(Model):
    """Its scores are Σ coefficient x k(vector, x) + b. The arrays have scikit-learn's layouts."""

    kernel: Kernel
    rows: int  # in the training data
    support: Array  # each vector's row there
    vectors: Matrix  # empty for a precomputed kernel
    coefficients: Matrix  # a column for each vector
    bounds: Array  # for each problem, the bound on a coefficient of weight 1
    keys: Array  # each vector's hash, by which a warm start finds its row again
    is_approximate: bool = False
    training_scores: Array | None = None  # for a one-class model, each training row's score without its own term
    outlier_share: float | None = None  # for a one-class model, the share of the training rows outside its region
    all_rows: Matrix | None = None  # A callable kernel that was given every row in training is given them all again.
    accelerator: Callable[["KernelModel"], Expansion | None] | None = None  # makes an expansion on other hardware

    @property
    def is_sparse(self) -> bool:
        return self.kernel.is_formula and scipy.sparse.issparse(self.vectors)

    @property
    def weights(self) -> Matrix:
        """The coefficients as a CSR matrix of vectors by problems."""
        if self.decision is None:
            return scipy.sparse.csr_array(self.coefficients.T)
        labels = np.repeat(np.arange(self.support_counts.size), self.support_counts)
        return self.decision.scheme.weights(self.coefficients, labels)

    @cached_property
    def expansion(self) -> Expansion:
        self.check()  # An estimator's attributes may have been assigned to.
        if self.accelerator and (expansion := self.accelerator(self)):
            return expansion
        whole = self.kernel.name == "precomputed" or self.all_rows is not None
        rows, columns = (self.all_rows, self.support) if whole else (self.vectors, slice(None))
        return make_expansion(self.kernel, rows, columns, self.weights, self.intercepts, self.normals)

    def aligned(self, X: Matrix) -> tuple[Self, Matrix]:
        model, unseen, power = self, X.indices >= self.features, _DISTANCE_NORMS.get(self.kernel.name)
        known = scipy.sparse.csr_matrix(X, copy=True)
        known.resize(X.shape[0], self.features)
        if power and unseen.any():  # Together the unseen features act as one, whose value is their norm.
            rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))[unseen]
            norms = np.bincount(rows, np.minimum(np.abs(X.data[unseen]), 1e125) ** power, X.shape[0]) ** (1 / power)
            model, known = self._one_wider, scipy.sparse.hstack([known, norms[:, None]], format="csr")
        return model, known if self.is_sparse else known.toarray()

    @cached_property
    def _one_wider(self) -> Self:
        vectors = self.vectors.copy() if self.is_sparse else np.pad(self.vectors, ((0, 0), (0, 1)))
        if self.is_sparse:
            vectors.resize(self.support.size, self.features + 1)
        return replace(self, features=self.features + 1, vectors=vectors)

    def check(self) -> None:
        super().check()
        kernel, decision, problems, vectors = self.kernel, self.decision, len(self.intercepts), len(self.support)
        is_given = kernel.name in NAMES and kernel.function is None and self.all_rows is None
        demand(is_given or (kernel.name == "callable" and callable(kernel.function)), "kernel")
        demand(type(kernel.degree) is int and 0 <= kernel.degree < 2**31, "degree")
        demand(0 <= kernel.gamma < math.inf and math.isfinite(kernel.coef0), "gamma or coef0")
        height = decision.classes.size - 1 if decision and decision.scheme.paired else problems
        check_numbers(self.coefficients, (height, vectors), "coefficients", may_be_sparse=True)
        check_counts(self.support, vectors, self.features if kernel.name == "precomputed" else 2**31, "support")
        check_counts(self.support_counts, decision.classes.size if decision else 1, 2**31, "support_counts")
        demand(self.support_counts.sum() == vectors, "support_counts")
        demand(self.bounds.shape == (problems,) and self.bounds.dtype.kind == "f", "bounds")
        demand(self.keys.shape == (vectors,) and self.keys.dtype == np.uint64, "keys")
        if kernel.is_formula:
            check_numbers(self.vectors, (vectors, self.features), "vectors", may_be_sparse=True)
        if kernel.name == "linear" or self.normals is not None:
            check_numbers(self.normals, (problems, self.features), "normals", may_be_sparse=True)
