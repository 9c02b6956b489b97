"""From a table to training examples: which columns are features, what the target is, and which rows have one.

Data from Python and data from a file both pass through `gather_examples`, once.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix, issparse
from sklearn.utils.validation import check_array, column_or_1d

from widemargin.estimators.validation import check_targets
from widemargin.kernels.sparse import canonical
from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.tables import TaskName
from widemargin.tables.frames import TableLike, as_frame, as_series, match_name, typed
from widemargin.tables.roles import identifiers, target_task
from widemargin.tables.targets import labelled_rows, unified
from widemargin.tables.values import Kind


@dataclass(frozen=True)
class Choices:
    """What the user states about the task and the columns. The values decide the rest."""

    task: TaskName | None = None
    drop: Collection[str] = ()
    keep: Collection[str] = ()  # Columns to use although they look like identifiers.
    kinds: Mapping[str, Kind] = field(default_factory=dict)  # These columns are kept too.
    exact_text: bool = False  # Whether each spelling of a label is a class of its own.


class Origin(NamedTuple):
    """The file that the examples came from, and what reading it showed."""

    name: str
    kinds: Mapping[str, Kind] = {}
    decimal: str | None = None
    first_index: int | None = None  # Only a LIBSVM file has one.


@dataclass(frozen=True)
class Examples:
    """The rows that have a target, with the columns that may be learned from."""

    X: pl.DataFrame | csr_matrix  # A frame has Float64, Datetime and Categorical columns.
    y: Array  # The target as the estimators take it, or zeros for novelty detection.
    task: TaskName
    classes: Array | None  # The labels as the caller gave them, in the order of y's values.
    target_name: str | None
    kinds: dict[str, Kind]  # How each column of a frame was read.
    set_aside: dict[str, str]  # The columns left out, each with the reason.
    names: list[str]  # The columns that an array has in prediction, which may include those set aside.
    named: bool  # Whether the caller gave those names, which are otherwise x0, x1, ...
    origin: Origin | None

    def take(self, rows: Array) -> Self:
        return replace(self, X=self.X[rows], y=self.y[rows])


def gather_examples(
    X: TableLike | Examples, y: ArrayLike | str | None, choices: Choices, origin: Origin | None = None
) -> Examples:
    """Sort a table or a sparse matrix into examples. `y` may name a column. Examples are returned as they are."""
    if isinstance(X, Examples):
        return X
    table: pl.DataFrame | csr_matrix
    if issparse(X):
        if len(choices.drop) or len(choices.keep) or choices.kinds:
            raise ValueError("drop, keep and categorical name the columns of a table, and a sparse matrix has none.")
        table = csr_matrix(check_array(canonical(X), "csr", dtype=float, ensure_all_finite="allow-nan", input_name="X"))
        names: list[str] = []
        kinds: dict[str, Kind] = {}
        set_aside: dict[str, str] = {}
    else:
        table = as_frame(X)
        if isinstance(y, str):
            y = table[name := match_name(y, table.columns)]
            table = table.drop(name)
        names = table.columns
        table, kinds, set_aside = _features(table, choices, origin.kinds if origin else {})
        if origin:  # A file's identifiers are not among the columns of an array.
            names = table.columns
    task, targets, classes = choices.task, np.zeros(table.shape[0]), None
    if task != "novelty":
        target, task = _target(y, table.shape[0], choices)
        if (rows := labelled_rows(target, origin and origin.name)).size < len(target):
            table = table[rows]
        targets = target.drop_nulls().to_numpy()
    if task == "classification":
        classes, codes = np.unique(targets, return_inverse=True)
        if targets.dtype.kind == "f" and (classes != np.rint(classes)).any():
            targets = codes  # The estimators would take fractions for a quantity.
    target_name = str(getattr(y, "name", None) or "") or None
    named = isinstance(X, pl.LazyFrame) or hasattr(X, "columns")
    return Examples(table, targets, task, classes, target_name, kinds, set_aside, names, named, origin)


def _features(
    frame: pl.DataFrame, choices: Choices, known: Mapping[str, Kind]
) -> tuple[pl.DataFrame, dict[str, Kind], dict[str, str]]:
    """The typed columns to learn from, their kinds, and the reason why each other column is set aside."""
    names = frame.columns
    drop, keep = ([match_name(name, names) for name in listed(chosen)] for chosen in (choices.drop, choices.keep))
    stated = {match_name(name, names): kind for name, kind in choices.kinds.items()}
    frame, kinds = typed(frame.drop(drop), stated | dict(known))
    set_aside = identifiers(frame, [*keep, *stated])
    frame = frame.drop(set_aside)
    set_aside |= dict.fromkeys(drop, "dropped on request")
    if not frame.width:
        reasons = "".join(f"; {quoted(name)} is {reason}" for name, reason in set_aside.items())
        raise ValueError(f"no column is left to learn from{reasons}")
    return frame, {name: kinds[name] for name in frame.columns}, set_aside


def listed(names: Collection[str]) -> list[str]:
    """Column names as a list of text. A single name may be given by itself."""
    return [names] if isinstance(names, str) else [str(name) for name in names]


def _target(y: ArrayLike | None, rows: int, choices: Choices) -> tuple[pl.Series, TaskName]:
    """The target, which is null where it is missing, and the task."""
    if y is None:
        raise ValueError("AutoSVM requires y to be passed, but the target y is None. Or choose model='one-class'.")
    dtype = str(getattr(y, "dtype", ""))
    if dtype == "category":  # As objects, pandas' integer labels stay integers.
        y = y.astype(object)  # type: ignore[union-attr]
    target = as_series(y if hasattr(y, "name") and np.ndim(y) == 1 else column_or_1d(y, warn=True))
    if target.dtype.is_temporal():
        raise ValueError("The target holds dates or times; turn them into numbers or labels first.")
    check_targets(np.empty(len(target), bool), rows)
    task = choices.task or ("classification" if dtype.lower().startswith(("categor", "enum")) else target_task(target))
    if task == "regression":
        target = typed(target.to_frame("y"), {"y": "number"})[0].to_series().alias(target.name)
    elif target.dtype.is_float():
        target = target.fill_nan(None)
    elif target.dtype == pl.String and not choices.exact_text:
        target = unified(target)
    return target, task
