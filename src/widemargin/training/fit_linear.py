"""From data and parameters to a fitted linear model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from widemargin.kernels.layout import Layout
from widemargin.kernels.packing import Matrix
from widemargin.linear.certificate import LinearFit
from widemargin.linear.crammer_singer import CrammerSinger
from widemargin.linear.design import Design, without_empty_columns
from widemargin.linear.losses import Loss, MarginLoss, regression_loss
from widemargin.linear.penalty import Penalty
from widemargin.model.base import Certificate
from widemargin.model.decision import Decision
from widemargin.model.linear_model import LinearModel
from widemargin.model.multiclass import NEVER
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job, Stop
from widemargin.runtime.memory import require
from widemargin.runtime.robust import tamed
from widemargin.training.dataset import row_keys
from widemargin.training.linear_models import LinearTrainer
from widemargin.training.sigmoids import HeldOut, calibrated


@dataclass(frozen=True)
class LinearSettings:
    """The choices that linear classifiers and regressors share."""

    C: float
    is_squared: bool
    is_l1: bool
    fit_intercept: bool
    intercept_scaling: float | None
    tolerance: float
    most_steps: float
    by_rows: bool | None
    seed: int | None
    start: LinearModel | None

    @property
    def intercept_is_free(self) -> bool:
        return self.fit_intercept and self.intercept_scaling is None


def fit_linear_regressor(
    X: Matrix, targets: Array, weights: Array, epsilon: float, settings: LinearSettings, job: Job
) -> LinearModel:
    costs = settings.C * weights
    loss, offset = regression_loss(targets, costs, epsilon, settings.is_squared, settings.intercept_is_free)
    trainer, used = _trainer(X, 1, settings, job)
    fits = trainer.train([loss], _starts(settings.start, used, trainer.design, [loss], offset))
    normals, intercepts = _hyperplanes(fits, trainer.design)
    return _model(normals, used, intercepts + offset, fits, settings)


def fit_linear_classifier(
    X: Matrix,
    labels: Array,
    weights: Array,
    decision: Decision,
    settings: LinearSettings,
    job: Job,
    *,
    jointly: bool,
    probability: bool,
) -> LinearModel:
    """Train each class against the rest, or all of them jointly, as Crammer and Singer do."""
    costs, trained = settings.C * weights * decision.class_weights[labels], decision.trained
    trainer, used = _trainer(X, int(decision.present.sum() if jointly else trained.sum()), settings, job)
    signs = np.where(labels == decision.scheme.sides[0][trained, None], 1.0, -1.0)
    losses: list[Loss]
    if jointly:
        ranks = np.maximum(0, np.cumsum(decision.present) - 1)
        losses = [CrammerSinger(ranks[labels], costs, int(decision.present.sum()))]
    else:
        losses = [MarginLoss(targets, costs, has_kink=not settings.is_squared) for targets in signs]
    fits = trainer.train(losses, _starts(settings.start, used, trainer.design, losses, 0.0))
    w, b = _hyperplanes(fits, trainer.design)
    if jointly:  # Only the differences between the classes' scores matter.
        w, b = (np.diff(w, axis=0), np.diff(b)) if trained.size == 1 else (w, b - b.mean())
    normals, intercepts = np.zeros((trained.size, w.shape[1])), np.full(trained.size, NEVER)
    normals[trained], intercepts[trained] = w, b
    if probability:
        keys, parts = row_keys(X, np.zeros(labels.size)), zip(losses, fits, np.split(signs, len(fits)), strict=True)
        scores = np.vstack([trainer.held_out(*part, settings.seed, keys) for part in parts])
        weights = tamed(weights) * (costs > 0)
        decision = calibrated(decision, [HeldOut(*rows, weights) for rows in zip(scores, signs, strict=True)])
    return replace(_model(normals, used, intercepts, fits, settings), decision=decision)


def _trainer(X: Matrix, outputs: int, settings: LinearSettings, job: Job) -> tuple[LinearTrainer, Array]:
    """The trainer, and a mask of the columns of X that it works on."""
    require(outputs * (64 * X.shape[0] + 24 * X.shape[1]), f"Training {outputs:,} outputs on this matrix")
    X, used = without_empty_columns(X)
    centre = settings.intercept_is_free and not scipy.sparse.issparse(X)
    shift = Layout.choose(X, np.arange(X.shape[0]), centre=True).shift if centre else None
    design = Design(X, job.workers, shift, groups=int(settings.fit_intercept))
    factors = np.ones(design.width)
    factors[design.features :] = 1 / (settings.intercept_scaling or math.inf) ** (1 if settings.is_l1 else 2)
    limits = (settings.tolerance, settings.most_steps, settings.by_rows, settings.seed or 0)
    return LinearTrainer(design, Penalty(factors, settings.is_l1), job, *limits), used


def _starts(
    last: LinearModel | None, used: Array, design: Design, losses: Sequence[Loss], offset: float
) -> list[Array | None]:
    if last is None or last.normals.shape != (sum(loss.outputs for loss in losses), used.size):
        return [None] * len(losses)
    w = (last.normals.toarray() if scipy.sparse.issparse(last.normals) else last.normals)[:, used]
    solution = np.column_stack([w, last.intercepts + w @ design.shift - offset])
    return list(np.split(solution[:, : design.width], len(losses)))


def _hyperplanes(fits: Sequence[LinearFit], design: Design) -> tuple[Array, Array]:
    """Each output's w, and its intercept about the caller's origin."""
    solution = np.vstack([fit.w for fit in fits])
    w = np.ascontiguousarray(solution[:, : design.features])
    return w, solution[:, design.features :].sum(axis=1) - w @ design.shift


def _model(
    w: Array, used: Array, intercepts: Array, fits: Sequence[LinearFit], settings: LinearSettings
) -> LinearModel:
    stop = next((fit.stop for fit in fits if fit.stop is not Stop.CONVERGED), Stop.CONVERGED)
    gap, objective = sum(fit.gap for fit in fits), sum(fit.objective for fit in fits)
    steps = np.array([fit.steps for fit in fits])
    with np.errstate(divide="ignore"):
        margins = 1 / np.linalg.norm(w, axis=1)
    normals = np.zeros((len(w), used.size), order="F")  # In this order, a product with sparse rows does not copy w.
    normals.T[used] = w.T
    return LinearModel(
        features=used.size,
        normals=normals,
        intercepts=intercepts,
        margins=margins,
        support_counts=np.array([np.count_nonzero(np.any([fit.duals.any(axis=0) for fit in fits], axis=0))]),
        certificate=Certificate(stop.value, steps, math.sqrt(settings.tolerance), gap, objective=objective),
    )
