"""The pairs of small classes, in batches that share their kernel values.

Classes are grouped in *bands*, and the pairs that take a class from each of two bands are one batch. A value is then
computed once, or twice within a band, however many pairs have it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.qp.batch import Squares
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.training.batches import Batch
from widemargin.training.formulations import Task
from widemargin.training.machine import Machine

Solve = Callable[[Batch, list[int]], list[Machine | None]]
"""(batch, the indices of its tasks) -> their machines, where solved."""


class Pairs:
    def __init__(self, gram: Gram, tasks: Sequence[Task], job: Job, reused: bool) -> None:
        self._gram, self._tasks, self._job = gram, tasks, job
        pairs = [task.classes for task in tasks if task.classes]
        classes: dict[int, Array] = {}
        for task, (first, second) in zip(tasks, pairs, strict=True):
            if first not in classes or second not in classes:
                classes[first], classes[second] = np.split(task.rows, [np.count_nonzero(task.targets > 0)])
        largest = min(thresholds.BATCH_ROWS // 2, math.sqrt(thresholds.BATCH_CLASS_WORK / gram.cost))
        largest *= 2 if reused else 1  # Squares that calibration's folds reuse are worth having for larger classes.
        places = self._place({name: classes[name] for name in sorted(classes) if classes[name].size <= largest})
        self._batches: dict[tuple[int, int], list[tuple[int, ...]]] = defaultdict(list)  # each task's index and span
        for index, (first, second) in enumerate(pairs if self._is_affordable() else ()):
            if (left := places.get(first)) and (right := places.get(second)):
                self._batches[left[0], right[0]].append((index, *left[1:], *right[1:]))

    def solve(self, solve: Solve, run: Callable[..., list[Any]]) -> dict[int, Machine]:
        """The machines of the tasks that were solved, by index. `run` maps a function over items."""
        gram, bands, job = self._gram, self._bands, self._job
        within = run(lambda band: gram.block(band, band, np.float64), bands if self._batches else [])

        def solve_bands(pair: tuple[int, int]) -> dict[int, Machine]:
            if job.out_of_time():
                return {}
            (left, right), table = pair, np.array(self._batches[pair])
            across = within[left] if left == right else gram.block(bands[left], bands[right], np.float64)
            indices, rows = table[:, 0].tolist(), np.concatenate((bands[left], bands[right]))
            squares, tasks = Squares(within[left], across, within[right]), [self._tasks[index] for index in indices]
            machines = solve(Batch(gram, rows, squares, table[:, 1:].copy(), tasks), indices)
            solved = {index: machine for index, machine in zip(indices, machines, strict=True) if machine}
            job.report(object(), len(solved))
            return solved

        return {index: machine for solved in run(solve_bands, [*self._batches]) for index, machine in solved.items()}

    def _place(self, classes: dict[int, Array]) -> dict[int, tuple[int, int, int]]:
        """Form the bands. Returns each class's band, and its run of rows there."""
        width = min(max(sum(map(len, classes.values())) // 6, thresholds.NARROWEST_BAND), thresholds.WIDEST_BAND)
        bands: list[list[Array]] = []
        places, start = {}, width
        for name, rows in classes.items():
            if start + rows.size > width:
                bands, start = [*bands, []], 0
            bands[-1].append(rows)
            places[name], start = (len(bands) - 1, start, start + rows.size), start + rows.size
        self._bands = list(map(np.concatenate, bands))
        return places

    def _is_affordable(self) -> bool:
        """Whether there is room for every band's square, and for each thread's cross square and float32 copy."""
        squares = [(band.size + 32) ** 2 for band in self._bands] or [0]
        size = 8 * sum(squares) + 32 * max(squares) * self._job.workers.count
        return self._job.afford(size, share=0.6) == size
