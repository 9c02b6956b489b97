"""Newton directions: solve (ridge + Gᵀ D G) d = -gradient, where D is not zero only on the rows whose u is free.

The method follows the shape. With few features, their matrix is factored, and kept up to date as rows enter and leave.
With few free rows, the Gram matrix of those rows is factored instead. Otherwise conjugate gradients solve the system,
with its diagonal as the preconditioner.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np

from widemargin.kernels.packing import FloatType
from widemargin.linear.dense import cholesky_solver
from widemargin.linear.design import Design
from widemargin.linear.losses import Loss
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import OVERFLOW
from widemargin.runtime.job import Job
from widemargin.runtime.robust import typical_mean

Solve = Callable[[Array], Array]


class Directions:
    def __init__(self, design: Design, loss: Loss, ridge: Array, job: Job, by_rows: bool | None = None) -> None:
        """`by_rows` insists on the rows' system (the dual one) or on the features', where memory allows it."""
        self.design, self.loss, self.ridge, self.job, self.by_rows = design, loss, ridge, job, by_rows
        cheap = thresholds.SPARSE_FACTOR_SIDE if design.sparse else thresholds.DENSE_FACTOR_SIDE
        self._largest_side = cheap if by_rows is None else thresholds.CHOSEN_FACTOR_SIDE
        if design.prefers_factor:
            self._largest_side = design.width
        self._may_round = design.stored > thresholds.LONG_ROW  # Whether float32 tiles are still worth a try.
        self._costs = loss.costs
        self._last_free: Array | None = None
        self._kept: tuple[Array, Array, FloatType] | None = None  # A mask of rows, their matrix, and its tiles' type.

    def newton(self, gradient: Array, free: Array, costs: Array, curvature: float, accuracy: float) -> Array:
        """The direction, for D = curvature x costs. Conjugate gradients cut the residual by the factor `accuracy`."""
        design, loss = self.design, self.loss
        if costs is not self._costs:
            self._costs, self._kept = costs, None
        is_free = np.asarray(free.any(axis=0))
        rows = is_free.nonzero()[0]
        unsettled = self._last_free is None or np.count_nonzero(is_free != self._last_free) > 0.3 * rows.size
        self._last_free = is_free
        weights, free = curvature * costs[rows], free[:, rows]
        # A free intercept has no curvature if no row is free. It is given some, and the line search mends the length.
        ridge = np.where(self.ridge > 0, self.ridge, curvature * loss.typical_cost * (1e-9 if rows.size else 1))

        def hessian_times(vector: Array) -> Array:
            return np.asarray(ridge * vector + self._backward(self._forward(vector, rows, free) * weights, rows))

        solve: Solve
        while True:
            entries = int(free.sum())
            by_rows = design.has_row_gram and (entries < gradient.size if self.by_rows is None else self.by_rows)
            # With more rows than features, the rows' system is nearly singular when the curvature is high.
            by_rows &= entries < gradient.size or weights.sum() * design.typical_norm < 1e8
            side, exact = entries if by_rows else gradient.size, False
            if side > self._largest_side:
                squares = [design.transposed_times(weights * part, rows, squared=True) for part in free]
                solve = (ridge + np.array(squares)).__rtruediv__
            elif by_rows:
                solve = self._through_rows(rows, free, weights, ridge)
            else:
                stride, exact = self._sampling(rows.size, bool(unsettled))
                matrix = self._features_matrix(is_free, rows, free, stride, curvature)
                solve = self._solver(matrix, np.tile(ridge, loss.outputs), curvature)
            if exact and costs is loss.costs:  # Wild rows leave rounding in the matrix, which iterating mends.
                return solve(-gradient)
            direction, converged = conjugate_gradients(hessian_times, solve, -gradient, accuracy, self.job)
            if converged or not self._largest_side < side <= thresholds.LARGEST_FACTOR_SIDE:
                return direction
            if self.job.afford(32 * side**2) < 32 * side**2:
                return direction
            self._largest_side = side

    def forget(self) -> None:
        """After a step that gained nothing, drop each shortcut that may have cost precision.

        The matrix is built afresh in float64, and the shape alone chooses between the two systems.
        """
        self._kept, self.by_rows, self._may_round = None, None, False

    def _sampling(self, count: int, unsettled: bool) -> tuple[int, bool]:
        """The stride of the free rows that make the features' matrix, and whether its solution is the direction.

        If it is not, the matrix is only the preconditioner of conjugate gradients.
        """
        design, work = self.design, count * self.design.stored**2
        if self.loss.outputs > 1:
            return 1, True
        stride = int(work // thresholds.MOST_GRAM_WORK) + 1
        if unsettled and work > thresholds.ROUGH_GRAM_WORK and design.stored > thresholds.LONG_ROW:
            return max(stride, count // (thresholds.ROUGH_ROWS * design.width)), True
        return stride, stride == 1

    def _features_matrix(self, is_free: Array, rows: Array, free: Array, stride: int, curvature: float) -> Array:
        """Gᵀ diag(costs) G on the free rows. Float32 tiles serve while their rounding is small beside the ridge."""
        design, costs = self.design, self._costs
        if self.loss.outputs > 1:
            return self._joint_matrix(rows, free)
        rounds = self._may_round and curvature * costs[rows].sum() * design.typical_norm < 1e6
        dtype = np.float32 if rounds else np.float64
        if stride > 1:
            matrix = design.gram(stride * costs[rows[::stride]], rows[::stride], dtype=dtype)
        else:
            updated = self._updated_matrix(is_free, rows.size, dtype)
            matrix = design.gram(costs[rows], rows, dtype=dtype) if updated is None else updated
            self._kept = is_free, matrix, dtype
        if rounds and not curvature * matrix.diagonal()[: design.features].sum() < 1e7:  # A wild row is among them.
            self._may_round = False
            return self._features_matrix(is_free, rows, free, stride, curvature)
        return matrix

    def _updated_matrix(self, is_free: Array, count: int, dtype: FloatType) -> Array | None:
        """The last matrix with the rows that have entered and left, unless a new one would be cheaper or sounder."""
        if self._kept is None or self._kept[2] is not dtype:
            return None
        was_free, matrix, _ = self._kept
        entering, leaving = (is_free > was_free).nonzero()[0], (is_free < was_free).nonzero()[0]
        if entering.size + leaving.size >= count:
            return None
        if entering.size:
            matrix += self.design.gram(self._costs[entering], entering, dtype=dtype)
        if leaving.size:
            before = matrix.trace()
            matrix -= self.design.gram(self._costs[leaving], leaving, dtype=dtype)
            if not matrix.trace() > before / 1000:  # A wild row has left, and its rounding error would stay.
                return None
        return matrix

    def _joint_matrix(self, rows: Array, free: Array) -> Array:
        outputs, width = self.loss.outputs, self.design.width
        matrix = np.zeros((outputs, width, outputs, width))
        for first, second in combinations_with_replacement(range(outputs), 2):
            weights = self._costs[rows] * np.abs(self.loss.coupling(free, first, second))
            if (used := weights.nonzero()[0]).size:
                block = self.design.gram(weights[used], rows[used])
                matrix[first, :, second] = matrix[second, :, first] = block if first == second else -block
        return matrix.reshape(outputs * width, -1)

    def _through_rows(self, rows: Array, free: Array, weights: Array, ridge: Array) -> Solve:
        """Solve by Woodbury's identity. It penalises the intercept too, which conjugate gradients mend in a step."""
        design, inverse = self.design, np.ones(ridge.size)
        if not rows.size:
            return ridge.__rtruediv__
        square = design.row_gram(rows)
        inverse[design.features :] = size = typical_mean(square.diagonal()) + 1 / typical_mean(weights)
        outputs, places = free.nonzero()  # Each free dual variable is an unknown.
        moves = self.loss.project(free[:, places], np.eye(len(free))[:, outputs])
        solve = self._solver(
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

    def _solver(self, matrix: Array, ridge: Array, factor: float) -> Solve:
        """A function that solves (factor x matrix + diag(ridge)) x = b, for b of any shape."""
        solve = cholesky_solver(matrix, ridge / factor, self.job.workers)
        if solve is None and not np.isfinite(matrix).all():
            raise ValueError(OVERFLOW)
        if solve is None:  # Rounding has left the matrix far from positive definite, so only its diagonal is used.
            solve = (np.abs(matrix.diagonal()) + ridge / factor).__rtruediv__
        return lambda right: solve(right.reshape(-1)).reshape(right.shape) / factor


def conjugate_gradients(
    times: Solve, precondition: Solve, right: Array, accuracy: float, job: Job
) -> tuple[Array, bool]:
    """A solution that has cut the residual by the factor `accuracy`, and whether it got there."""
    solution, residual = np.zeros_like(right), right.copy()
    direction = precondition(residual)
    first = size = float(np.vdot(residual, direction))
    for _ in range(thresholds.CONJUGATE_ITERATIONS):
        image = times(direction)
        if not (rise := float(np.vdot(direction, image))) > 0 or not size > 0:
            return solution, True
        solution += size / rise * direction
        residual -= size / rise * image
        scaled = precondition(residual)
        before, size = size, float(np.vdot(residual, scaled))
        if size <= accuracy**2 * first or job.out_of_time():
            return solution, True
        direction = scaled + size / before * direction
    return solution, False
