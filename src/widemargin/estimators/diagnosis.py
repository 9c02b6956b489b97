"""Telling the user when a fitted model is not what they hoped for, and why."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning

from widemargin.estimators.base import Estimator
from widemargin.estimators.inputs import kernel_name
from widemargin.kernels.packing import Matrix
from widemargin.kernels.supplied import take
from widemargin.model.kernel_model import KernelModel
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import DegenerateModelWarning, PrecisionError
from widemargin.runtime.job import Job, Stop
from widemargin.runtime.robust import majority_centre_and_spread

UNEVEN = 100  # a ratio of column scales that is worth naming
FLAT = 5e-3  # Scores that differ by less than this share of the margin, or of the targets' spread, count as constant.


@contextmanager
def explaining_precision(estimator: Estimator, X: Matrix) -> Iterator[None]:
    """Add the likely cause to the error for a problem that float64 cannot solve."""
    try:
        yield
    except PrecisionError as error:
        raise PrecisionError(f"{error} {_precision_cause(estimator, X)}") from None


def warn_of_faults(estimator: Estimator, X: Matrix, targets: Array, weights: Array, job: Job) -> None:
    """Warn if the fit stopped short, or if the optimum itself is of no use."""
    if estimator.stop_reason_ != Stop.CONVERGED:
        warnings.warn(_shortfall(estimator, X), ConvergenceWarning, stacklevel=3)
        return
    if is_classifier(estimator):
        fault = _constant_classifier(estimator, X, weights, job)
    elif is_regressor(estimator):
        fault = _constant_regressor(estimator, X, targets, weights, job)
    else:
        fault = _useless_region(estimator, weights)
    if fault:
        warnings.warn(fault, DegenerateModelWarning, stacklevel=3)


def _shortfall(estimator: Estimator, X: Matrix) -> str:
    model = estimator.fitted()
    if isinstance(model, KernelModel):
        measure = "relative gap" if model.is_approximate else "KKT violation"
        reached = f"a {measure} of {model.certificate.violation:.3g}"
    else:
        reached = f"a duality gap of {model.certificate.gap / model.certificate.objective:.3g} of the objective"
    reached = f"The model is the best found, with {reached} against tol={estimator.tol:g}."
    if estimator.stop_reason_ == Stop.PRECISION:
        return f"Float64 cannot reach the tolerance on this problem. {reached} {_precision_cause(estimator, X)}"
    limit = f"{estimator.stop_reason_}={getattr(estimator, estimator.stop_reason_)}"
    advice = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
    return f"Solver terminated early ({limit}).  {advice} {reached}"


def _precision_cause(estimator: Estimator, X: Matrix) -> str:
    general = "C times the kernel's values is too large for this tol: scale the features, lower C, or raise tol."
    if kernel_name(estimator) in ("precomputed", "callable") or not hasattr(X, "max"):
        return general
    high, low = X.max(axis=0), X.min(axis=0)
    if scipy.sparse.issparse(X):
        high, low = high.toarray().ravel(), low.toarray().ravel()
    scales = high.astype(float) - low
    if not (varied := np.flatnonzero(scales)).size:
        return general
    widest, narrowest = varied[np.argmax(scales[varied])], varied[np.argmin(scales[varied])]
    if scales[widest] < UNEVEN * scales[narrowest]:
        return f"{general} The features reach {max(high.max(), -low.min()):.3g}."
    names = getattr(estimator, "feature_names_in_", None)
    one, other = (int(column) if names is None else repr(names[column]) for column in (widest, narrowest))
    return (
        f"The feature scales differ widely: column {one} spans {scales[widest]:.3g}, and column {other} "
        f"spans {scales[narrowest]:.3g}. Scale the features, with StandardScaler for example."
    )


def _flat_scores(estimator: Estimator, X: Matrix, weights: Array, limits: Array, job: Job) -> tuple[Array, Array]:
    """Which problems have scores that differ by no more than their limits, and those scores on a sample of the rows."""
    model, flat, scores = estimator.fitted(), np.ones(limits.size, np.bool_), np.empty((limits.size, 0))
    if isinstance(model, KernelModel) and not model.is_approximate:
        # As |w|² = Σ β f(x) and Σ β = 0, scores cannot be flat if |w|² is large. So most fits need no sample.
        flat = model.margins**-2.0 <= limits * abs(model.coefficients).sum()
    for size in (32, 4096):
        if flat.all() if model.decision else flat.any():
            rows = np.flatnonzero(weights)
            scores = model.expansion.scores(take(X, rows[:: -(-rows.size // size)]), job, np.transpose).T
            flat &= np.ptp(scores, axis=1) <= limits
    return flat, scores


def _constant_classifier(estimator: Estimator, X: Matrix, weights: Array, job: Job) -> str | None:
    model = estimator.fitted()
    assert model.decision is not None
    flat, scores = _flat_scores(estimator, X, weights, np.full(model.intercepts.size, FLAT), job)
    if not flat.all() or np.ptp(labels := model.decision.labels(np.ascontiguousarray(scores))):
        return None
    return (
        f"The model is constant: w is nearly 0, and it predicts {model.decision.classes.tolist()[labels[0]]!r} for "
        "every row. Either C is too small for the kernel's values, or the classes overlap too much for this kernel. "
        "Scale the features, raise C, or try class_weight='balanced'."
    )


def _constant_regressor(estimator: Estimator, X: Matrix, targets: Array, weights: Array, job: Job) -> str | None:
    columns = targets.reshape(len(targets), -1).T
    spreads = np.array([majority_centre_and_spread(column, weights)[1] for column in columns])
    if not (flat := _flat_scores(estimator, X, weights, FLAT * spreads, job)[0]).any():
        return None
    extent, epsilon = np.ptp(columns[flat.argmax()][weights > 0]), getattr(estimator, "epsilon", 0)
    subject = "The model is constant" + (f" for target {flat.argmax()}" if len(columns) > 1 else "")
    if not extent:
        return f"{subject}: the targets are all equal." + " Every one is within epsilon of it." * bool(epsilon)
    if extent <= 2 * epsilon:
        return (
            f"{subject}: the targets span only {extent:.3g}, so every one is within epsilon={epsilon:g} of it. "
            "Lower epsilon, or scale the targets."
        )
    return (
        f"{subject}: beside targets with a spread of {spreads[flat.argmax()]:.3g}, either C={estimator.C:g} is too "
        "small, epsilon is too wide, or the features say nothing. Scale the targets and the features, or raise C."
    )


def _useless_region(estimator: Estimator, weights: Array) -> str | None:
    model = estimator.fitted()
    assert isinstance(model, KernelModel) and model.training_scores is not None
    # The objective is ½|w|². If that is within the duality gap of 0, or within its own rounding, w may be 0.
    coefficients = model.coefficients.toarray() if model.is_sparse else model.coefficients
    noise = 1e-13 * np.abs(coefficients * model.training_scores[model.support]).sum()
    if model.margins[0] ** -2.0 <= 2 * model.certificate.gap + noise:
        return (
            "The model is rounding noise: w is 0, because the rows surround the origin of the kernel's feature space. "
            "Use the RBF kernel, or do not centre the features."
        )
    if (outside := model.outlier_share or 0) < estimator.nu / 2 and estimator.nu * np.count_nonzero(weights) >= 1:
        return (
            f"Only {outside:.1%} of the training rows are flagged as outliers, for nu={estimator.nu:g}: the other "
            "unusual rows lie exactly on the boundary. Rank the rows by training_scores_, or lower gamma."
        )
    return None
