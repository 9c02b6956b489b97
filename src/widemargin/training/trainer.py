"""Solves a model's tasks on one data set, sharing the kernel and the threads among them."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import scipy.sparse

from widemargin.kernels.computed import Space, TiledGram
from widemargin.kernels.gram import Gram
from widemargin.kernels.hyperplane import LinearGram
from widemargin.kernels.kernel import Kernel
from widemargin.kernels.layout import PIECE
from widemargin.kernels.stored import PrecomputedGram
from widemargin.kernels.supplied import WHOLE_UP_TO, CallableGram, Examples, ask, check_matrix, length
from widemargin.qp.solver import Solver
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import IndefiniteKernelWarning, PrecisionError
from widemargin.runtime.job import Job, Stop
from widemargin.runtime.threads import serial_blas
from widemargin.training.batches import Batch
from widemargin.training.budget import BudgetTooSmallError
from widemargin.training.calibration import Calibration, ScoreRows
from widemargin.training.formulations import Fit, Formulation, NuMargin, SoftMargin, Task
from widemargin.training.machine import Machine, margin_of
from widemargin.training.pairs import Pairs

Item = TypeVar("Item")
Result = TypeVar("Result")

Work = Callable[["Trainer"], Result]
"""A share of the training that can be pickled, and so run anywhere."""

Earlier = Callable[[int, Task], tuple[Array, float] | None]
"""(index, task) -> an earlier fit's coefficients on the task's members, and the bound that they had."""


def make_gram(kernel: Kernel, X: Examples, rows: Array, centred: bool, job: Job) -> Gram:
    if kernel.is_formula:
        linear = kernel.name == "linear"
        space = Space.of(kernel, X, rows, linear and centred, job.afford(8 * PIECE, share=0.05) // 8)
        return (LinearGram if linear else TiledGram)(space, job)
    if kernel.function is None:
        check_matrix(X, "The precomputed kernel matrix")
    elif length(X) > WHOLE_UP_TO:
        return CallableGram(kernel.function, X, rows, job)
    else:
        check_matrix(X := ask(kernel.function, X, X), "The kernel function's matrix")
    return PrecomputedGram(X, rows, job)


@dataclass(frozen=True)
class Trainer:
    gram: Gram
    job: Job
    tolerance: float
    most_steps: float = math.inf
    shrinking: bool = True

    def train(
        self,
        formulation: Formulation,
        tasks: Sequence[Task],
        earlier: Earlier | None = None,
        calibrate: ScoreRows | None = None,
    ) -> list[Machine]:
        formulation.check(tasks)
        self.job.expect(len(tasks))
        results: dict[int, Machine | BudgetTooSmallError] = {**self._in_bulk(formulation, tasks, earlier, calibrate)}
        left = np.array([index for index in range(len(tasks)) if index not in results], np.int64)
        sizes = np.array([tasks[index].rows.size for index in left])
        same_rows = all(task.rows is tasks[0].rows for task in tasks)
        shared = self.gram.cached(tasks[0].rows, reused=len(tasks) > 1) if same_rows else None

        def solve(index: int) -> Machine | BudgetTooSmallError:
            task, gram = tasks[index], shared or self.gram.cached(tasks[index].rows, reused=bool(calibrate))
            start, began = earlier and earlier(index, task), time.monotonic()
            solver = self.solver(formulation, task, gram).start(start and formulation.start(*start))
            try:
                fit = formulation.fit(task, solver, self.tolerance)
            except BudgetTooSmallError as refusal:
                return refusal
            self.job.report(solver, 1.0)
            return self.machine(task, fit, calibrate, began)

        # Tasks run side by side, largest first, unless they share a cache, or are too few or small to fill the threads.
        order, work = left[np.argsort(-sizes, kind="stable")].tolist(), sizes.astype(float) ** 2
        parallel = (
            left.size > 1
            and (shared or self.gram).is_thread_safe
            and work.mean() * self.gram.cost > thresholds.PARALLEL_TASK_WORK
            and work.sum() >= work.max() * self.job.workers.count
        )
        results.update(zip(order, self.map(solve, order, parallel), strict=True))
        return self.accepted([results[index] for index in range(len(tasks))])

    def takes_batches(self, formulation: Formulation) -> bool:
        return isinstance(formulation, SoftMargin) and formulation.C < math.inf == self.most_steps

    def _in_bulk(
        self, formulation: Formulation, tasks: Sequence[Task], earlier: Earlier | None, calibrate: ScoreRows | None
    ) -> dict[int, Machine]:
        """The machines, by index, of the class pairs that are small enough for a batch and were solved in it."""
        nu = formulation if isinstance(formulation, NuMargin) and self.most_steps == math.inf else None
        if not (self.takes_batches(formulation) or (nu and not calibrate)) or not tasks[0].classes:
            return {}
        entries = sum(task.rows.size for task in tasks)
        if len(tasks) < thresholds.BATCH_PAIRS and entries <= thresholds.TINY_ROWS * len(tasks):
            return {}

        def guess(index: int) -> Array:
            start = earlier and earlier(index, tasks[index])
            return np.asarray(formulation.start(*start)[0]) if start else np.zeros(tasks[index].rows.size)

        def solve(batch: Batch, indices: list[int]) -> list[Machine | None]:
            start = np.concatenate([*map(guess, indices)]) if earlier else 0
            if nu:
                return batch.fit_nu([nu.half(tasks[index]) for index in indices], self.tolerance, start)
            given = (formulation.bound(), self.tolerance, start)
            if isinstance(calibrate, Calibration):
                return batch.fit_calibrated(*given, calibrate.seed)
            return batch.fit(*given)

        run = partial(self.map, parallel=entries * self.gram.cost > thresholds.PARALLEL_BATCH_WORK)
        solved = Pairs(self.gram, tasks, self.job, reused=bool(calibrate)).solve(solve, run)
        return {index: self.finished(machine, tasks[index]) for index, machine in solved.items()}

    @staticmethod
    def accepted(results: Sequence[Machine | BudgetTooSmallError]) -> list[Machine]:
        """The machines. If any task refused its budget, raise the refusal whose least budget would suit them all."""
        if refusals := [result for result in results if isinstance(result, BudgetTooSmallError)]:
            raise max(refusals, key=lambda refusal: refusal.least)
        return [result for result in results if isinstance(result, Machine)]

    def run(self, works: Sequence[tuple["Trainer", Work[Result]]]) -> list[Result]:
        """Do each work with its trainer, which differs from this one at most in gamma."""

        def do(pair: tuple[Trainer, Work[Result]]) -> Result:
            result = pair[1](pair[0])
            self.job.report(object(), 1.0)
            return result

        return self.map(do, works)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], parallel: bool = True) -> list[Result]:
        """Run tasks side by side, where the kernel allows it."""
        if not (parallel and self.gram.is_thread_safe and len(items) > 1):
            return [function(item) for item in items]
        with serial_blas():
            return self.job.workers.map(function, items)

    def solver(self, formulation: Formulation, task: Task, gram: Gram, is_root: bool = True) -> Solver:
        solver = Solver(formulation.problem(task, gram), gram, self.job, self.most_steps, self.shrinking)
        solver.is_root = is_root
        return solver

    def machine(self, task: Task, fit: Fit, calibrate: ScoreRows | None, began: float) -> Machine:
        solution = fit.solution
        if solution.is_useless:
            raise PrecisionError(
                "Rounding in the sums of the kernel's values keeps float64 from solving this problem, "
                "and the best model found is no better than a constant."
            )
        scale, intercept = fit.formulation.read(task, solution.multipliers)
        coefficients = scale * solution.coefficients
        used = coefficients.nonzero()[0]
        energy, violation = scale**2 * solution.energy, solution.violation / fit.unit
        machine = Machine(
            task.members[used],
            coefficients[used],
            intercept,
            bound=scale * fit.formulation.bound(),
            margin=margin_of(energy),
            violation=violation,
            gap=scale**2 * solution.gap,
            steps=solution.steps,
            stop=Stop.CONVERGED if violation <= self.tolerance else solution.stop,
            row_scores=calibrate(task, fit) if calibrate else None,
            seconds=time.monotonic() - began,
        )
        return self._with_normal(machine, task.rows[used], solution.coefficients[used], scale)

    def finished(self, machine: Machine, task: Task) -> Machine:
        """A batch's machine, as `machine` would have made it."""
        if self.gram.factor_shape() is None:  # Only a kernel with explicit features has a normal vector.
            return machine
        return self._with_normal(machine, task.rows[np.isin(task.members, machine.members)], machine.coefficients, 1.0)

    def _with_normal(self, machine: Machine, rows: Array, coefficients: Array, scale: float) -> Machine:
        """With the linear kernel, add w and shift the intercept. It scales last, as scaling β would round w."""
        if plane := self.gram.hyperplane(rows, coefficients):
            normal = scale * plane[0]
            machine.intercept += scale * plane[1]
            machine.margin = margin_of((normal**2).sum())
            machine.normal = scipy.sparse.csr_array(normal[None]) if normal.size > 1000 else normal[None]
        return machine

    def warn_if_indefinite(self, support: Array) -> None:
        """The problem is convex if K is positive semidefinite on moves that sum to zero. Test some support vectors."""
        if support.size < 2:
            return
        square = self.gram.sample(support, 128)
        size = np.abs(square).max()
        square = square - square.mean(axis=0)
        with serial_blas():
            spectrum = np.linalg.eigvalsh(square - square.mean(axis=1, keepdims=True))
        if spectrum[0] < -max(1e-3 * spectrum[-1], 1e-5 * size):
            warnings.warn(
                f"The kernel is not positive semidefinite on these rows (eigenvalues from {spectrum[0]:.3g} to "
                f"{spectrum[-1]:.3g}), so the optimum found is local, and duality_gap_ is no bound.",
                IndefiniteKernelWarning,
                stacklevel=4,
            )
