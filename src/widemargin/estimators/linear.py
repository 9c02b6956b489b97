"""Linear models, solved on w itself."""

from typing import Self, cast

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import column_or_1d

from widemargin.estimators.base import Estimator, Seed, View, drawn_seed, restoring
from widemargin.estimators.classifier import Classifier, ClassWeight
from widemargin.estimators.diagnosis import explaining_precision, warn_of_faults
from widemargin.estimators.inputs import checked_classes, most_steps
from widemargin.estimators.parameters import FLAG, NONE, PARAMETERS, POSITIVE, check_parameters, documented, one_of
from widemargin.estimators.validation import checked_matrix, checked_quantities, checked_weights
from widemargin.kernels.packing import Matrix
from widemargin.model.linear_model import LinearModel
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.training.fit_linear import LinearSettings, fit_linear_classifier, fit_linear_regressor

Trained = tuple[LinearModel, Array]  # the model, and the checked targets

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


class LinearMachine(Estimator):
    """A model whose scores are X w + b.

    Attributes
    ----------
    coef_ : ndarray of shape (n_problems, n_features), or (n_features,) for regression
    n_support_ : ndarray of shape (1,)
        The number of rows whose dual coefficient is not zero in some problem.
    objective_ : float
        The primal objective, summed over the problems. `duality_gap_` is at most `tol` times it, unless the fit warned.
    n_iter_ : int
        The most steps, or rounds of coordinate descent, that a problem took.
    """

    _model_type = LinearModel

    n_support_ = View("support_counts")
    objective_ = View("certificate.objective")

    def _train(self, X: Matrix, y: ArrayLike, weights: Array, settings: LinearSettings, job: Job) -> Trained:
        raise NotImplementedError

    def fitted(self) -> LinearModel:
        return cast(LinearModel, super().fitted())

    def fit(self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and certify it. If this fails or is interrupted, the last fit stands."""
        check_parameters(self)
        settings = LinearSettings(
            C=self.C,
            is_squared=self.loss.startswith("squared"),
            is_l1=getattr(self, "penalty", "l2") == "l1",
            fit_intercept=bool(self.fit_intercept),
            intercept_scaling=self.intercept_scaling,
            tolerance=self.tol,
            most_steps=most_steps(self),
            by_rows=None if self.dual == "auto" else self.dual,
            seed=drawn_seed(self),
            start=self.fitted() if self.warm_start and self.__sklearn_is_fitted__() else None,
        )
        with restoring(self), Job(self.n_jobs, None, self.max_time, bool(self.verbose)) as job:
            X = checked_matrix(self, X, reset=True)
            weights = checked_weights(sample_weight, X.shape[0])
            with explaining_precision(self, X):
                self.fitted_model_, targets = self._train(X, y, weights, settings, job)
            warn_of_faults(self, X, targets, weights, job)
        return self

    def _inputs(self, X: Matrix) -> tuple[LinearModel, Matrix, Job]:
        return self.fitted(), checked_matrix(self, X, reset=False), Job(self.n_jobs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@documented
class LinearSVC(Classifier, LinearMachine):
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
        class_weight: ClassWeight = None,
        probability: bool = False,
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    coef_ = View("normals")

    def _train(self, X: Matrix, y: ArrayLike, weights: Array, settings: LinearSettings, job: Job) -> Trained:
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
        labels, classes = checked_classes(self, y, weights.size)
        decision, options = classes.decision(labels, weights), {"jointly": joint, "probability": self.probability}
        return fit_linear_classifier(X, labels, weights, decision, settings, job, **options), labels

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which is smaller after an L1 penalty."""
        self.coef_ = scipy.sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        self.coef_ = self.coef_.toarray() if scipy.sparse.issparse(self.coef_) else self.coef_
        return self


@documented
class LinearSVR(RegressorMixin, LinearMachine):  # type: ignore[misc]
    """Linear support vector regression for many rows: a drop-in for `sklearn.svm.LinearSVR`."""

    _own_parameters = OWN_PARAMETERS | {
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
        random_state: Seed = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    _normals = View("normals")

    @property
    def coef_(self) -> Array:
        return np.asarray(self._normals[0])

    @coef_.setter
    def coef_(self, w: ArrayLike) -> None:
        self._normals = w

    def _train(self, X: Matrix, y: ArrayLike, weights: Array, settings: LinearSettings, job: Job) -> Trained:
        targets = column_or_1d(checked_quantities(y, weights.size), warn=True)
        return fit_linear_regressor(X, targets, weights, self.epsilon, settings, job), targets

    def predict(self, X: Matrix) -> Array:
        """X w + b."""
        return self._scores(X, lambda scores: scores[0])
