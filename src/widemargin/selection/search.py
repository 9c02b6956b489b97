"""Cross-validation over a grid, sharing what the fits have in common.

For one gamma, a task's kernel values serve all its folds and values of C: a fold is the same rows with some
weights at zero. Each fold climbs through C from its own last solution, so no held-out row ever touches it.
One pass over the kernel then scores the held-out rows for every C and class pair at once.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from widemargin.kernels.gram import Gram
from widemargin.kernels.kernel import Kernel
from widemargin.kernels.supplied import take
from widemargin.model.expansion import make_expansion
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Stop
from widemargin.training.batches import paths_in_bulk
from widemargin.training.calibration import Calibration
from widemargin.training.dataset import Dataset
from widemargin.training.formulations import Formulation, Task
from widemargin.training.machine import Machine, stack_normals
from widemargin.training.trainer import Trainer

LENIENCY = 20  # times tol. The bound takes every rounding at its worst: real errors are about a hundredth of it
SCORES_AT_ONCE = 2**22


class Cell(NamedTuple):
    """Sorted cells form *lines*: runs that differ only in C, which rises."""

    gamma: float
    epsilon: float
    C: float

    def simplicity(self) -> tuple[float, float, float]:
        return -self.C, -self.gamma, self.epsilon


@dataclass(frozen=True)
class Fold:
    dataset: Dataset  # with no weight on the held-out rows
    planned: Sequence[Task | Machine]
    held_out: Array


Judge = Callable[[Cell, int, list[Machine], Array], float]
"""(cell, fold, its machines, the held-out rows' scores as problems by rows) -> how good that is."""


@dataclass(frozen=True)
class Climb:
    """One problem along one line, in some folds. It holds no data, so it is cheap to send to a cluster."""

    line: dict[Cell, Formulation]
    tasks: dict[int, Task | Machine]  # by fold
    starts: dict[int, Machine | None]
    calibrate: Calibration | None

    def __call__(self, trainer: Trainer) -> list[tuple[Cell, int, Machine]]:
        gram, found, chains = None, [], self._in_bulk(trainer)
        for fold, task in self.tasks.items():
            if isinstance(task, Machine):
                found += [(cell, fold, task) for cell in self.line]
                continue
            done = [trainer.finished(machine, task) for machine in chains.get(fold, [])]
            found += [(cell, fold, machine) for cell, machine in zip(self.line, done, strict=False)]
            if cells := list(self.line)[len(done) :]:
                gram, start = (
                    gram or trainer.gram.cached(task.rows, reused=True),
                    done[-1] if done else self.starts[fold],
                )
                found += [(cell, fold, machine) for cell, machine in self._climb(trainer, gram, task, cells, start)]
        return found

    def _in_bulk(self, trainer: Trainer) -> dict[int, list[Machine]]:
        """If the problem is small, each fold's machines for the first cells of the line, or all of them."""
        tasks = {fold: task for fold, task in self.tasks.items() if isinstance(task, Task)}
        Cs = [cell.C for cell, formulation in self.line.items() if trainer.takes_batches(formulation)]
        if not tasks or not Cs or self.calibrate or trainer.job.out_of_time():
            return {}
        chains = paths_in_bulk(trainer.gram, [*tasks.values()], Cs, trainer.tolerance, trainer.job)
        return dict(zip(tasks, chains, strict=False))

    def _climb(
        self, trainer: Trainer, gram: Gram, task: Task, cells: list[Cell], start: Machine | None
    ) -> Iterator[tuple[Cell, Machine]]:
        solver, machine = None, None
        for cell in cells:
            formulation = self.line[cell]
            if trainer.job.out_of_time():
                return
            if machine and solver and not self.calibrate and solver.is_interior():
                machine = replace(machine, bound=cell.C, seconds=0.0)  # no bound binds, so a larger C changes nothing
                yield cell, machine
                continue
            began = time.monotonic()
            if solver is None:
                guess = formulation.start(start.on(task.members), start.bound) if start else None
                solver = trainer.solver(formulation, task, gram, is_root=False).start(guess)
                solver.allowed_error = LENIENCY * trainer.tolerance * formulation.unit(task, gram)
            else:
                solver = solver.branch(formulation.problem(task, gram))
            machine = trainer.machine(task, formulation.fit(task, solver, trainer.tolerance), self.calibrate, began)
            if machine.stop is not Stop.MAX_TIME:
                yield cell, machine


@dataclass
class Search:
    X: Any
    folds: list[Fold]
    trainer: Callable[[float], Trainer]  # for a gamma
    kernel: Callable[[float], Kernel]
    formulation: Callable[[Cell], Formulation]
    judge: Judge
    calibrate: Calibration | None = None
    results: dict[Cell, Array] = field(default_factory=dict)  # by fold; NaN where not run
    seconds: dict[Cell, Array] = field(default_factory=dict)
    best: Cell | None = None
    worst_violation: float = 0.0
    _machines: dict[Cell, dict[int, list[Machine]]] = field(default_factory=dict)  # of the best, and unfinished cells

    def mean(self, cell: Cell) -> float:
        """The cell's score; minus infinity unless all its folds were run."""
        mean = float(self.results[cell].mean())
        return -math.inf if math.isnan(mean) else mean

    def rank(self, cell: Cell) -> tuple[float, ...]:
        return float(f"{self.mean(cell):.12g}"), *cell.simplicity()

    def evaluate(self, cells: Sequence[Cell], folds: Sequence[int]) -> None:
        lines = [list(line) for _, line in groupby(sorted(cells), lambda cell: cell[:2])]
        # Many tasks keep the threads busy on one line, and all the lines' solutions at once would be large.
        for batch in [[line] for line in lines] if len(self.folds[0].planned) > 2 else [lines]:
            self._evaluate(batch, folds)

    def held_out_scores(self, cell: Cell) -> Iterator[Array]:
        """For the best cell, each fold's scores, as problems by held-out rows."""
        for index in range(len(self.folds)):
            yield self._scores(cell.gamma, index, self._machines[cell][index])

    def _evaluate(self, lines: list[list[Cell]], folds: Sequence[int]) -> None:
        if not lines:
            return
        trainers = {gamma: self.trainer(gamma) for gamma in {line[0].gamma for line in lines}}
        job, problems = trainers[lines[0][0].gamma].job, range(len(self.folds[0].planned))
        found: dict[tuple[Cell, int, int], Machine] = {}

        def plan(line: list[Cell], problem: int, its_folds: Sequence[int]) -> Climb:
            tasks = {fold: self.folds[fold].planned[problem] for fold in its_folds}
            starts = {fold: self._neighbour(line[0], fold, problem) for fold in its_folds}
            return Climb({cell: self.formulation(cell) for cell in line}, tasks, starts, self.calibrate)

        def judge(unit: tuple[list[Cell], int]) -> None:
            line, fold = unit
            line = [cell for cell in line if all((cell, fold, problem) in found for problem in problems)]
            step = max(1, SCORES_AT_ONCE // (len(problems) * self.folds[fold].held_out.size))
            for first in range(0, len(line), step):
                models = [[found[cell, fold, problem] for problem in problems] for cell in line[first : first + step]]
                scores = self._scores(line[0].gamma, fold, [machine for model in models for machine in model])
                for cell, model, its_scores in zip(line[first:], models, np.split(scores, len(models)), strict=False):
                    self.results[cell][fold] = self.judge(cell, fold, model, its_scores)
                    self.seconds[cell][fold] = sum(machine.seconds for machine in model)
                    self._machines[cell][fold] = model

        for cell in (cell for line in lines for cell in line):
            self.results.setdefault(cell, np.full(len(self.folds), np.nan))
            self.seconds.setdefault(cell, np.full(len(self.folds), np.nan))
            self._machines.setdefault(cell, {})
        rows = max((task.rows for task in self.folds[0].planned if isinstance(task, Task)), key=len)
        trainer = trainers[lines[0][0].gamma]
        groups = (
            [folds]
            if rows.size <= thresholds.TINY_ROWS or trainer.gram.caches(rows, reused=True)
            else [[fold] for fold in folds]
        )
        units = [(line, problem, group) for line in reversed(lines) for problem in problems for group in groups]
        job.expect(len(units))
        climbs = trainer.run([(trainers[unit[0][0].gamma], plan(*unit)) for unit in units])
        for (_, problem, _), climb in zip(units, climbs, strict=True):
            found.update({(cell, fold, problem): machine for cell, fold, machine in climb})
        trainer.map(judge, [(line, fold) for line in lines for fold in folds])
        self.worst_violation = max([self.worst_violation, *(machine.violation for machine in found.values())])
        self._keep_best()

    def _keep_best(self) -> None:
        finished = [cell for cell, machines in self._machines.items() if len(machines) == len(self.folds)]
        self.best = max(finished, key=self.rank, default=None)
        self.drop([cell for cell in finished if cell != self.best])

    def drop(self, cells: Sequence[Cell]) -> None:
        for cell in cells:
            self._machines.pop(cell, None)

    def _neighbour(self, cell: Cell, fold: int, problem: int) -> Machine | None:
        """The same fold's solution in the best cell, if that is near enough to start from."""
        best = self.best
        near = best and best.gamma == cell.gamma and 1 / 5 < best.C / cell.C < 5
        return self._machines[best][fold][problem] if best and near else None

    def _scores(self, gamma: float, fold: int, machines: list[Machine]) -> Array:
        kernel, dataset = self.kernel(gamma), self.folds[fold].dataset
        members = np.concatenate([machine.members for machine in machines])
        used = np.bincount(members, minlength=dataset.rows.size) > 0
        starts = np.cumsum([0, *(machine.members.size for machine in machines)])
        entries = (
            np.concatenate([machine.coefficients for machine in machines]),
            (np.cumsum(used) - 1)[members],
            starts,
        )
        weights = scipy.sparse.csc_array(entries, (int(used.sum()), len(machines))).tocsr()
        support, intercepts = dataset.rows[used], np.array([machine.intercept for machine in machines])
        normals = stack_normals(machines, self.X) if kernel.name == "linear" else None
        vectors, columns = (None, support) if kernel.name == "precomputed" else (take(self.X, support), slice(None))
        expansion = make_expansion(kernel, vectors, columns, weights, intercepts, normals)
        return expansion.scores(take(self.X, self.folds[fold].held_out), self.trainer(gamma).job, np.transpose).T
