"""What all the kernel estimators share: the steps of a fit, the fitted attributes, and scoring."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widemargin.backends.dask.cluster import cluster_of
from widemargin.backends.placement import CheckedShards, device_expansion, make_trainer, placed
from widemargin.estimators.diagnosis import shortfall
from widemargin.estimators.parameters import check_parameters
from widemargin.estimators.soundness import check_machine
from widemargin.estimators.validation import check_not_negative, checked_matrix, checked_weights
from widemargin.kernels.kernel import ON_HISTOGRAMS, WITH_GAMMA, Kernel
from widemargin.kernels.supplied import WHOLE_UP_TO, length, take
from widemargin.model.expansion import Expansion, make_expansion
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import OVERFLOW
from widemargin.runtime.job import Job, Stop
from widemargin.runtime.memory import require
from widemargin.training.approximate import choose_landmarks, train_on_landmarks
from widemargin.training.calibration import Calibration
from widemargin.training.dataset import Dataset
from widemargin.training.formulations import Formulation, Task
from widemargin.training.machine import Machine, stack_normals
from widemargin.training.trainer import Earlier, Trainer

KernelChoice = str | Callable[[Any, Any], Any]

BYTES_PER_ROW = 400  # the solver's own arrays, for each target


def keep_parameters(estimator: Any, parameters: dict[str, Any]) -> None:
    """Store a constructor's `locals()`. scikit-learn wants each class to spell out its own signature."""
    vars(estimator).update({name: value for name, value in parameters.items() if name != "self"})


def drawn_seed(estimator: Any) -> int | None:
    state = getattr(estimator, "random_state", None)
    return None if state is None else int(check_random_state(state).randint(2**31))


@contextmanager
def restoring(estimator: Any) -> Iterator[None]:
    """If a fit fails or is interrupted, the last one stands."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


class KernelMachine(BaseEstimator):  # type: ignore[misc]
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
    intercept_ : ndarray of shape (n_problems,)
    coef_ : ndarray or sparse matrix of shape (n_problems, n_features)
        The normal vectors; for the linear kernel only.
    margin_ : ndarray of shape (n_problems,)
        1 / |w| in feature space. For a classifier, the distance from each boundary to its margins.
    gamma_ : float
        The value that `gamma` came to.
    kkt_violation_ : float
        The worst violation of the optimality conditions, in float64. At most `tol`, unless the fit warned.
    duality_gap_ : float
        The primal objective less the dual, summed over the problems: neither is farther from the optimum.
    stop_reason_ : {'converged', 'max_iter', 'max_time', 'precision'}
    is_approximate_ : bool
        Whether it was trained on landmarks.
    fit_status_ : int
        0 if the fit converged, else 1.
    n_iter_ : int or ndarray of shape (n_problems,)
        Solver steps.
    """

    _keep = keep_parameters
    device = "cpu"

    def _formulation(self) -> Formulation:
        raise NotImplementedError

    def _targets(self, y: Any, count: int) -> Array:
        """The checked targets, as numbers."""
        raise NotImplementedError

    def _tasks(self, dataset: Dataset, targets: Array) -> Sequence[Task | Machine]:
        """The problems to solve; or, for one that has no data, its constant answer."""
        members = np.arange(dataset.rows.size)
        columns = targets.reshape(len(targets), -1)[dataset.rows].T
        return [Task(members, dataset.rows, np.ascontiguousarray(column), dataset.weights) for column in columns]

    def _calibration(self) -> Calibration | None:
        return None

    def _strata(self, dataset: Dataset, targets: Array) -> Array:
        """Groups of members that must each have landmarks."""
        return np.zeros(dataset.rows.size, np.int64)

    def _arrange(self, rows: Array, problems: Array, targets: Array) -> tuple[Array, Array, int]:
        """The support in order, the row of `dual_coef_` for each coefficient, and how many rows it has."""
        support = np.unique(rows)
        self.n_support_ = np.array([support.size], np.int32)
        return support, problems, self.intercept_.size

    def _weights(self) -> Any:
        """`dual_coef_` as a CSR matrix of vectors by problems."""
        return scipy.sparse.csr_array(self.dual_coef_.T)

    def _describe(self, machines: list[Machine]) -> None:
        """Set the attributes that only some estimators have."""
        self.n_iter_: Any = max(machine.steps for machine in machines)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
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
        job = Job(self.n_jobs, self.cache_size, self.max_time, bool(self.verbose))
        with restoring(self), job, cluster_of(X):
            self._fit(placed(self, X, job), y, sample_weight, job)
        return self

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Array, Array, Dataset]:
        """Check the data, and settle the kernel on it."""
        X = self._checked(X, "callable" if callable(self.kernel) else self.kernel, reset=True)
        targets = self._targets(y, length(X))
        weights = checked_weights(sample_weight, length(X), targets if is_classifier(self) else None)
        require(BYTES_PER_ROW * targets.size, f"Training on {length(X):,} rows")
        readable = self.kernel != "precomputed" and not callable(self.kernel)
        content = X.identity if isinstance(X, CheckedShards) else X
        dataset = Dataset.of(content if readable else None, targets, weights)
        self._kernel = self._settled_kernel(X, dataset)
        return X, targets, weights, dataset

    def _trainer(self, X: Any, dataset: Dataset, job: Job) -> Trainer:
        return make_trainer(self, self._kernel, X, dataset.rows, self._formulation().centred, job)

    def _fit(self, X: Any, y: Any, sample_weight: Any, job: Job) -> None:
        earlier = self._earlier() if self.warm_start and self.__sklearn_is_fitted__() else None
        X, targets, _, dataset = self._prepare(X, y, sample_weight)
        planned, formulation, trainer = (
            self._tasks(dataset, targets),
            self._formulation(),
            self._trainer(X, dataset, job),
        )
        tasks = [task for task in planned if isinstance(task, Task)]
        start = earlier and earlier(dataset, planned)
        self.is_approximate_ = getattr(self, "n_components", None) is not None
        if self.is_approximate_:
            solved = iter(self._approximate(trainer, tasks, self._strata(dataset, targets), start))
        else:
            solved = iter(trainer.train(formulation, tasks, start, self._calibration()))
        machines = [next(solved) if isinstance(task, Task) else task for task in planned]
        self._adopt(X, targets, dataset, machines)
        if self._kernel.may_be_indefinite:
            trainer.warn_if_indefinite(dataset.rows[max((machine.members for machine in machines), key=len)])
        if self.fit_status_:
            reached = f"a {'relative gap' if self.is_approximate_ else 'KKT violation'} of {self.kkt_violation_:.3g}"
            warnings.warn(shortfall(self, X if self._kernel.is_formula else None, reached), ConvergenceWarning, 3)

    def _approximate(self, trainer: Trainer, tasks: list[Task], strata: Array, start: Earlier | None) -> list[Machine]:
        if self.kernel == "linear" or math.inf == self.C:
            raise ValueError(
                "n_components needs a finite C, and a kernel other than the "
                "linear one, for which LinearSVC and LinearSVR are exact and faster."
            )
        seed, calibrated = drawn_seed(self), getattr(self, "probability", False)
        landmarks = choose_landmarks(strata, self.n_components, seed)
        return train_on_landmarks(trainer, self._formulation(), tasks, landmarks, start, calibrated, seed)

    def _checked(self, X: Any, kernel: str, reset: bool) -> Any:
        if isinstance(X, CheckedShards):
            checked_matrix(self, X[np.arange(1)], reset)  # notes the number of features
            return X
        if kernel == "callable":  # the rows may be anything that the function understands
            if not scipy.sparse.issparse(X) and not _is_numeric_table(X):
                return X
        elif scipy.sparse.issparse(X) and kernel == "precomputed":
            raise TypeError("Sparse precomputed kernels are not supported.")
        X = checked_matrix(self, X, reset)
        if reset and kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        if kernel in ON_HISTOGRAMS:
            check_not_negative(self, X, kernel)
        return X

    def _settled_kernel(self, X: Any, dataset: Dataset) -> Kernel:
        if callable(self.kernel):
            return Kernel("callable", function=self.kernel)
        if self.kernel not in WITH_GAMMA:
            return Kernel(self.kernel)
        gamma = self.gamma
        if gamma == "auto":
            gamma = 1 / X.shape[1]
        elif gamma == "scale":
            if not (variance := dataset.variance(X.outline if isinstance(X, CheckedShards) else X)) < math.inf:
                raise ValueError(OVERFLOW)
            gamma = 1 / (X.shape[1] * variance) if variance > 1e-300 else 1.0
        coef0 = float(self.coef0) if self.kernel in ("poly", "sigmoid") else 0.0
        return Kernel(self.kernel, float(gamma), coef0, int(self.degree) if self.kernel == "poly" else 1)

    def _earlier(self) -> Callable[[Dataset, Sequence[Task | Machine]], Earlier | None]:
        """The last fit's coefficients, to be matched by content to the rows of the next."""
        weights, keys, bounds = self._weights().tocsc(), self._support_keys, self._bounds

        def matched(dataset: Dataset, planned: Sequence[Task | Machine]) -> Earlier | None:
            problems = [index for index, task in enumerate(planned) if isinstance(task, Task)]
            members = np.searchsorted(dataset.keys, keys).clip(max=dataset.keys.size - 1)
            found = dataset.keys[members] == keys

            def start(index: int, task: Task) -> tuple[Array, float] | None:
                entries = slice(*weights.indptr[problems[index] : problems[index] + 2])
                vectors = weights.indices[entries]
                sums = np.bincount(members[vectors], weights.data[entries] * found[vectors], dataset.keys.size)
                return (sums[task.members], float(bounds[problems[index]])) if sums.any() else None

            return start if len(planned) == bounds.size else None

        return matched

    def _adopt(self, X: Any, targets: Array, dataset: Dataset, machines: list[Machine]) -> None:
        """Set the fitted attributes."""
        self.intercept_ = np.array([machine.intercept for machine in machines])
        self.margin_ = np.array([machine.margin for machine in machines])
        self._bounds = np.array([machine.bound for machine in machines])
        members = np.concatenate([machine.members for machine in machines])
        problems = np.repeat(np.arange(len(machines)), [machine.members.size for machine in machines])
        coefficients = np.concatenate([machine.coefficients for machine in machines])
        factors = self.class_weight_[targets[dataset.rows[members]]] if is_classifier(self) else 1.0
        rows, owners, coefficients = dataset.share_among_copies(members, coefficients, self._bounds[problems] * factors)
        support, table_rows, height = self._arrange(rows, problems[owners], targets)
        require(8 * height * support.size, f"A model with {height:,} coefficients for each of {support.size:,} vectors")
        places = np.empty(length(X), np.int64)
        places[support] = np.arange(support.size)
        table, self._support_keys = np.zeros((height, support.size)), np.empty(support.size, np.uint64)
        table[table_rows, places[rows]], self._support_keys[places[rows]] = coefficients, dataset.keys[members[owners]]

        kernel = self._kernel
        self._sparse = scipy.sparse.issparse(X) and kernel.is_formula
        self.dual_coef_ = scipy.sparse.csr_matrix(table) if self._sparse else table
        self.support_ = support.astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if kernel.name == "precomputed" else take(X, support)
        if kernel.is_formula:
            self.support_vectors_ = self.support_vectors_.astype(np.float64, copy=False)
        self._all_rows = take(X, np.arange(length(X))) if kernel.function and length(X) <= WHOLE_UP_TO else None
        self._normals = stack_normals(machines, X) if kernel.name == "linear" else None
        self.shape_fit_ = X.shape if hasattr(X, "shape") else (length(X),)
        worst = max(machines, key=lambda machine: machine.violation)
        self.kkt_violation_, self.duality_gap_ = worst.violation, math.fsum(machine.gap for machine in machines)
        self.stop_reason_, self.fit_status_ = worst.stop.value, int(worst.stop is not Stop.CONVERGED)
        self._memo: dict[str, Expansion] = {}  # built on first use, and never saved
        self._describe(machines)

    def _check_state(self) -> None:
        """Raise if a loaded model's arrays do not fit together. Compiled code trusts their shapes."""
        check_machine(self)

    def _scorer(self, X: Any) -> tuple[Expansion, Any]:
        """The fitted model as something that scores rows, and the rows checked for it."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        X = self._checked(X, self._kernel.name, reset=False)
        if self._kernel.is_formula and not self._sparse and scipy.sparse.issparse(X):
            raise ValueError(f"cannot use sparse input in {type(self).__name__!r} trained on dense data")
        if self.device not in (memo := self.__dict__.setdefault("_memo", {})):
            memo[self.device] = self._new_expansion()
        return memo[self.device], X

    def _new_expansion(self) -> Expansion:
        whole = self._kernel.name == "precomputed" or self._all_rows is not None
        rows, columns = (self._all_rows, self.support_) if whole else (self.support_vectors_, slice(None))
        weights = self._weights()
        on_device = device_expansion(self._kernel, rows, weights, self.intercept_) if self.device == "cuda" else None
        return on_device or make_expansion(self._kernel, rows, columns, weights, self.intercept_, self._normals)

    def _scores(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """`finish` of the float64 scores, which come to it as (problems, rows)."""
        expansion, X = self._scorer(X)
        with Job(self.n_jobs, self.cache_size) as job:
            return expansion.scores(X, job, finish)

    def _labels(self, X: Any, decide: Callable[[Array], tuple[Array, Array]]) -> Array:
        expansion, X = self._scorer(X)
        with Job(self.n_jobs, self.cache_size) as job:
            return expansion.labels(X, job, decide)

    @property
    def coef_(self) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if self._normals is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        normals = self._normals.copy()
        (normals.data if self._sparse else normals).flags.writeable = False
        return normals

    @property
    def gamma_(self) -> float:
        return self._kernel.gamma

    def __sklearn_is_fitted__(self) -> bool:
        return "stop_reason_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        tags.input_tags.positive_only = self.kernel in ON_HISTOGRAMS
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_memo"}


def _is_numeric_table(X: Any) -> bool:
    if not isinstance(X, np.ndarray | list | tuple):
        return False
    try:
        array = np.asarray(X)
    except ValueError:  # ragged
        return False
    return array.ndim == 2 and array.dtype.kind == "f"
