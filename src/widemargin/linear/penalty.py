"""The penalty on w."""

from dataclasses import dataclass

import numpy as np

from widemargin.runtime.compiler import Array


@dataclass(frozen=True)
class Penalty:
    factors: Array
    is_l1: bool = False

    def value(self, w: Array) -> float:
        return float((self.factors * (np.abs(w) if self.is_l1 else w * w / 2)).sum())

    def slope(self, w: Array, direction: Array) -> float:
        """The derivative along the direction, on arriving at w."""
        by_entry = np.where(w != 0, np.sign(w), -np.sign(direction)) if self.is_l1 else w
        return float((self.factors * by_entry * direction).sum())

    def conjugate(self, pull: Array) -> tuple[float, float]:
        """The factor that makes a dual point with this Gᵀβ feasible, and what the penalty then takes from its gain."""
        priced = self.factors > 0
        ratios = pull[:, priced] / self.factors[priced]
        if self.is_l1:
            return 1 / max(1.0, float(np.abs(ratios).max())), 0.0
        return 1.0, float((ratios * pull[:, priced]).sum() / 2)
