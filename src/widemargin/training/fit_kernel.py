"""From a plan to a fitted kernel model: solve its problems, and lay the solutions out as one model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse

from widemargin.kernels.computed import DISTANCES
from widemargin.kernels.kernel import Kernel
from widemargin.kernels.supplied import WHOLE_UP_TO, length, take
from widemargin.model.base import Certificate
from widemargin.model.kernel_model import KernelModel
from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require
from widemargin.training.approximate import choose_landmarks, train_on_landmarks
from widemargin.training.calibration import Calibration
from widemargin.training.formulations import Fit, Formulation, Novelty, Task
from widemargin.training.machine import Machine, stack_normals
from widemargin.training.plan import Plan
from widemargin.training.sigmoids import HeldOut, calibrated
from widemargin.training.trainer import Earlier, Trainer


def fit_kernel_model(
    plan: Plan,
    kernel: Kernel,
    formulation: Formulation,
    trainer: Trainer,
    *,
    probability: bool = False,
    landmarks: int | None = None,
    seed: int | None = None,
    start: KernelModel | None = None,
) -> KernelModel:
    """Train exactly, or on so many landmarks. The seed draws those, and the folds that calibrate probabilities."""
    tasks, earlier, is_novelty = plan.tasks, _earlier(start, plan) if start else None, isinstance(formulation, Novelty)
    if landmarks is None:
        score_rows = Calibration(seed) if probability else _own_scores if is_novelty else None
        solved = iter(trainer.train(formulation, tasks, earlier, score_rows))
    else:
        strata = plan.targets[plan.dataset.rows] if plan.decision else np.zeros(plan.dataset.rows.size, np.int64)
        is_landmark = choose_landmarks(strata, landmarks, seed)
        solved = iter(train_on_landmarks(trainer, formulation, tasks, is_landmark, earlier, probability, seed))
    machines = [next(solved) if isinstance(problem, Task) else problem for problem in plan.problems]
    if kernel.may_be_indefinite:
        trainer.warn_if_indefinite(plan.dataset.rows[max((machine.members for machine in machines), key=len)])
    model = assemble(plan, kernel, machines, trainer.tolerance, landmarks is not None)
    return _with_training_scores(model, plan, machines[0], trainer) if is_novelty else model


def assemble(
    plan: Plan, kernel: Kernel, machines: Sequence[Machine], tolerance: float, is_approximate: bool = False
) -> KernelModel:
    """The model that has these solutions to the plan's problems. It is calibrated if they have held-out scores."""
    X, dataset, decision, count = plan.X, plan.dataset, plan.decision, length(plan.X)
    bounds = np.array([machine.bound for machine in machines])
    members = np.concatenate([machine.members for machine in machines])
    problems = np.repeat(np.arange(len(machines)), [machine.members.size for machine in machines])
    limits = bounds[problems] * (decision.class_weights[plan.targets[dataset.rows[members]]] if decision else 1.0)
    values = np.concatenate([machine.coefficients for machine in machines])
    rows, owners, values = dataset.share_among_copies(members, values, limits)

    support, table_rows, height = np.flatnonzero(np.bincount(rows)), problems[owners], len(machines)
    counts = np.array([support.size])
    if decision:
        support = support[np.argsort(plan.targets[support], kind="stable")]
        counts = np.bincount(plan.targets[support], minlength=decision.classes.size)
        table_rows = decision.scheme.table_rows(table_rows, plan.targets[rows])
        height = decision.classes.size - 1 if decision.scheme.paired else height
        weights = dataset.tame_weights
        held_out = [
            HeldOut(machine.row_scores, task.targets, weights[task.members] * (task.weights > 0))
            for machine, task in zip(machines, plan.problems, strict=True)
            if machine.row_scores is not None and isinstance(task, Task)
        ]
        decision = calibrated(decision, held_out) if held_out else decision
    require(8 * height * support.size, f"A model with {height:,} coefficients for each of {support.size:,} vectors")
    places, table, keys = np.empty(count, np.int64), np.zeros((height, support.size)), np.empty(support.size, np.uint64)
    places[support] = np.arange(support.size)
    table[table_rows, places[rows]], keys[places[rows]] = values, dataset.keys[members[owners]]

    vectors = np.empty((0, 0)) if kernel.name == "precomputed" else take(X, support)
    worst = max(machines, key=lambda machine: machine.violation)
    steps, gap = np.array([machine.steps for machine in machines]), math.fsum(machine.gap for machine in machines)
    return KernelModel(
        kernel=kernel,
        rows=count,
        features=int(X.shape[1]) if len(getattr(X, "shape", ())) == 2 else 0,
        support=support.astype(np.int32),
        support_counts=counts.astype(np.int32),
        vectors=vectors.astype(np.float64, copy=False) if kernel.is_formula else vectors,
        coefficients=scipy.sparse.csr_matrix(table) if scipy.sparse.issparse(X) and kernel.is_formula else table,
        intercepts=np.array([machine.intercept for machine in machines]),
        normals=stack_normals(machines, X) if kernel.name == "linear" else None,
        margins=np.array([machine.margin for machine in machines]),
        bounds=bounds,
        keys=keys,
        decision=decision,
        certificate=Certificate(worst.stop.value, steps, max(float(tolerance), worst.violation), gap, worst.violation),
        is_approximate=is_approximate,
        all_rows=take(X, np.arange(count)) if kernel.function and count <= WHOLE_UP_TO else None,
    )


def _earlier(model: KernelModel, plan: Plan) -> Earlier | None:
    """An earlier model's coefficients, matched by content to the rows of this plan."""
    if len(plan.problems) != model.bounds.size:
        return None
    weights, keys = model.weights.tocsc(), plan.dataset.keys
    problems = [index for index, problem in enumerate(plan.problems) if isinstance(problem, Task)]
    members = np.searchsorted(keys, model.keys).clip(max=keys.size - 1)
    found = keys[members] == model.keys

    def start(index: int, task: Task) -> tuple[Array, float] | None:
        entries = slice(*weights.indptr[problems[index] : problems[index] + 2])
        vectors = weights.indices[entries]
        sums = np.bincount(members[vectors], weights.data[entries] * found[vectors], keys.size)
        return (sums[task.members], float(model.bounds[problems[index]])) if sums.any() else None

    return start


def _own_scores(task: Task, fit: Fit) -> Array:
    """The training rows' scores, which the solver's gradient already holds."""
    return fit.solver.expansion() + fit.formulation.read(task, fit.solution.multipliers)[1]


def _with_training_scores(model: KernelModel, plan: Plan, machine: Machine, trainer: Trainer) -> KernelModel:
    """Add each row's score without its own term. The copies of a row share that term in proportion to their weights."""
    assert machine.row_scores is not None
    dataset, own = plan.dataset, np.zeros(plan.dataset.rows.size)
    diagonal = 1.0 if model.kernel.name in DISTANCES else trainer.gram.diagonal(dataset.rows[machine.members])
    own[machine.members] = machine.coefficients * diagonal
    members = np.repeat(np.arange(own.size), np.diff(dataset.starts))
    scores = np.empty(model.rows)
    scores[dataset.copies] = machine.row_scores[members] - (own / dataset.weights)[members] * dataset.copy_weights
    if (unweighted := np.flatnonzero(plan.weights == 0)).size:
        scores[unweighted] = model.expansion.scores(take(plan.X, unweighted), trainer.job, lambda found: found[0])
    outside = float(dataset.weights[machine.row_scores < 0].sum() / dataset.weights.sum())
    return replace(model, training_scores=scores, outlier_share=outside)
