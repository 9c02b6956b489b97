"""Fitting the cells of an exact kernel model, with as much as possible shared between the fits.

For one gamma, a problem's kernel values serve all its folds and values of C, since a fold is the same rows with some
weights at zero. Each fold follows the path along C from its own last solution, so no held-out row ever touches it.
One pass over the kernel then scores the held-out rows for every C and problem at once.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse

from widemargin.kernels.gram import Gram
from widemargin.kernels.kernel import Kernel
from widemargin.kernels.supplied import take
from widemargin.model.base import Model
from widemargin.model.expansion import make_expansion
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Stop
from widemargin.selection.search import Cell, Fitter, Fold, Trial, Trials
from widemargin.training.batches import paths_in_bulk
from widemargin.training.calibration import Calibration
from widemargin.training.fit_kernel import assemble
from widemargin.training.formulations import Formulation, Task
from widemargin.training.machine import Machine, stack_normals
from widemargin.training.trainer import Trainer

# The bound on float32's error may be this many times tol in a search. Real errors are about a hundredth of the bound.
ALLOWED_ERROR = 20

Outcome = Machine | ValueError


@dataclass(frozen=True)
class Path:
    """One problem along one line, in some folds. It holds no data, so it is cheap to send to a cluster."""

    line: dict[Cell, Formulation]
    tasks: dict[int, Task | Machine]  # by fold
    starts: dict[int, Machine | None]
    calibrate: Calibration | None

    def __call__(self, trainer: Trainer) -> dict[int, list[Outcome]]:
        """Each fold's machines for the cells in order. The list ends early at a failure, or when time runs out."""
        gram, found, in_bulk = None, {}, self._in_bulk(trainer)
        for fold, task in self.tasks.items():
            if isinstance(task, Machine):
                found[fold] = list[Outcome]([task] * len(self.line))
                continue
            done = [trainer.finished(machine, task) for machine in in_bulk.get(fold, [])]
            found[fold] = [*done]
            if cells := list(self.line)[len(done) :]:
                gram = gram or trainer.gram.cached(task.rows, reused=True)
                start = done[-1] if done else self.starts[fold]
                try:
                    found[fold].extend(self._follow(trainer, gram, task, cells, start))
                except ValueError as failure:
                    found[fold].append(failure.with_traceback(None))
        return found

    def _in_bulk(self, trainer: Trainer) -> dict[int, list[Machine]]:
        """If the problem is small, each fold's machines for the first cells of the line, or all of them."""
        tasks = {fold: task for fold, task in self.tasks.items() if isinstance(task, Task)}
        Cs = [formulation.bound() for formulation in self.line.values() if trainer.takes_batches(formulation)]
        if not tasks or not Cs or self.calibrate or trainer.job.out_of_time():
            return {}
        paths = paths_in_bulk(trainer.gram, [*tasks.values()], Cs, trainer.tolerance, trainer.job)
        return dict(zip(tasks, paths, strict=False))

    def _follow(
        self, trainer: Trainer, gram: Gram, task: Task, cells: list[Cell], start: Machine | None
    ) -> Iterator[Machine]:
        solver, machine = None, None
        for formulation in map(self.line.__getitem__, cells):
            if trainer.job.out_of_time():
                return
            began = time.monotonic()
            if machine and solver and not self.calibrate and not any(solver.problem.sums) and solver.is_interior():
                # No variable is at its bound, so a larger C changes nothing.
                yield replace(machine, bound=formulation.bound(), seconds=0.0)
                continue
            if solver is None:
                guess = formulation.start(start.on(task.members), start.bound) if start else None
                solver = trainer.solver(formulation, task, gram, is_root=False).start(guess)
                solver.allowed_error = ALLOWED_ERROR * trainer.tolerance * formulation.unit(task, gram)
            else:
                solver = solver.branch(formulation.problem(task, gram))
            machine = trainer.machine(task, formulation.fit(task, solver, trainer.tolerance), self.calibrate, began)
            if machine.stop is not Stop.MAX_TIME:
                yield machine


@dataclass
class SharedKernel(Fitter):
    kernel: Kernel
    trainer: Trainer  # It is for that kernel. Those for other gammas share its rows.
    formulation: Callable[[Cell], Formulation]
    calibrate: Calibration | None
    _trainers: dict[float, Trainer] = field(default_factory=dict)

    def _trainer(self, gamma: float) -> Trainer:
        if gamma != self.kernel.gamma and gamma not in self._trainers:
            self._trainers[gamma] = replace(self.trainer, gram=self.trainer.gram.with_gamma(gamma))
        return self._trainers.get(gamma, self.trainer)

    def fit(self, lines: Sequence[list[Cell]], folds: Sequence[int], best: Trials) -> Trials:
        lines = [line for line in reversed(lines) if self._is_feasible(line[0])]
        if not lines:
            return {}
        trainer, plan = self._trainer(lines[0][0].gamma), self.folds[0].plan
        rows, problems = max((task.rows for task in plan.tasks), key=len), range(len(plan.problems))
        together = rows.size <= thresholds.TINY_ROWS or trainer.gram.caches(rows, reused=True)
        groups = [folds] if together else [[fold] for fold in folds]
        units = [(line, problem, group) for line in lines for problem in problems for group in groups]
        trainer.job.expect(len(units))
        paths = trainer.run([(self._trainer(unit[0][0].gamma), self._path(*unit, best)) for unit in units])
        machines: dict[tuple[Cell, int], list[Machine]] = defaultdict(list)
        for (line, _, _), path in zip(units, paths, strict=True):
            for fold, outcomes in path.items():
                for cell, outcome in zip(line, outcomes, strict=False):
                    if isinstance(outcome, Machine):
                        machines[cell, fold].append(outcome)
                    else:
                        self.failures.append(outcome)
        return {key: _trial(found) for key, found in machines.items() if len(found) == len(problems)}

    def _is_feasible(self, cell: Cell) -> bool:
        try:
            self._trainer(cell.gamma)  # This raises if the kernel's values overflow.
            for fold in self.folds:
                self.formulation(cell).check(fold.plan.tasks)
        except ValueError as failure:
            self.failures.append(failure)
            return False
        return True

    def _path(self, line: list[Cell], problem: int, folds: Sequence[int], best: Trials) -> Path:
        """Each fold starts from its solution in the best cell, if that is near enough."""
        starts: dict[int, Machine | None] = dict.fromkeys(folds)
        for (cell, fold), trial in best.items():
            if cell.gamma == line[0].gamma and 1 / 5 < cell.C / line[0].C < 5:
                starts[fold] = trial.machines[problem]
        tasks = {fold: self.folds[fold].plan.problems[problem] for fold in folds}
        return Path({cell: self.formulation(cell) for cell in line}, tasks, starts, self.calibrate)

    def scores(self, cell: Cell, fold: int, trials: Sequence[Trial]) -> Iterator[Array]:
        plan, held_out = self.folds[fold]
        step = max(1, thresholds.SCORES_AT_ONCE // (len(plan.problems) * held_out.size))
        for some in (trials[first : first + step] for first in range(0, len(trials), step)):
            machines = [machine for trial in some for machine in trial.machines]
            yield from np.split(self._scores(cell.gamma, self.folds[fold], machines), len(some))

    def _scores(self, gamma: float, fold: Fold, machines: list[Machine]) -> Array:
        """The machines are scored as the outputs of one expansion."""
        kernel, X, rows = replace(self.kernel, gamma=gamma), fold.plan.X, fold.plan.dataset.rows
        members = np.concatenate([machine.members for machine in machines])
        used = np.bincount(members, minlength=rows.size) > 0
        values = np.concatenate([machine.coefficients for machine in machines])
        starts = np.cumsum([0, *(machine.members.size for machine in machines)])
        weights = scipy.sparse.csc_array((values, (np.cumsum(used) - 1)[members], starts), (used.sum(), len(machines)))
        support, intercepts = rows[used], np.array([machine.intercept for machine in machines])
        normals = stack_normals(machines, X) if kernel.name == "linear" else None
        vectors, columns = (None, support) if kernel.name == "precomputed" else (take(X, support), slice(None))
        expansion = make_expansion(kernel, vectors, columns, weights.tocsr(), intercepts, normals)
        return expansion.scores(take(X, fold.held_out), self.trainer.job, np.transpose).T

    def model(self, cell: Cell, fold: int, trial: Trial) -> Model:
        kernel = replace(self.kernel, gamma=cell.gamma)
        return assemble(self.folds[fold].plan, kernel, trial.machines, self.trainer.tolerance)

    def for_each(self, function: Callable[[list[Cell], int], None], units: list[tuple[list[Cell], int]]) -> None:
        self.trainer.map(lambda unit: function(*unit), units)


def _trial(machines: list[Machine]) -> Trial:
    is_imprecise = any(machine.stop is Stop.PRECISION for machine in machines)
    return Trial(sum(machine.seconds for machine in machines), is_imprecise, machines)
