"""Small classification problems in bulk: from tasks to `qp.batch`, and back to machines."""

import time
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.kernels.packing import lane_count
from widemargin.qp.batch import MASS, MULTIPLIER, UNIT, VIOLATION, Squares, Variants, solve_batch
from widemargin.qp.recovery import AIM
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.training.calibration import FOLD_TOLERANCE, FOLDS, fold_numbers
from widemargin.training.formulations import Task
from widemargin.training.machine import Machine, margin_of

MOST_VARIANTS = 60  # in one call. It bounds the time between checks for Ctrl-C


class Batch:
    """Tasks that one compiled call solves. Each takes a span of the squares of K, which are on these `rows`."""

    def __init__(self, gram: Gram, rows: Array, squares: Squares, spans: Array, tasks: Sequence[Task]) -> None:
        self._squares, self._spans = squares, spans
        self._sizes = spans[:, 1::2] - spans[:, ::2]  # of each task's two runs
        self._starts = np.cumsum([0, *self._sizes.sum(axis=1).tolist()])
        self._members, self._targets, self._weights = (
            np.concatenate([getattr(task, name) for task in tasks]) for name in ("members", "targets", "weights")
        )
        # A wild row makes this error large, and so leaves the tasks to the outer loop, which judges each row apart.
        self._entry_error = gram.rounding(rows, np.full(rows.size, 1 / rows.size), rows, np.float64).max()

    def fit(self, C: float, tolerance: float, guess: Array | float = 0) -> list[Machine | None]:
        """Each task's machine, if it was soon solved."""
        self._solve((C * self._targets * self._weights)[None], [-1], [tolerance], guess)
        return self._machines(0, C)

    def fit_nu(self, halves: Sequence[float], tolerance: float, guess: Array | float) -> list[Machine | None]:
        """As `fit`, for ν-SVC on tasks whose runs are their classes, with these sums for a class."""
        self._solve((self._targets * self._weights)[None], [-1], [tolerance], guess, halves)
        return self._machines(0, 1.0)

    def fit_calibrated(
        self, C: float, tolerance: float, guess: Array | float, seed: int | None
    ) -> list[Machine | None]:
        """As `fit`, for tasks whose runs are their classes. The folds are variants of the solved problems."""
        sizes = self._sizes.reshape(-1).tolist()
        by_size = {size: fold_numbers(size, seed) for size in set(sizes)}
        folds = np.concatenate([by_size[size] for size in sizes])
        whole = C * self._targets * self._weights
        limits = np.vstack([whole, np.where(folds == np.arange(FOLDS)[:, None], 0, whole)])
        self._solve(limits, [-1] + [0] * FOLDS, [tolerance] + [FOLD_TOLERANCE] * FOLDS, guess)
        self._is_solved[0] = self._is_solved.all(axis=0)
        machines = self._machines(0, C)
        for index, (machine, ends) in enumerate(zip(machines, pairwise(self._starts.tolist()), strict=True)):
            if machine:
                own = slice(*ends)
                scores = self._targets[own] - self._gradient[:, own] + self._reports[:, index, MULTIPLIER, None]
                held_out = scores[1 + folds[own], np.arange(scores.shape[1])]
                machine.row_scores = np.where(folds[own] < 0, np.nan, held_out)
        return machines

    def fit_paths(self, weights: Sequence[Array], Cs: Sequence[float], tolerance: float) -> list[list[Machine]]:
        """For a single task under each of the weights: the machines for as many of the rising Cs as are soon solved."""
        limits = np.array([C * self._targets * fold for fold in weights for C in Cs])
        parents = [variant - 1 if variant % len(Cs) else -1 for variant in range(len(limits))]
        self._solve(limits, parents, [tolerance] * len(limits), 0)
        paths: list[list[Machine]] = [[] for _ in weights]
        for variant in range(len(limits)):
            fold, place = divmod(variant, len(Cs))
            if len(paths[fold]) == place and (machine := self._machines(variant, Cs[place])[0]):
                paths[fold].append(machine)
        return paths

    def _solve(
        self,
        limits: Array,
        parents: list[int],
        tolerances: list[float],
        guess: Array | float,
        halves: Sequence[float] = (),
    ) -> None:
        began, allowed = time.monotonic(), np.array(tolerances, np.float64)
        self._beta, self._gradient = np.zeros(limits.shape), np.empty(limits.shape)
        self._beta[0], self._reports = guess, np.full((len(limits), len(self._spans), MASS + 1), np.inf)
        room = np.empty((self._sizes.sum(axis=1).max() + lane_count(np.float32)) ** 2, np.float32)
        variants = Variants(limits, np.array(parents), AIM * allowed, np.array(halves, np.float64))
        linear, reports = np.zeros(self._targets.size) if halves else self._targets, self._reports
        solve_batch(self._squares, self._spans, linear, variants, (self._beta, self._gradient, reports), room)
        with np.errstate(all="ignore"):
            reports[..., VIOLATION] += self._entry_error * reports[..., MASS]
            reports[..., VIOLATION] /= np.maximum(reports[..., UNIT], 0)
        self._is_solved = self._reports[..., VIOLATION] <= allowed[:, None]
        self._seconds = (time.monotonic() - began) / self._is_solved.size

    def _machines(self, variant: int, C: float) -> list[Machine | None]:
        used = self._beta[variant].nonzero()[0]
        members, coefficients, machines = self._members[used], self._beta[variant, used], []
        ends, reports = pairwise(used.searchsorted(self._starts).tolist()), self._reports[variant].tolist()
        for (first, last), report, is_solved in zip(ends, reports, self._is_solved[variant].tolist(), strict=True):
            machine = None
            if is_solved:
                intercept, energy, violation, gap, steps, unit, _ = report
                own = coefficients[first:last] if unit == 1 else coefficients[first:last] / unit
                certificate = (margin_of(energy) * unit, violation, gap / unit**2, int(steps))
                machine = Machine(members[first:last], own, intercept / unit, C / unit, *certificate)
                machine.seconds = self._seconds
            machines.append(machine)
        return machines


def paths_in_bulk(
    gram: Gram, tasks: Sequence[Task], Cs: Sequence[float], tolerance: float, job: Job
) -> list[list[Machine]]:
    """The paths along C of tasks that differ only in their weights, for as many as size, memory and time allow."""
    task, count, Cs = tasks[0], tasks[0].rows.size, Cs[:MOST_VARIANTS]
    size = 12 * (count + 64) ** 2 + 32 * MOST_VARIANTS * count
    if count > thresholds.BATCH_ROWS or job.afford(size, share=0.6) < size:
        return []
    square = gram.block(task.rows, task.rows, np.float64)
    batch = Batch(gram, task.rows, Squares(square, square, square), np.array([[0, count, 0, 0]]), [task])
    paths: list[list[Machine]] = []
    while (next_tasks := tasks[len(paths) :][: MOST_VARIANTS // len(Cs)]) and not job.out_of_time():
        paths += batch.fit_paths([fold.weights for fold in next_tasks], Cs, tolerance)
    return paths
