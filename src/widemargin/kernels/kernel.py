"""The kernel functions, and how much rounding can change their values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.kernels import tiles
from widemargin.runtime.compiler import Array

_FORMS = {
    "linear": (tiles.PRODUCT, tiles.POWER),
    "poly": (tiles.PRODUCT, tiles.POWER),
    "rbf": (tiles.EXPANDED_SQUARE, tiles.DECAY),
    "sigmoid": (tiles.PRODUCT, tiles.TANH),
    "laplacian": (tiles.ABSOLUTE, tiles.DECAY),
    "chi2": (tiles.CHI_SQUARED, tiles.DECAY),
    "intersection": (tiles.MINIMUM, tiles.POWER),
}
NAMES = (*_FORMS, "precomputed")
WITH_GAMMA = ("poly", "rbf", "sigmoid", "laplacian", "chi2")
ON_HISTOGRAMS = ("chi2", "intersection")  # they need features that are not negative


@dataclass(frozen=True)
class Kernel:
    """A kernel with its parameters settled. The name is one of `NAMES`, or "callable" with a `function`."""

    name: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1
    function: Callable[[Any, Any], Any] | None = None

    @property
    def is_formula(self) -> bool:
        return self.name in _FORMS

    @property
    def may_be_indefinite(self) -> bool:
        return not self.is_formula or self.name == "sigmoid" or self.coef0 < 0

    def formula(self, direct: bool = False) -> tiles.Formula:
        pairing, outer = _FORMS[self.name]
        if direct and pairing == tiles.EXPANDED_SQUARE:
            pairing = tiles.SQUARE
        return tiles.Formula(pairing, outer, float(self.gamma), float(self.coef0), int(self.degree))

    def sensitivity(self, norms: Array, terms: int) -> tuple[Array, Array]:
        """Arrays a and m such that rounding changes k(xᵢ, xⱼ) by at most aᵢ + aⱼ + mᵢmⱼ unit roundoffs.

        `norms` are squared lengths, of rows with at most `terms` entries. A sum of n terms is off by at most n
        roundoffs of the sum of their sizes; past 16 terms we take 4√n, which is over ten standard deviations.
        """
        growth = min(terms, 4 * math.sqrt(terms)) + 4
        pairing, outer = _FORMS[self.name]
        nothing = np.zeros_like(norms)
        with np.errstate(over="ignore", invalid="ignore"):
            if pairing == tiles.PRODUCT:  # Cauchy-Schwarz, on the rows with √coef0 appended
                lengths = (self.gamma * norms + abs(self.coef0)) ** (self.degree / 2)
                return nothing + 4 * (outer == tiles.TANH), math.sqrt(growth * self.degree) * lengths
            sizes = norms if pairing == tiles.EXPANDED_SQUARE else 2 * np.sqrt(terms * norms)  # |x|₁ ≤ √terms |x|
            return growth * self.gamma * sizes + 4 * (outer == tiles.DECAY), nothing
