"""What `AutoSVM.fit` is given, checked and sorted into features and a target."""

import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse
from sklearn.utils.validation import check_array, column_or_1d

from widemargin.estimators.validation import canonical, check_targets
from widemargin.runtime.compiler import Array
from widemargin.tables import TaskName
from widemargin.tables.frames import as_frame, as_series, match_name, typed
from widemargin.tables.roles import identifiers, target_task
from widemargin.tables.targets import unified


class Examples(NamedTuple):
    X: Any  # a typed frame without the columns set aside, or a CSR matrix
    y: Array  # as the estimator takes it; zeros for novelty detection
    task: TaskName
    classes: Array | None  # as the caller gave them, in the order of y's values
    target_name: str | None
    names: list[str] | None  # of all the feature columns given
    width: int
    set_aside: dict[str, str]


def gather_examples(
    X: Any,
    y: Any,
    task: TaskName | None,
    drop: Collection[str],
    keep: Collection[str],
    categorical: Collection[str],
    exact_text: bool,
) -> Examples:
    names, set_aside = None, {}
    if scipy.sparse.issparse(X):
        if len(drop) or len(keep) or len(categorical):
            raise ValueError("drop, keep and categorical name the columns of a table, and a sparse matrix has none.")
        X = canonical(scipy.sparse.csr_matrix(check_array(X, "csr", dtype=np.float64, input_name="X")))
    else:
        X = as_frame(X)
        if isinstance(y, str):
            y = X[match_name(y, X.columns)]
            X = X.drop(y.name)
        names = X.columns
        drop, keep, categorical = (_matched(chosen, names) for chosen in (drop, keep, categorical))
        X, _ = typed(X.drop(drop), dict.fromkeys(categorical, "category"))
        set_aside = identifiers(X, [*keep, *categorical])
        X, set_aside = X.drop(set_aside), set_aside | dict.fromkeys(drop, "dropped on request")
        # Calibration draws its folds from the rows' contents, which should not follow the order of the columns.
        X = X[:, sorted(X.columns, key=str.casefold)]
        if not X.width:
            raise ValueError(f"No column is left to learn from. Set aside: {set_aside}.")
    target_name, classes = getattr(y, "name", None), None
    if task == "novelty":
        y = np.zeros(X.shape[0])
    else:
        X, y, task = _with_targets(X, y, task, exact_text)
    if task == "classification":
        classes, codes = np.unique(y, return_inverse=True)
        if y.dtype.kind == "f" and (classes != np.rint(classes)).any():  # the estimators would take it for a quantity
            y = codes
    width = X.shape[1] if names is None else len(names)
    return Examples(X, y, task, classes, str(target_name) if target_name else None, names, width, set_aside)


def _matched(chosen: Collection[str], names: list[str]) -> list[str]:
    return [match_name(str(name), names) for name in ([chosen] if isinstance(chosen, str) else chosen)]


def _with_targets(X: Any, y: Any, task: TaskName | None, exact_text: bool) -> tuple[Any, Array, TaskName]:
    if y is None:
        raise ValueError("AutoSVM requires y to be passed, but the target y is None. Or choose model='one-class'.")
    categorical = str(getattr(y, "dtype", "")).lower().startswith(("categor", "enum"))
    if str(getattr(y, "dtype", "")) == "category":
        y = y.astype(object)  # keeps integer labels as integers
    target = as_series(y if hasattr(y, "name") and len(y.shape) == 1 else column_or_1d(y, warn=True))
    if target.dtype.is_temporal():
        raise ValueError("The target holds dates or times; turn them into numbers or labels first.")
    check_targets(np.empty(len(target), bool), X.shape[0])
    task = task or ("classification" if categorical else target_task(target))
    if task == "regression":
        target = typed(target.to_frame("y"), {"y": "number"})[0].to_series()
    elif target.dtype.is_float():
        target = target.fill_nan(None)
    elif not exact_text and target.dtype == pl.String:
        target = unified(target)
    if missing := target.null_count():
        warnings.warn(f"Left out {missing:,} of {len(target):,} rows, which have no target.", stacklevel=4)
        X = X[target.is_not_null().arg_true().to_numpy()]
    return X, target.drop_nulls().to_numpy(), task
