"""Class labels that people typed."""

import warnings

import numpy as np
import polars as pl

from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.tables.frames import spelling_keys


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
