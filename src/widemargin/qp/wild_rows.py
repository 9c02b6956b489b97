"""Rows that are wildly long in feature space, as when one cell holds a missing-value code such as 1e10.

Their kernel values are so large that the rounding in their gradient can exceed the tolerance by many powers of ten.
Several such rows are also parallel to within rounding. The solver would chase that noise, and ruin the other rows'
fit. So it ignores what is within the noise, and takes no long step that rests on a curvature lost in rounding.
"""

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.qp.problem import Problem
from widemargin.runtime.compiler import Array

RIDGE = 4e-15  # of a wild row's diagonal entry, which is a few times its rounding error


class WildRows:
    """The wild rows of a problem. It is false if there are none."""

    def __init__(self, problem: Problem, gram: Gram) -> None:
        self._rows, self.positions = problem.rows, gram.wild_rows(problem.rows)
        if self:
            self._lengths = np.sqrt(np.abs(gram.diagonal(problem.rows[self.positions])))

    def __bool__(self) -> bool:
        return self.positions.size > 0

    def noise(self, gram: Gram, coefficients: Array) -> Array:
        """The error to expect in each one's gradient, and what the last digits of their coefficients do to it."""
        resolution = 2.0**-52 * self._lengths * (np.abs(coefficients[self.positions]) @ self._lengths)
        return np.asarray(gram.noise(self._rows, coefficients, self._rows[self.positions]) + resolution)

    def damped(self, block: Array, rows: Array) -> Array:
        """The block on these rows, with a ridge on the wild ones. It shortens steps, and does not move the optimum."""
        if self and (places := np.isin(rows, self._rows[self.positions]).nonzero()[0]).size:
            block = block.copy()  # It may be a cache's own.
            block[places, places] += RIDGE * np.abs(block[places, places])
        return block

    def confined(self, problem: Problem, gram: Gram, beta: Array) -> tuple[Array, Array]:
        """Bounds for a second-order round, in which a wild row moves w no more than all the others could."""
        lower, upper = np.maximum(problem.lower, -problem.reach), np.minimum(problem.upper, problem.reach)
        if self:
            own = beta[:, self.positions]
            radius = np.abs(own) + np.abs(beta).sum() * np.sqrt(gram.magnitude(self._rows)) / self._lengths
            lower[:, self.positions] = np.maximum(lower[:, self.positions], own - radius)
            upper[:, self.positions] = np.minimum(upper[:, self.positions], own + radius)
        return lower, upper
