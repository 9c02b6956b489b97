"""Linear models, solved on w itself."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, column_or_1d

from widemargin.estimators.base import drawn_seed, keep_parameters, restoring
from widemargin.estimators.diagnosis import shortfall
from widemargin.estimators.labels import class_weights, encode_labels
from widemargin.estimators.parameters import (
    FLAG,
    NONE,
    NOT_NEGATIVE,
    PARAMETERS,
    POSITIVE,
    check_parameters,
    documented,
    one_of,
)
from widemargin.estimators.scoring import ScoreClassifier
from widemargin.estimators.soundness import check_linear
from widemargin.estimators.validation import checked_matrix, checked_quantities, checked_weights
from widemargin.kernels.layout import Layout
from widemargin.linear.crammer_singer import CrammerSinger
from widemargin.linear.design import Design
from widemargin.linear.losses import Loss, MarginLoss, regression_loss
from widemargin.linear.newton import LinearFit
from widemargin.linear.penalty import Penalty
from widemargin.model.expansion import Decide, LinearExpansion
from widemargin.model.multiclass import MOST_CLASSES, NEVER, Scheme
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job, Stop
from widemargin.runtime.memory import require
from widemargin.training.calibration import fitted_sigmoid
from widemargin.training.dataset import row_keys
from widemargin.training.linear_models import LinearTrainer

OWN_PARAMETERS = {
    "C": (POSITIVE, "The price of the loss. A smaller C regularises more."),
    "tol": (POSITIVE, "The largest duality gap to accept, as a share of the objective."),
    "dual": (
        one_of("auto") | FLAG,
        "Whether to work on the rows (True) or the features. It changes the time, not the answer.",
    ),
    "random_state": (
        PARAMETERS["random_state"][0],
        "Draws the order of coordinate descent on wide sparse data, and the folds that calibrate. None fixes them.",
    ),
    "fit_intercept": (FLAG, "Whether the model has an intercept."),
    "intercept_scaling": (
        POSITIVE | NONE,
        "None leaves the intercept free. A number penalises it as the weight of a constant feature of that value, "
        "as LIBLINEAR does.",
    ),
}


class LinearMachine(BaseEstimator):  # type: ignore[misc]
    """A model whose scores are X w + b.

    Attributes
    ----------
    coef_ : ndarray of shape (n_problems, n_features), or (n_features,) for regression
    intercept_ : ndarray of shape (n_problems,)
    margin_ : ndarray of shape (n_problems,)
        1 / |w|.
    n_support_ : ndarray of shape (1,)
        The number of rows whose dual coefficient is not zero in some problem.
    objective_ : float
        The primal objective, summed over the problems.
    duality_gap_ : float
        The objective is at most this far above the optimum. At most `tol * objective_`, unless the fit warned.
    stop_reason_ : {'converged', 'max_iter', 'max_time', 'precision'}
    n_iter_ : int
        The most Newton steps that a problem took.
    """

    _keep = keep_parameters

    def _losses(self, y: Any, weights: Array) -> tuple[list[Loss], float]:
        """The problems, and what has been taken off the targets."""
        raise NotImplementedError

    def _publish(self, w: Array, intercepts: Array, fits: list[LinearFit], losses: list[Loss], trainer: Any) -> None:
        raise NotImplementedError

    def _last_solution(self) -> tuple[Array, Array]:
        coef = self.coef_.toarray() if scipy.sparse.issparse(self.coef_) else self.coef_
        return np.atleast_2d(coef), np.atleast_1d(self.intercept_)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and certify it. If this fails or is interrupted, the last fit stands."""
        check_parameters(self)
        with restoring(self), Job(self.n_jobs, None, self.max_time, bool(self.verbose)) as job:
            last = self._last_solution() if self.warm_start and self.__sklearn_is_fitted__() else None
            X = checked_matrix(self, X, reset=True)
            losses, offset = self._losses(y, checked_weights(sample_weight, X.shape[0]))
            outputs = sum(loss.outputs for loss in losses)
            require(outputs * (64 * X.shape[0] + 24 * X.shape[1]), f"Training {outputs:,} outputs on this matrix")
            trainer = self._trainer(X, job)
            fits = trainer.train(losses, self._starts(last, trainer.design, losses, offset))
            solution, design = np.vstack([fit.w for fit in fits]), trainer.design
            w = np.ascontiguousarray(solution[:, : design.features])
            intercepts = solution[:, design.features :].sum(axis=1) - w @ design.shift + offset
            self._publish(w, intercepts, fits, losses, trainer)
            self._describe(fits)
            if self.stop_reason_ != Stop.CONVERGED:
                reached = f"a duality gap of {self.duality_gap_ / self.objective_:.3g} of the objective"
                warnings.warn(shortfall(self, X, reached), ConvergenceWarning, stacklevel=2)
        return self

    @property
    def _intercept_is_free(self) -> bool:
        return bool(self.fit_intercept) and self.intercept_scaling is None

    def _trainer(self, X: Any, job: Job) -> LinearTrainer:
        centre = self._intercept_is_free and not scipy.sparse.issparse(X)
        shift = Layout.choose(X, np.arange(X.shape[0]), centre=True).shift if centre else None
        design = Design(X, job.workers, shift, groups=int(self.fit_intercept))
        is_l1, factors = getattr(self, "penalty", "l2") == "l1", np.ones(design.width)
        factors[design.features :] = 1 / (self.intercept_scaling or math.inf) ** (1 if is_l1 else 2)
        most_steps, by_rows = (
            math.inf if self.max_iter == -1 else self.max_iter,
            None if self.dual == "auto" else self.dual,
        )
        return LinearTrainer(design, Penalty(factors, is_l1), job, self.tol, most_steps, by_rows, drawn_seed(self) or 0)

    def _starts(self, last: Any, design: Design, losses: list[Loss], offset: float) -> list[Array | None]:
        if last is None or last[0].shape != (sum(loss.outputs for loss in losses), design.features):
            return [None] * len(losses)
        start = np.column_stack([last[0], last[1] + last[0] @ design.shift - offset])[:, : design.width]
        return list(np.split(start, len(losses)))

    def _describe(self, fits: list[LinearFit]) -> None:
        with np.errstate(divide="ignore"):
            self.margin_ = 1 / np.linalg.norm(self._last_solution()[0], axis=1)
        self.n_support_ = np.array([np.count_nonzero(np.any([fit.duals.any(axis=0) for fit in fits], axis=0))])
        self.objective_, self.duality_gap_ = sum(fit.objective for fit in fits), sum(fit.gap for fit in fits)
        self.n_iter_ = max(fit.steps for fit in fits)
        self.stop_reason_ = next((fit.stop for fit in fits if fit.stop is not Stop.CONVERGED), Stop.CONVERGED).value

    def _scores(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        normals = self.coef_ if self.coef_.ndim == 2 else self.coef_[None]
        expansion = LinearExpansion(normals.T, np.atleast_1d(self.intercept_))
        with Job(self.n_jobs) as job:
            return expansion.scores(checked_matrix(self, X, reset=False), job, finish)

    def _check_state(self) -> None:
        check_linear(self)

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@documented
class LinearSVC(ScoreClassifier, LinearMachine):
    """A linear support vector classifier for many rows: a drop-in for `sklearn.svm.LinearSVC`."""

    _own_parameters = OWN_PARAMETERS | {
        "penalty": (one_of("l2", "l1"), "'l1' sets some weights to zero, and needs the squared hinge."),
        "loss": (one_of("squared_hinge", "hinge"), "For one-vs-rest. Crammer and Singer's model has its own hinge."),
        "multi_class": (one_of("ovr", "crammer_singer"), "Each class against the rest, or all of them jointly."),
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _losses(self, y: Any, weights: Array) -> tuple[list[Loss], float]:
        joint = self.multi_class == "crammer_singer"
        rule = ""
        if self.penalty == "l1" and (joint or self.loss == "hinge" or self.dual is True):
            rule = "penalty='l1' needs the squared hinge, one-vs-rest and the primal"
        elif self.loss == "hinge" and self.dual is False and not joint:
            rule = "as in scikit-learn, the hinge needs dual='auto' or True"
        if rule:
            raise ValueError(
                f"Unsupported set of arguments: {rule}. "
                f"Parameters: penalty={self.penalty!r}, loss={self.loss!r}, dual={self.dual}, "
                f"multi_class={self.multi_class!r}"
            )
        self.classes_, labels = encode_labels(y, weights.size, MOST_CLASSES["ovr"])
        classes, totals = self.classes_.size, np.bincount(labels, weights, self.classes_.size)
        self.class_weight_ = class_weights(self.class_weight, self.classes_, totals)
        self._scheme, self._break_ties, self._present = Scheme(classes, "ovr"), True, totals * self.class_weight_ > 0
        costs, present = self.C * weights * self.class_weight_[labels], np.flatnonzero(self._present)
        if joint:
            ranks = np.maximum(0, np.cumsum(self._present) - 1)
            return [CrammerSinger(ranks[labels], costs, present.size)], 0.0
        signs = (np.where(labels == own, 1.0, -1.0) for own in ([1] if classes == 2 else present))
        return [MarginLoss(targets, costs, has_kink=self.loss == "hinge") for targets in signs], 0.0

    def _publish(self, w: Array, intercepts: Array, fits: list[LinearFit], losses: list[Loss], trainer: Any) -> None:
        problems = self._scheme.sides[0].size
        if losses[0].outputs > 1:  # only their differences matter
            intercepts = intercepts - intercepts.mean()
        if len(w) > problems:  # two classes, trained jointly
            w, intercepts = np.diff(w, axis=0), np.diff(intercepts)
        solved = self._present if problems > 1 else np.ones(1, np.bool_)
        self.coef_, self.intercept_ = np.zeros((problems, w.shape[1])), np.full(problems, NEVER)
        self.coef_[solved], self.intercept_[solved], self._sigmoids = w, intercepts, None
        self._tolerance = math.sqrt(self.tol)
        if self.probability:
            self._sigmoids, seed = np.tile([1.0, 0.0], (problems, 1)), drawn_seed(self)
            keys = row_keys(trainer.design.X, np.zeros(trainer.design.count))
            self._sigmoids[solved] = [
                fitted_sigmoid(scores, signs, loss.costs / self.C)
                for loss, fit in zip(losses, fits, strict=True)
                for scores, signs in zip(
                    trainer.held_out(loss, fit, _signs(loss, problems), seed, keys), _signs(loss, problems), strict=True
                )
            ]

    def _labels(self, X: Any, decide: Decide) -> Array:
        """The scores are float64, so there is no call to know how close the runner-up came."""
        return self._scores(X, lambda scores: scores.argmax(axis=0) if len(scores) > 1 else decide(scores)[0])

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which is smaller after an L1 penalty."""
        check_is_fitted(self)
        self.coef_ = scipy.sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        check_is_fitted(self)
        self.coef_ = self._last_solution()[0]
        return self


def _signs(loss: Loss, problems: int) -> Array:
    if loss.outputs == 1:
        return loss.targets[None]
    return np.where(loss.targets == np.arange(loss.outputs)[-problems:, None], 1.0, -1.0)


@documented
class LinearSVR(RegressorMixin, LinearMachine):  # type: ignore[misc]
    """Linear support vector regression for many rows: a drop-in for `sklearn.svm.LinearSVR`."""

    _own_parameters = OWN_PARAMETERS | {
        "epsilon": (NOT_NEGATIVE, "Half the width of the tube within which errors cost nothing."),
        "loss": (
            one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
            "The error beyond the tube, or its square.",
        ),
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _losses(self, y: Any, weights: Array) -> tuple[list[Loss], float]:
        targets = column_or_1d(checked_quantities(y, weights.size), warn=True)
        squared = self.loss == "squared_epsilon_insensitive"
        loss, offset = regression_loss(targets, self.C * weights, self.epsilon, squared, self._intercept_is_free)
        return [loss], offset

    def _publish(self, w: Array, intercepts: Array, fits: list[LinearFit], losses: list[Loss], trainer: Any) -> None:
        self.coef_, self.intercept_ = w[0], intercepts

    def predict(self, X: Any) -> Array:
        """X w + b."""
        return self._scores(X, lambda scores: scores[0])
