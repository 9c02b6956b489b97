"""Treating a column's one or two wild values as missing in training.

Nothing can be learned from so few rows. Even clipped, they would lie far out with ordinary targets, and bend the model.
"""

import warnings
from dataclasses import replace

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix

from widemargin.runtime.text import quoted
from widemargin.tables.clipping import clip_bounds, sparse_bounds, sparse_clipped
from widemargin.tables.examples import Examples
from widemargin.tables.preprocessing import numbers_of

MOST_LONE = 2


def without_lone_values(examples: Examples) -> Examples:
    """The examples with those cells emptied, and a warning. Sparse rows have no empty cell, so they get the median."""
    X, found = _from_frame(examples.X) if isinstance(examples.X, pl.DataFrame) else _from_sparse(examples.X)
    if found:
        some = ", ".join(found[:5]) + ", ..." * (len(found) > 5)
        warnings.warn(f"Values far beyond all the others were treated as missing: {some}", stacklevel=3)
    return replace(examples, X=X)


def _from_frame(X: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    emptied, found = [], []
    for cells in X:
        if cells.dtype != pl.Categorical and cells.count():
            values = numbers_of(cells)
            low, high = clip_bounds(values[~np.isnan(values)])
            if 0 < (rows := np.flatnonzero((values < low) | (values > high))).size <= MOST_LONE:
                emptied.append(cells.clone().scatter(rows, None))
                found += [f"{value} in column {quoted(cells.name)}" for value in cells[rows]]
    return X.with_columns(emptied) if emptied else X, found


def _from_sparse(X: csr_matrix) -> tuple[csr_matrix, list[str]]:
    if (bounds := sparse_bounds(X)) is None:
        return X, []
    rows, features = (sparse_clipped(X, *bounds) != X).nonzero()
    if not (lone := np.bincount(features)[features] <= MOST_LONE).any():
        return X, []
    rows, features = rows[lone], features[lone]
    values = np.asarray(X[rows, features]).ravel()
    medians = bounds[:, features].mean(axis=0)  # The bounds are centred on them.
    X = X - csr_matrix((values, (rows, features)), X.shape) + csr_matrix((medians, (rows, features)), X.shape)
    return X, [f"{value} in data row {row + 1}" for value, row in zip(values, rows, strict=True)]
