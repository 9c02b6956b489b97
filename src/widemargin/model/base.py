"""What kernel and linear models share: an intercept for each problem, a certificate, and the ways to predict."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from widemargin.kernels.packing import Matrix
from widemargin.model.checks import check_numbers, demand
from widemargin.model.decision import Decision
from widemargin.model.expansion import Expansion
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job


@dataclass(frozen=True, eq=False)
class Certificate:
    """How near the optimum a fit came. A figure that its solver does not give is NaN."""

    stop: str
    steps: Array  # for each problem
    tolerance: float  # of the scores: a row this near to a margin counts as on it
    gap: float = math.nan
    violation: float = math.nan
    objective: float = math.nan


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(ABC):
    """A fitted model gives each row one score for each *problem*: a pair of classes, a class, or a target."""

    features: int  # 0 if the rows are objects that only a callable kernel understands
    intercepts: Array
    margins: Array  # 1 / |w|, for each problem
    certificate: Certificate
    support_counts: Array  # the support vectors of each class in turn, or one number for all
    normals: Matrix | None = None  # w, problems by features. A model that has it computes its scores as X w + b.
    decision: Decision | None = None  # for a classifier

    @property
    @abstractmethod
    def expansion(self) -> Expansion:
        """What computes the scores."""

    @abstractmethod
    def aligned(self, X: Matrix) -> tuple[Self, Matrix]:
        """For CSR rows of any width: a model and rows whose scores are as if both were padded with zeros to match."""

    def labels(self, X: Matrix, job: Job) -> Array:
        """A classifier's label for each row, as an index into its classes."""
        assert self.decision is not None
        screen = None if self.decision.needs_float64 else self.decision.decide
        return self.expansion.labels(X, job, self.decision.labels, screen)

    def inliers(self, X: Matrix, job: Job) -> Array:
        """For a one-class model, +1 for each row inside its region or on the edge, and -1 for an outlier."""

        def inside(scores: Array) -> Array:
            return np.asarray(scores[0] >= 0, np.intp)

        return np.where(self.expansion.labels(X, job, inside, lambda found: (inside(found), np.abs(found[0]))), 1, -1)

    def check(self) -> None:
        """Raise ValueError unless the parts fit together."""
        problems = len(self.intercepts)
        demand(type(self.features) is int and self.features >= 0 and problems > 0, "features")
        check_numbers(self.intercepts, (problems,), "intercepts")
        demand(self.margins.shape == (problems,) and self.margins.dtype.kind == "f", "margins")
        demand(self.certificate.tolerance >= 0 and self.certificate.steps.ndim == 1, "certificate")
        if self.decision is not None:
            self.decision.check(problems)
