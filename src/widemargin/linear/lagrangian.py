"""The augmented Lagrangian: its multipliers, and the width by which it smooths each row's loss.

A narrower width brings the multipliers to their limit in fewer updates, but makes each smoothed problem harder.
"""

import math

import numpy as np

from widemargin.linear.design import Design
from widemargin.linear.losses import Loss, Smoothing
from widemargin.runtime.compiler import Array

# A row's share of the Hessian grows as its cost times its squared length. Past WILD_SHARE times the typical share, its
# rounding errors would swamp the other rows. Its width is then raised, to bring its share down to DAMPED_SHARE.
WILD_SHARE, DAMPED_SHARE = 1e6, 1e4


class Lagrangian:
    def __init__(self, design: Design, loss: Loss, is_l1: bool) -> None:
        self._design, self._loss = design, loss
        self.multipliers = np.zeros((loss.outputs, design.count))
        # Start at the scale of the scores, or wider if a row's curvature is so high that a step would free only one.
        width = loss.typical_cost * (3 * math.sqrt(design.typical_norm) if is_l1 else design.typical_norm) / 100
        self.width = max(loss.scale, width) if loss.has_kink else width * (width > 1)
        self.costs = loss.costs  # The Hessian weighs a free row by this, times the curvature at the common width.
        self._damping = self._row_widths = np.empty(0)  # They stay empty unless some rows are damped.
        self._has_looked = False
        self._residuals: Array | None = None  # How far each score was from its kink at the last update.
        self._last_update = (0, math.inf)  # The step at which the multipliers last changed, and the smoothing gap then.

    @property
    def smoothing(self) -> Smoothing:
        return self.multipliers, self.width, self._row_widths if self._damping.size else None

    def is_due(self, duals: Array, decrement: float) -> bool:
        """Whether the smoothed problem's error is small beside the multipliers' next change (Rockafellar's rule)."""
        if not (self.width or self._damping.size):
            return False
        # A wild row's multiplier runs away if it follows inexact solutions, so the rule is far stricter with any.
        weights, width = (self._row_widths * self._loss.costs, 1e-4) if self._damping.size else (self.costs, self.width)
        return decrement <= width * float(((duals - self.multipliers) ** 2 @ weights).sum())

    def update(self, scores: Array, duals: Array, step: int, gap: float, may_narrow: bool) -> bool:
        """Set the multipliers to the duals, and narrow unless the smoothing gap falls fast. Returns whether it did."""
        (last_step, last_gap), self._last_update = self._last_update, (step, gap)
        residuals, last = (duals - self.multipliers) * self._row_widths if self._damping.size else None, self._residuals
        self.multipliers[:], self._residuals = duals, residuals
        if not may_narrow or gap <= last_gap / 8 < math.inf:
            return False
        if residuals is not None and last is not None:
            # Wild rows that oppose each other need large multipliers, and their residuals stay as they are till then.
            steady = (self._damping > 1) & ((residuals * last).sum(axis=0) > 0.8 * (last**2).sum(axis=0))
            if self._loss.weighted(steady).totals(scores, duals).gap > gap / 2:
                self._damp(np.maximum(1, self._damping / np.where(steady, 10, 1)))
                return True
        before, spent = self.width, step - last_step
        if before:  # The fewer steps the last smoothed problem took, the harder the next may be.
            self.width = max(before / (8 if spent <= 2 else 4 if spent <= 10 else 1.5), 1e-7 * self._loss.scale)
        if self._damping.size:
            self._damp(self._damping)
        return self.width < before

    def damp_wild_rows(self, step: int) -> bool:
        """Give the wild rows widths of their own, and return whether there are any. Only the first call looks."""
        if self._has_looked:
            return False
        self._has_looked = True
        design, loss = self._design, self._loss
        shares = loss.costs / loss.typical_cost * np.maximum(1, design.norms / (design.typical_norm or 1))
        if not (wild := (shares > WILD_SHARE) & (shares < math.inf)).any():
            return False
        self._damp(np.where(wild, shares / DAMPED_SHARE, 1))
        self.multipliers[:, wild], self._last_update = 0, (step, math.inf)
        return True

    def _damp(self, damping: Array) -> None:
        """Divide each row's curvature by its damping."""
        self._damping, self.costs = damping, self._loss.costs / damping
        self._row_widths = self.width + (damping - 1) / self._loss.curvature(self.width)
