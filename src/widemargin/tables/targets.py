"""A target as people type it: the spellings of its labels, and the rows where it is missing."""

import warnings

import numpy as np
import polars as pl

from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.storage.streams import refusal
from widemargin.tables.frames import spelling_keys
from widemargin.tables.values import tidied


def without_gaps(labels: pl.Series) -> pl.Series:
    """The labels as typed, but null where one is a spelling of a missing value."""
    return labels.set(tidied(labels, None).is_null(), None)


def labelled_rows(target: pl.Series, file: object = None) -> Array:
    """The rows that have a target. A warning counts the others, and names the file if there is one."""
    name = quoted(target.name) if target.name else "target"
    if (missing := target.null_count()) == len(target):
        raise refusal(str(file), f"column {name} is empty") if file else ValueError(f"No row has a {name}.")
    if missing:
        start = f"{file}: left" if file else "Left"
        warnings.warn(f"{start} out {missing:,} of {len(target):,} rows, which have no {name}", stacklevel=4)
    return target.is_not_null().arg_true().to_numpy()


def label_keys(labels: pl.Series) -> pl.Series:
    """Equal for two spellings of one label. A single letter keeps its case, since 'a' and 'A' are often two classes."""
    return labels.zip_with(labels.str.len_chars() == 1, spelling_keys(labels))


def unified(labels: pl.Series) -> pl.Series:
    """The labels, each in its most frequent spelling."""
    spellings = labels.alias("label").drop_nulls().value_counts().sort("count", "label", descending=[True, False])
    usual: dict[str, str] = {}
    changes = {}
    for label, key in zip(spellings["label"], label_keys(spellings["label"]), strict=True):
        if usual.setdefault(key, label) != label:
            changes[label] = usual[key]
    if changes:
        some = ", ".join(f"{quoted(old)} as {quoted(new)}" for old, new in list(changes.items())[:3])
        warnings.warn(f"labels spelled in several ways were joined: {some}", stacklevel=2)
    return labels.replace(changes)


def label_text(labels: Array) -> pl.Series:
    """Labels as they are printed. A whole number has no decimals."""
    distinct, places = np.unique(labels, return_inverse=True)
    names = [
        repr(label + 0.0).removesuffix(".0") if isinstance(label, float) else str(label) for label in distinct.tolist()
    ]
    return pl.Series(names, dtype=pl.String).gather(places)


def class_names(model: object) -> list[str]:
    """A model's labels as text. A novelty detector's are -1 for an outlier and 1 otherwise."""
    return label_text(getattr(model, "classes_", np.array([-1, 1]))).to_list()


def respelled(labels: pl.Series, classes: list[str]) -> pl.Series:
    """The labels, each in the spelling of the one class that it differs from only in case, spaces or number format."""

    def keys(names: list[str]) -> list[object]:
        text = spelling_keys(pl.Series(names, dtype=pl.String))
        numbers = text.str.replace(",", ".").cast(pl.Float64, strict=False).fill_nan(None)
        return [word if number is None else number for word, number in zip(text, numbers, strict=True)]

    owners: dict[object, list[str]] = {}
    for name, key in zip(classes, keys(classes), strict=True):
        owners.setdefault(key, []).append(name)
    others = sorted(set(labels.drop_nulls().unique()) - set(classes))
    matches = zip(others, (owners.get(key, []) for key in keys(others)), strict=True)
    return labels.replace({other: names[0] for other, names in matches if len(names) == 1})
