"""The penalty on w."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widemargin.runtime.compiler import Array


@dataclass(frozen=True)
class Penalty:
    """½ Σ factor x w², or Σ factor x |w|. Each column of the design has a factor, which is 0 for a free intercept."""

    factors: Array
    is_l1: bool = False

    @cached_property
    def has_free_intercept(self) -> bool:
        return not self.factors.all()

    def value(self, w: Array) -> float:
        return float((self.factors * (np.abs(w) if self.is_l1 else w * w / 2)).sum())

    def slope(self, w: Array, direction: Array) -> float:
        """The derivative along the direction, on arriving at w."""
        by_entry = np.where(w != 0, np.sign(w), -np.sign(direction)) if self.is_l1 else w
        return float((self.factors * by_entry * direction).sum())

    def gap(self, w: Array, dual_w: Array) -> tuple[float, float]:
        """The factor that makes duals with Gᵀβ = `dual_w` feasible, and the penalty's part of the duality gap then."""
        penalised = slice(-1 if self.has_free_intercept else None)
        factors, w, dual_w = self.factors[penalised], w[:, penalised], dual_w[:, penalised]
        if not self.is_l1:
            return 1.0, float(((factors * w - dual_w) ** 2 / factors).sum() / 2)
        shrinkage = 1 / float(np.abs(dual_w / factors).max(initial=1))
        return shrinkage, float((factors * np.abs(w) - shrinkage * dual_w * w).sum())
