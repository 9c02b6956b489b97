"""What is kept of a solved problem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Stop


@dataclass(slots=True)
class Machine:
    """A solved task. Its scores are Σ coefficient x k(member, x) + intercept."""

    members: Array
    coefficients: Array
    intercept: float
    bound: float = 1.0  # on a coefficient of weight 1
    margin: float = math.inf
    violation: float = 0.0
    gap: float = 0.0
    steps: int = 0
    stop: Stop = Stop.CONVERGED
    row_scores: Array | None = None  # on request, a score for each of the task's rows, such as its held-out one
    seconds: float = 0.0
    normal: Matrix = None  # with the linear kernel, w as one row

    @classmethod
    def constant(cls, score: float) -> "Machine":
        return cls(np.empty(0, np.int64), np.empty(0), score)

    def on(self, members: Array) -> Array:
        """The coefficients of these members, which include its own."""
        dense = np.zeros(members.max() + 1)
        dense[self.members] = self.coefficients
        return np.asarray(dense[members])


def margin_of(energy: float) -> float:
    """1 / |w|, from |w|²."""
    return 1 / math.sqrt(energy) if energy > 0 else math.inf


def stack_normals(machines: Sequence[Machine], X: Matrix) -> Matrix:
    """Each machine's w as a row, sparse if X is."""
    rows: list[Matrix] = [
        np.zeros((1, X.shape[1])) if machine.normal is None else machine.normal for machine in machines
    ]
    if scipy.sparse.issparse(X):
        return scipy.sparse.vstack([scipy.sparse.csr_matrix(row) for row in rows], format="csr")
    return np.vstack([row.toarray() if scipy.sparse.issparse(row) else row for row in rows])
