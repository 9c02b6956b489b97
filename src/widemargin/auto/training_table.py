"""A table file, split into what to learn from and what to predict."""

import warnings
from collections.abc import Collection, Mapping
from typing import NamedTuple

import polars as pl

from widemargin.runtime.compiler import Array
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import quoted, refusal
from widemargin.tables import TaskName
from widemargin.tables.files import DETECT, TableOptions, read_table
from widemargin.tables.frames import match_name, typed
from widemargin.tables.roles import identifiers, target_task
from widemargin.tables.targets import unified
from widemargin.tables.values import Kind, tidied


class TrainingTable(NamedTuple):
    """The rows of a table that have a target."""

    features: pl.DataFrame  # Float64, Datetime and Categorical columns, ready for `TablePreprocessor`
    target: Array | None  # labels as typed, or floats; None for novelty detection
    task: TaskName
    target_name: str | None
    kinds: dict[str, Kind]  # how the features were read
    set_aside: dict[str, str]  # the columns left out, each with the reason
    decimal: str | None = None  # the decimal mark, where the file showed one


def read_training_table(
    path: StrPath,
    target: str | None,
    task: TaskName | None = None,
    kinds: Mapping[str, Kind] | None = None,
    *,
    drop: Collection[str] = (),
    keep: Collection[str] = (),
    exact_text: bool = False,
    options: TableOptions = DETECT,
) -> TrainingTable:
    """Read a table, decide the task, and set identifiers aside. Rows without a target are left out, with a warning.

    Parameters
    ----------
    path : str or path-like
    target : str or None
        The column to predict, or None for novelty detection.
    task : {"classification", "regression"}, optional
        By default, what the target's values suggest.
    kinds : mapping of str to Kind, optional
        How to read some of the columns. They are then never taken for identifiers.
    drop, keep : collection of str
        Columns to leave out, and columns to use although they look like identifiers.
    exact_text : bool
        Whether every spelling of a label, "NA" included, is a class of its own.
    options : TableOptions
    """
    kinds = dict(kinds or {})
    if clash := ({target, *drop} & {*kinds, *keep}) | ({target} & {*drop}):
        raise ValueError(f"column {quoted(str(clash.pop()))} cannot both be a feature and be dropped or predicted")
    as_text: dict[str, Kind] = dict.fromkeys([*drop, *([] if target is None else [target])], "label")
    frame, found, decimal = read_table(path, kinds | as_text, options=options)
    values = None
    if target is None:
        task = "novelty"
    else:
        column = frame[target] if exact_text else without_gaps(frame[target])
        task = task or target_task(column)
        if task == "regression":  # read again, so that the rest of the file settles the decimal mark
            again = read_table(path, found | {target: "number"}, options=options)
            column, decimal = again.frame[target], again.decimal
            frame = again.frame
        elif not exact_text:
            column = unified(column)
        frame, values = labelled(path, frame, column)
    features, _ = typed(frame.drop(as_text), found)
    try:
        kept = [*kinds, *(match_name(name, features.columns) for name in keep)]
    except ValueError as error:
        raise refusal(path, str(error)) from None
    set_aside = identifiers(features, kept)
    if len(set_aside) == features.width:
        raise refusal(
            path, "no column is left to learn from" + "".join(f"; {quoted(n)} is {r}" for n, r in set_aside.items())
        )
    features = features.drop(set_aside)
    set_aside |= dict.fromkeys(drop, "dropped on request")
    return TrainingTable(
        features, values, task, target, {name: found[name] for name in features.columns}, set_aside, decimal
    )


def without_gaps(labels: pl.Series) -> pl.Series:
    """Null for the spellings of a missing value, and the other labels as typed."""
    return labels.set(tidied(labels, None).is_null(), None)


def labelled(path: StrPath, frame: pl.DataFrame, target: pl.Series) -> tuple[pl.DataFrame, Array]:
    """The rows that have a target, and their targets."""
    if (missing := target.null_count()) == len(target):
        raise refusal(path, f"column {quoted(target.name)} is empty")
    if missing:
        warnings.warn(
            f"{path}: left out {missing:,} of {len(target):,} rows, which have no {quoted(target.name)}", stacklevel=2
        )
    return frame.filter(target.is_not_null()), target.drop_nulls().to_numpy()
