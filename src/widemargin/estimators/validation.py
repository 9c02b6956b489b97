"""Checks on the data, with errors that name the place. The caller's arrays are never changed."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from widemargin.kernels.packing import Matrix
from widemargin.kernels.sparse import canonical
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import ONE_CLASS_LEFT, OneClassLeftError
from widemargin.runtime.memory import require

FLOATS = (np.float64, np.float32)
BYTES_PER_FEATURE = 64  # the shift, the slots of each thread, and w


def checked_matrix(estimator: BaseEstimator, X: Matrix, reset: bool) -> Matrix:
    """X as a C-ordered float array or canonical CSR, with the feature count and names set (`reset`) or checked."""
    given = X
    is_ready = type(X) is np.ndarray and X.ndim == 2 and X.flags.c_contiguous
    if scipy.sparse.issparse(X) and X.ndim == 2:
        require(BYTES_PER_FEATURE * X.shape[1], f"A matrix with {X.shape[1]:,} columns")
        X, is_ready = canonical(X), True
    if not (is_ready and X.dtype in FLOATS and all(X.shape)):  # scikit-learn's checks take longer than a small job.
        if not reset and hasattr(X, "columns") and hasattr(estimator, "feature_names_in_"):
            validate_data(estimator, X, reset=False, skip_check_array=True)  # a wrong name explains more than its NaN
        X = check_array(X, "csr", dtype=FLOATS, order="C", ensure_all_finite=False, estimator=estimator, input_name="X")
    values = X.data if scipy.sparse.issparse(X) else X.reshape(-1)
    if not _all_finite(values):
        at = int(np.argmin(np.isfinite(values)))
        place = _place(getattr(given, "columns", None), X, at)
        raise ValueError(f"Input X contains {_name(values[at])} at {place}. Impute or drop it.")
    named = hasattr(given, "columns") or hasattr(estimator, "feature_names_in_")
    if named or not (reset or X.shape[1] == getattr(estimator, "n_features_in_", None)):
        validate_data(estimator, given, reset=reset, skip_check_array=True)
    elif reset:
        estimator.n_features_in_ = X.shape[1]
    return X


def _all_finite(values: Array) -> bool:
    return all(np.isfinite(values[first : first + 2**18]).all() for first in range(0, values.size, 2**18))


def _name(value: float) -> str:
    return "NaN" if np.isnan(value) else "infinity"


def _place(names: Sequence[object] | None, X: Matrix, at: int) -> str:
    if scipy.sparse.issparse(X):
        row, column = int(np.searchsorted(X.indptr, at, side="right")) - 1, X.indices[at]
    else:
        row, column = divmod(at, X.shape[1])
    return f"row {row}, column {column}" + ("" if names is None else f" ({names[column]!r})")


def check_not_negative(estimator: BaseEstimator, X: Matrix, kernel: str) -> None:
    values = X.data if scipy.sparse.issparse(X) else X.reshape(-1)
    if values.size and values.min() < 0:
        place = _place(getattr(estimator, "feature_names_in_", None), X, int(np.argmax(values < 0)))
        raise ValueError(
            f"Negative values in data, at {place}: the {kernel} kernel needs features that are not negative."
        )


def check_targets(y: Array, count: int) -> None:
    if len(y) != count:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: [{count}, {len(y)}]")
    if y.dtype.kind == "f" and not (finite := np.isfinite(y)).all():
        at = np.unravel_index(np.argmin(finite), y.shape)
        raise ValueError(f"Input y contains {_name(y[at])} at row {at[0]}.")


def checked_quantities(y: ArrayLike | None, count: int) -> Array:
    if y is None:
        raise ValueError("A regressor requires y to be passed, but the target y is None.")
    if type(y) is not np.ndarray or y.dtype != np.float64 or y.ndim != 1:
        y = check_array(y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name="y")
    check_targets(targets := np.asarray(y), count)
    return targets


def checked_weights(sample_weight: ArrayLike | None, count: int, labels: Array | None = None) -> Array:
    if sample_weight is None:
        return np.ones(count)
    if np.isscalar(sample_weight):
        sample_weight = np.full(count, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name="sample_weight"
    )
    if weights.shape != (count,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(count,)}!")
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    place = f" Row {bad[0]} has sample_weight {weights[bad[0]]:g}." if bad.size else ""
    if (weights <= 0).all():
        raise ValueError(f"Invalid input - all samples have zero or negative weights.{place}")
    if bad.size and labels is not None and not np.ptp(labels[~(weights <= 0)]):
        raise OneClassLeftError(ONE_CLASS_LEFT + place)
    if bad.size:
        raise ValueError(f"Weights must be finite and not negative.{place}".replace("nan", "NaN"))
    return np.asarray(weights)
