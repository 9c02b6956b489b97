"""Methods that are faster than Newton steps on data of certain shapes, but are not sure to converge."""

import math
from dataclasses import dataclass, replace

from widemargin.linear.certificate import POLISH, LinearFit, certify
from widemargin.linear.coordinates import Coordinates
from widemargin.linear.design import Design
from widemargin.linear.least_squares import repeated_ridge
from widemargin.linear.losses import Loss, MarginLoss
from widemargin.linear.penalty import Penalty
from widemargin.linear.proximal import Proximal
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.runtime.robust import is_wild


@dataclass(frozen=True, eq=False)
class Shortcuts:
    design: Design
    loss: Loss
    penalty: Penalty
    job: Job
    tolerance: float
    most_steps: float

    def attempt(self, by_rows: bool | None, seed: int) -> LinearFit | None:
        """A fit within the tolerance, or one for Newton steps to go on from, or None if they must start anew."""
        design, loss, penalty = self.design, self.loss, self.penalty
        if design.is_tiny:
            if not (design.sparse or penalty.is_l1 or loss.has_kink) and isinstance(loss, MarginLoss):
                fit = self._certified(*repeated_ridge(design, loss, penalty, self.most_steps))
                return fit if fit.is_within(POLISH * self.tolerance) else None
        elif penalty.is_l1:
            if design.is_short_and_wide and not is_wild(design.norms).any():
                rough = self._descend(Proximal(design, loss, penalty), patience=8)
                if rough and self.job.out_of_time() and rough.objective < loss.costs.sum():
                    return rough  # No time is left to start anew, and it is better than w = 0.
                return rough if rough and rough.is_within(max(0.1, self.tolerance)) else None
        elif design.sparse and design.features > thresholds.DESCENT_FEATURES and by_rows is not False:
            return self._descend(Coordinates(design, loss, penalty, seed), patience=3)
        return None

    def _descend(self, method: Coordinates | Proximal, patience: int) -> LinearFit | None:
        """Run the method's rounds until the gap is within the tolerance, or has not halved in `patience` of them."""
        fit, gaps = None, [math.inf] * patience
        while (steps := len(gaps) - patience + 1) < self.most_steps and not self.job.out_of_time():
            method.improve()
            fit = self._certified(method.w.T.copy(), method.duals, steps)
            if fit.is_within(self.tolerance) or not fit.gap < gaps[-patience] / 2:
                break
            gaps.append(fit.gap)
        return fit

    def _certified(self, w: Array, duals: Array, steps: int) -> LinearFit:
        return replace(certify(self.design, self.loss, self.penalty, w, self.design.scores(w), duals)[0], steps=steps)
