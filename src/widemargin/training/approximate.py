"""Training on landmarks: each task's kernel features stream into the linear solver."""

import math
from collections.abc import Sequence

import numpy as np

from widemargin.linear.landmarks import LandmarkDesign
from widemargin.linear.losses import MarginLoss, regression_loss
from widemargin.linear.penalty import Penalty
from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require
from widemargin.runtime.threads import serial_blas
from widemargin.training.formulations import Formulation, Task, Tube
from widemargin.training.linear_models import LinearTrainer
from widemargin.training.machine import Machine
from widemargin.training.trainer import Earlier, Trainer


def choose_landmarks(strata: Array, count: int, seed: int | None) -> Array:
    """A mask of the landmarks: at least one from each stratum, and more in proportion to its size.

    The members are already in the order of their hashes, so that order serves as a random one when there is no seed.
    """
    members = np.arange(strata.size) if seed is None else np.random.default_rng(seed).permutation(strata.size)
    members = members[np.argsort(strata[members], kind="stable")]
    sizes = np.bincount(strata)
    depth = (np.arange(strata.size) - np.repeat(np.cumsum(sizes) - sizes, sizes)) / np.repeat(sizes, sizes)
    is_landmark = np.zeros(strata.size, np.bool_)
    is_landmark[members[np.argsort(depth, kind="stable")[: max(count, np.count_nonzero(sizes))]]] = True
    return is_landmark


def train_on_landmarks(
    trainer: Trainer,
    formulation: Formulation,
    tasks: Sequence[Task],
    is_landmark: Array,
    earlier: Earlier | None,
    calibrated: bool,
    seed: int | None,
) -> list[Machine]:
    """Each task uses the landmarks among its own rows, so the model has the same layout as an exact one."""
    job = trainer.job
    job.expect(len(tasks))

    def solve(index: int) -> Machine:
        task = tasks[index]
        candidates = np.flatnonzero(is_landmark[task.members] & (task.weights > 0))
        require(48 * candidates.size**2, f"Training on {candidates.size:,} landmarks")
        design = LandmarkDesign(trainer.gram, task.rows, candidates, job)
        costs, offset = formulation.bound() * task.weights, 0.0
        if isinstance(formulation, Tube):
            loss, offset = regression_loss(task.targets, costs, formulation.epsilon)
        else:
            loss = MarginLoss(task.targets, costs)
        last = earlier and earlier(index, task)
        start = np.append(last[0][design.chosen] @ design.triangle, 0)[None] if last else None
        penalty = Penalty(np.append(np.ones(design.features), 0))
        linear = LinearTrainer(design, penalty, job, trainer.tolerance, trainer.most_steps)
        fit = linear.fit(loss, start)
        w = fit.w[0, :-1]
        coefficients = design.coefficients(w)
        return Machine(
            task.members[design.chosen[coefficients != 0]],
            coefficients[coefficients != 0],
            float(fit.w[0, -1]) + offset,
            bound=math.inf,
            margin=1 / math.sqrt(w @ w) if w.any() else math.inf,
            violation=fit.gap / (fit.objective or 1),
            gap=fit.gap,
            steps=fit.steps,
            stop=fit.stop,
            row_scores=linear.held_out(loss, fit, task.targets[None], seed)[0] if calibrated else None,
        )

    with serial_blas():
        return trainer.map(solve, range(len(tasks)), len(tasks) >= 2 * job.workers.count)
