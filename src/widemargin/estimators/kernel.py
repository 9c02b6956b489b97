"""What the kernel estimators share: their fit, and their fitted attributes."""

import math
from collections.abc import Callable
from typing import Self, cast

import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from widemargin.backends.dask.cluster import cluster_of
from widemargin.backends.placement import on_device, placed
from widemargin.estimators.base import Estimator, View, drawn_seed, read_only, restoring
from widemargin.estimators.diagnosis import explaining_precision, warn_of_faults
from widemargin.estimators.inputs import checked_rows, kernel_name, make_plan, settled_kernel, trainer_for
from widemargin.estimators.parameters import check_parameters
from widemargin.kernels.kernel import ON_HISTOGRAMS
from widemargin.kernels.packing import Matrix
from widemargin.model.kernel_model import KernelModel
from widemargin.runtime.job import Job, Stop
from widemargin.training.fit_kernel import fit_kernel_model
from widemargin.training.formulations import Formulation

KernelChoice = str | Callable[[Matrix, Matrix], Matrix]


class KernelMachine(Estimator):
    """A model whose scores are a weighted sum of kernel values, plus an intercept.

    Attributes
    ----------
    support_ : ndarray of shape (n_vectors,)
        The rows of the training data that are support vectors.
    support_vectors_ : ndarray or sparse matrix of shape (n_vectors, n_features)
        Those rows; empty for a precomputed kernel.
    n_support_ : ndarray
        Their number in each class, or in all.
    dual_coef_ : ndarray or sparse matrix
        Their signed coefficients, in scikit-learn's layout.
    coef_ : ndarray or sparse matrix of shape (n_problems, n_features)
        The normal vectors; for the linear kernel only.
    gamma_ : float
        The value that `gamma` came to.
    kkt_violation_ : float
        The worst violation of the optimality conditions, in float64. At most `tol`, unless the fit warned.
    is_approximate_ : bool
        Whether it was trained on landmarks.
    fit_status_ : int
        0 if the fit converged, else 1.
    n_iter_ : int or ndarray of shape (n_problems,)
        Solver steps.
    """

    _model_type = KernelModel

    support_ = View("support", live=False)
    support_vectors_ = View("vectors", live=False)
    n_support_ = View("support_counts", live=False)
    dual_coef_ = View("coefficients", live=False)
    gamma_ = View("kernel.gamma")
    kkt_violation_ = View("certificate.violation")
    is_approximate_ = View("is_approximate")

    def formulation(self) -> Formulation:
        """The optimisation problem that the parameters describe."""
        raise NotImplementedError

    def fitted(self) -> KernelModel:
        return cast(KernelModel, super().fitted())

    def fit(self, X: Matrix, y: ArrayLike | None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and certify it in float64. If this fails or is interrupted, the last fit stands.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            For a precomputed kernel, the square kernel matrix. A Dask array stays on its cluster's workers.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row, and 0 as its deletion.
        """
        check_parameters(self)
        landmarks = getattr(self, "n_components", None)
        if landmarks is not None and (self.kernel == "linear" or math.inf == self.C):
            raise ValueError(
                "n_components needs a finite C, and a kernel other than the "
                "linear one, for which LinearSVC and LinearSVR are exact and faster."
            )
        job = Job(self.n_jobs, self.cache_size, self.max_time, bool(self.verbose))
        with restoring(self), job, cluster_of(X):
            plan = make_plan(self, placed(X, kernel_name(self), job), y, sample_weight)
            kernel, probability = settled_kernel(self, plan.X, plan.dataset), bool(getattr(self, "probability", False))
            with explaining_precision(self, plan.X):
                self.fitted_model_ = fit_kernel_model(
                    plan,
                    kernel,
                    self.formulation(),
                    trainer_for(self, kernel, plan, job),
                    probability=probability,
                    landmarks=landmarks,
                    seed=drawn_seed(self) if probability or landmarks else None,
                    start=self.fitted() if self.warm_start and self.__sklearn_is_fitted__() else None,
                )
            warn_of_faults(self, plan.X, plan.targets, plan.weights, job)
        return self

    def _inputs(self, X: Matrix) -> tuple[KernelModel, Matrix, Job]:
        model = self.fitted()
        X = checked_rows(self, X, model.kernel.name, reset=False)
        if scipy.sparse.issparse(X) and model.kernel.is_formula and not model.is_sparse:
            raise ValueError(f"cannot use sparse input in {type(self).__name__!r} trained on dense data")
        return on_device(model, self.device), X, Job(self.n_jobs, self.cache_size)

    @property
    def coef_(self) -> Matrix:
        if (normals := self.fitted().normals) is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        return read_only(normals)

    @property
    def fit_status_(self) -> int:
        return int(self.stop_reason_ != Stop.CONVERGED)

    @property
    def shape_fit_(self) -> tuple[int, ...]:
        model = self.fitted()
        return (model.rows, model.features) if model.features else (model.rows,)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        tags.input_tags.positive_only = self.kernel in ON_HISTOGRAMS
        return tags
