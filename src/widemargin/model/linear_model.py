"""A fitted linear model."""

from dataclasses import dataclass
from typing import Self

from widemargin.kernels.packing import Matrix
from widemargin.model.base import Model
from widemargin.model.checks import check_numbers
from widemargin.model.expansion import Expansion, LinearExpansion


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearModel(Model):
    """Its scores are X w + b."""

    normals: Matrix

    @property
    def expansion(self) -> Expansion:
        return LinearExpansion(self.normals.T, self.intercepts)

    def aligned(self, X: Matrix) -> tuple[Self, Matrix]:
        X = X.copy()
        X.resize(X.shape[0], self.features)
        return self, X

    def check(self) -> None:
        super().check()
        check_numbers(self.normals, (len(self.intercepts), self.features), "normals", may_be_sparse=True)
