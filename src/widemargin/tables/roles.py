"""What a table's columns are for: which only name the rows, and what kind of target one is."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from widemargin.runtime.compiler import Array
from widemargin.tables import TaskName
from widemargin.tables.values import likely_numbers

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(index|idx|key|row.?(names?|number|no)?|unnamed: \d+|column_1|#|)$)"
    r"|[a-z](Id|ID)$"
)
_FEWEST_TO_JUDGE = 20  # Among fewer rows, values may all be distinct by chance.
_MOST_INTEGER_CLASSES = 20


def identifiers(frame: pl.DataFrame, keep: Collection[str] = ()) -> dict[str, str]:
    """The columns of a typed frame that say nothing about new rows, each with the reason.

    In a file sorted by its target, a row number would give the answers away. Only the features are looked at.
    """
    reasons = {column.name: reason for column in frame if column.name not in keep and (reason := _reason(column))}
    if len(reasons) == frame.width:  # With no other column, 1, 2, 3, ... must be a measurement.
        return {name: reason for name, reason in reasons.items() if reason != "row numbers"}
    return reasons


def _reason(column: pl.Series) -> str | None:
    present = column.drop_nulls()
    count, distinct, named = len(present), present.n_unique(), bool(_IDENTIFIER.search(column.name))
    if count == 0:
        return "empty"
    if column.dtype == pl.Categorical:
        unique = distinct > 0.9 * count and (named or count >= _FEWEST_TO_JUDGE)
        return "an identifier or free text" if unique or (named and distinct > count / 2 >= 10) else None
    if column.dtype != pl.Float64 or not (present == present.round()).all():
        return None
    values = present.to_numpy()
    span = np.ptp(values) + 1
    # Measurements that fill half of their range would repeat. Years do not, but they are few and start far from 0.
    if distinct == count and span <= 2 * count:
        from_the_start = 0 <= values.min() <= 0.1 * span + 1 and count >= _FEWEST_TO_JUDGE
        if named or from_the_start or count >= 300:
            return "row numbers"
    return "an identifier" if named and column.name != "column_1" and distinct > count / 2 else None


def target_task(target: pl.Series) -> TaskName:
    """Whether a column of numbers or text holds classes or a quantity."""
    is_numeric = target.dtype.is_numeric()
    numbers = target.cast(pl.Float64).drop_nans() if is_numeric else likely_numbers(target.cast(pl.String))
    return "classification" if numbers is None or not numbers.count() else task_of(numbers.drop_nulls().to_numpy())


def task_of(numbers: Array) -> TaskName:
    """Whether a numeric target holds classes or a quantity."""
    values, counts = np.unique(numbers, return_counts=True)
    whole = bool((values == np.rint(values)).all())
    few = values.size <= (_MOST_INTEGER_CLASSES if whole else 5) and counts.mean() >= 2 + 3 * (values.size > 5)
    # Many classes are numbered without gaps and have similar sizes, whereas counts and ages thin out.
    numbered = whole and values[0] in (0, 1) and np.ptp(values) + 1 == values.size
    even = counts.min() >= max(10, counts.mean() / 2)
    return "classification" if values.size <= 2 or few or (numbered and even) else "regression"
