"""Newton directions: solve (ridge + Gᵀ D G) d = -gradient, where D is not zero only on the rows whose u is free.

The method follows the shape. Few features: factor the matrix, kept up to date by the rows that enter and leave.
Few free rows: factor their own Gram matrix instead. Neither: conjugate gradients, on the diagonal.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from widemargin.linear.design import Design, cholesky_solver
from widemargin.linear.losses import Loss
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import OVERFLOW
from widemargin.runtime.job import Job

CHEAP_FACTOR, LARGEST_FACTOR = 1200, 5000  # sides of a matrix that is factored at once, and if iterating fails
MOST_GRAM_WORK = 2e11  # past it a sample of the rows makes the matrix, and conjugate gradients make up the rest
ROUGH_ROWS, ROUGH_GRAM_WORK = 3, 1e9  # rows for each feature in a rough step, and the least work worth saving so
MOST_ITERATIONS = 150

Solve = Callable[[Array], Array]


class Directions:
    def __init__(self, design: Design, loss: Loss, ridge: Array, job: Job, by_rows: bool | None = None) -> None:
        """`by_rows` insists on the rows' system (the dual one) or the features', where memory allows it."""
        self.design, self.loss, self.ridge, self.job, self.by_rows = design, loss, ridge, job, by_rows
        self._largest = CHEAP_FACTOR if by_rows is None and not design.sparse else 300 if by_rows is None else 2000
        if design.prefers_factor:
            self._largest = design.width
        self._last: Array | None = None
        self._held: tuple[Array, Array, Any] | None = None  # the rows in the features' matrix, it, and its tiles' type

    def newton(self, gradient: Array, free: Array, stiffness: float, accuracy: float) -> Array:
        design, loss = self.design, self.loss
        in_use = np.asarray(free.any(axis=0))
        rows = in_use.nonzero()[0]
        unsettled = self._last is None or np.count_nonzero(in_use != self._last) > 0.3 * rows.size
        self._last = in_use.copy()
        weights, free = stiffness * loss.costs[rows], free[:, rows]
        # With no free row nothing else would stop a free intercept; the line search mends the length.
        ridge = np.where(
            self.ridge > 0,
            self.ridge,
            1e-9 * stiffness * loss.costs.mean() if rows.size else stiffness * loss.costs.mean(),
        )

        def curved(vector: Array) -> Array:
            return np.asarray(ridge * vector + self._backward(self._forward(vector, rows, free) * weights, rows))

        solve: Solve
        while True:
            entries = int(free.sum())
            by_rows = design.has_row_gram and (entries < gradient.size if self.by_rows is None else self.by_rows)
            by_rows &= entries < gradient.size or weights.sum() * design.typical_norm < 1e8  # else it cancels
            side, exact = entries if by_rows else gradient.size, False
            if side > self._largest:
                diagonal = ridge + np.array(
                    [design.transposed_times(weights * part, rows, squared=True) for part in free]
                )
                solve = diagonal.__rtruediv__
            elif by_rows:
                solve = self._through_rows(rows, free, weights, ridge)
            else:
                work = rows.size * design.stored**2
                stride = int(work // MOST_GRAM_WORK) + 1 if loss.outputs == 1 else 1
                # While the free rows still change wholesale, a few for each feature give as good a step as all.
                rough = loss.outputs == 1 and unsettled and work > ROUGH_GRAM_WORK and design.stored > 100
                stride = max(stride, rows.size // (ROUGH_ROWS * design.width)) if rough else stride
                exact = rough or stride == 1
                matrix = self._features_matrix(in_use, rows, free, stride, self._precision(weights))
                solve = _solver(matrix, np.tile(ridge, loss.outputs), stiffness)
            if exact:
                return solve(-gradient)
            direction, converged = conjugate_gradients(curved, solve, -gradient, accuracy, self.job)
            hopeless = side <= self._largest or side > LARGEST_FACTOR or self.job.afford(32 * side**2) < 32 * side**2
            if converged or hopeless:
                return direction
            self._largest = side

    def _features_matrix(self, in_use: Array, rows: Array, free: Array, stride: int, dtype: Any) -> Array:
        design, loss = self.design, self.loss
        if loss.outputs > 1:
            return self._joint_matrix(rows, free)
        if stride > 1:
            return design.gram(stride * loss.costs[rows[::stride]], rows[::stride], dtype=dtype)
        changed = rows if self._held is None else (in_use != self._held[0]).nonzero()[0]
        if self._held is None or changed.size >= rows.size or self._held[2] is not dtype:
            matrix = design.gram(loss.costs[rows], rows, dtype=dtype)
        else:
            matrix, entering = self._held[1], in_use[changed]
            for part, apply in ((changed[entering], np.add), (changed[~entering], np.subtract)):
                if part.size:
                    apply(matrix, design.gram(loss.costs[part], part, dtype=dtype), out=matrix)
        self._held = in_use.copy(), matrix, dtype
        return matrix

    def _precision(self, weights: Array) -> Any:
        """Float32 tiles where they save much, and their rounding of the matrix's trace is small beside the ridge."""
        design = self.design
        return np.float32 if design.stored > 100 and 1e-7 * weights.sum() * design.typical_norm < 0.1 else np.float64

    def forget(self) -> None:
        """Build the matrix afresh next time: rows taken out of it leave their rounding behind.

        Nor insist on a system any longer: the shape chooses the one that cancels less.
        """
        self._held = self.by_rows = None

    def _joint_matrix(self, rows: Array, free: Array) -> Array:
        outputs, width = self.loss.outputs, self.design.width
        matrix = np.zeros((outputs, width, outputs, width))
        for first, second in combinations_with_replacement(range(outputs), 2):
            weights = self.loss.costs[rows] * np.abs(self.loss.coupling(free, first, second))
            if (used := weights.nonzero()[0]).size:
                block = self.design.gram(weights[used], rows[used])
                matrix[first, :, second] = matrix[second, :, first] = block if first == second else -block
        return matrix.reshape(outputs * width, -1)

    def _through_rows(self, rows: Array, free: Array, weights: Array, ridge: Array) -> Solve:
        """Woodbury's identity, as if the intercept were penalised too: conjugate gradients mend that in a step."""
        design, inverse = self.design, np.ones(ridge.size)
        if not rows.size:
            return ridge.__rtruediv__
        square = design.row_gram(rows)
        inverse[design.features :] = size = float(square.diagonal().mean()) + 1 / weights.mean()
        outputs, places = free.nonzero()  # one unknown for each free entry of u
        moves = self.loss.project(free[:, places], np.eye(len(free))[:, outputs])
        solve = _solver(
            (square + size * design.groups)[np.ix_(places, places)] * (moves.T @ moves), 1 / weights[places], 1
        )

        def through(right: Array) -> Array:
            scaled, duals = inverse * right, np.zeros(free.shape)
            duals[free] = solve(self._forward(scaled, rows, free)[free])
            return np.asarray(scaled - inverse * self._backward(self.loss.project(free, duals), rows))

        return through

    def _forward(self, vector: Array, rows: Array, free: Array) -> Array:
        return self.loss.project(free, np.array([self.design.times(part, rows) for part in vector]))

    def _backward(self, duals: Array, rows: Array) -> Array:
        return np.array([self.design.transposed_times(part, rows) for part in duals])


def _solver(matrix: Array, ridge: Array, factor: float) -> Solve:
    """Solves (factor x matrix + diag(ridge)) x = b, for b of any shape."""
    if (solve := cholesky_solver(matrix, ridge / factor)) is None:
        raise ValueError(OVERFLOW)
    return lambda right: solve(right.reshape(-1)).reshape(right.shape) / factor


def conjugate_gradients(
    times: Solve, precondition: Solve, right: Array, accuracy: float, job: Job
) -> tuple[Array, bool]:
    """A solution that has cut the residual by the factor `accuracy`, and whether it got there."""
    solution, residual = np.zeros_like(right), right.copy()
    direction = precondition(residual)
    first = size = float(np.vdot(residual, direction))
    for _ in range(MOST_ITERATIONS):
        image = times(direction)
        if not (bend := float(np.vdot(direction, image))) > 0 or not size > 0:
            return solution, True
        solution += size / bend * direction
        residual -= size / bend * image
        scaled = precondition(residual)
        before, size = size, float(np.vdot(residual, scaled))
        if size <= accuracy**2 * first or job.out_of_time():
            return solution, True
        direction = scaled + size / before * direction
    return solution, False
