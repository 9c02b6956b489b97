"""The choice of each round's working set: its size, and whether it holds violators from anywhere or neighbours."""

import math

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.qp.neighbourhood import Neighbourhoods
from widemargin.qp.shrinking import ActiveSet
from widemargin.qp.working_set import BY_VIOLATION, chances_after, select
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job


class Selector:
    """Chooses the working sets of one descent, each in the light of the rounds before it."""

    def __init__(self, active: ActiveSet, gram: Gram, job: Job, shrinking: bool) -> None:
        self._active, self._gram, self._job = active, gram, job
        self._shrinking = shrinking and active.beta.size > thresholds.WHOLE_VARIABLES
        self._neighbourhoods, self._chances, self._rounds = Neighbourhoods(gram), BY_VIOLATION, 0
        self._previous, self._is_near = np.empty(0, np.int64), False
        self.size = 0  # that the last working set was allowed

    def forget(self) -> None:
        """Start again without the last working set, because the variables have been renumbered."""
        self._previous = self._previous[:0]

    def select(self, highest: Array, lowest: Array) -> Array | None:
        """The next working set, or None if it is all the active variables. Every other round first tries to shrink."""
        active, self._rounds = self._active, self._rounds + 1
        if self._shrinking and self._rounds % 2 == 0:
            self._previous = active.shrink(highest, lowest, self._previous)
        self.size = self._best_size(active.beta)
        if self.size == active.beta.size:
            return None
        near = self._neighbourhoods.propose(active, highest, lowest, self.size)
        self._is_near = near is not None
        if near is not None:
            return near
        self._previous = select(active.state, highest, lowest, self._previous, self.size, self._chances)
        return self._previous

    def learn(self, moved: Array, gain: float) -> None:
        """Note which variables of the last working set moved, and by how much the objective rose."""
        if self._is_near:
            self._neighbourhoods.gain = gain
        else:
            self._neighbourhoods.ordinary_gain = gain
            self._chances = chances_after(self._chances, self._active.state, moved, self.size)

    def _best_size(self, beta: Array) -> int:
        # A block's entries are wasted on variables that stay at zero. So a working set is smaller if the kernel is
        # costly, and larger if many of the variables are support vectors.
        variables, gram, is_busy = beta.size, self._gram, 3 * int(np.count_nonzero(beta)) > beta.size
        is_cheap = variables**2 * gram.cost <= thresholds.WHOLE_WORK * gram.block_discount
        whole = max(thresholds.WHOLE_VARIABLES * is_cheap, thresholds.BUSY_WHOLE_VARIABLES * is_busy)
        if variables <= max(thresholds.TINY_ROWS, whole):
            size = variables
        elif gram.cost >= thresholds.COSTLY_ENTRY:
            size = min(thresholds.WORKING_SET, max(128, variables // 512 * 64))
        else:
            size = min(thresholds.WORKING_SET, variables if is_busy else max(256, variables // 256 * 64))
        return min(size, variables, max(64, math.isqrt(self._job.afford(8 * size**2, share=0.25) // 8)))
