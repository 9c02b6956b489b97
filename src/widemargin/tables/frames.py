"""A pandas or Polars frame, or an array, as a Polars frame of numbers, dates and categories."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse
from numpy.typing import ArrayLike

from widemargin.runtime.text import quoted
from widemargin.tables.values import Kind, convert, decimal_marks, tidied

TableLike = pl.DataFrame | pl.LazyFrame | ArrayLike  # A pandas frame counts as array-like.


def as_frame(X: TableLike, names: Iterable[str] | None = None, wanted: Iterable[str] | None = None) -> pl.DataFrame:
    """The `wanted` columns of X, or all. An array's columns are called `names`, or by default x0, x1, ..."""
    if scipy.sparse.issparse(X):
        raise TypeError("Sparse input is not a table: give it to SVC, SVCCV or another estimator directly.")
    if isinstance(X, pl.LazyFrame):
        X = X.collect()
    if hasattr(X, "columns"):
        own = [str(name) for name in X.columns]
    else:
        X = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
        if X.ndim != 2:
            raise ValueError(f"Expected a frame or a 2D array, got {X.ndim} dimensions. Reshape your data.")
        own = [f"x{position}" for position in range(X.shape[1])] if names is None else list(names)
        if len(own) != X.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but the model is expecting {len(own)} features as input.")
    positions = {name: position for position, name in enumerate(own)}
    if len(positions) < len(own):
        raise ValueError(f"Several columns are named {quoted(next(n for n in own if own.count(n) > 1))}.")
    chosen = {name: positions[match_name(name, positions)] for name in (own if wanted is None else wanted)}
    cells: Any = getattr(X, "iloc", X)
    return pl.DataFrame({name: as_series(cells[:, position]) for name, position in chosen.items()})


def match_name(name: str, names: Collection[str], shown: Collection[str] | None = None) -> str:
    """The name itself, or else the only one that differs from it just in letter case, spaces and underscores."""
    if name in names:
        return name
    if len(matches := [other for other in names if _loosely(other) == _loosely(name)]) != 1:
        names = list(shown or names)
        some = ", ".join(map(quoted, names[:20])) + ", ..." * (len(names) > 20)
        raise ValueError(f"no column is named {quoted(name)}; there are {some}")
    return matches[0]


@lru_cache(2**17)  # A wide table in another letter case compares every name with every other.
def _loosely(name: str) -> str:
    return "".join(name.replace("_", " ").casefold().split())


def as_series(column: Any) -> pl.Series:
    """A NumPy, pandas or Polars column as a Polars series. Polars' own conversion from pandas would need PyArrow."""
    if isinstance(column, pl.Series):
        return column
    if getattr(column.dtype, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufUmM":
        values = np.asarray(column)
        portable = {"f": "float64", "M": "datetime64[us]", "m": "timedelta64[us]"}.get(values.dtype.kind, values.dtype)
        return pl.Series(np.ascontiguousarray(values, portable), nan_to_null=True)
    if column.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    cells = column.to_numpy(object, na_value=None) if hasattr(column, "iloc") else column
    plain = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    series = pl.Series([None if isinstance(cell, float) and cell != cell else cell for cell in plain], strict=False)
    return series.cast(pl.String).cast(pl.Categorical) if column.dtype.name == "category" else series


def typed(frame: pl.DataFrame, kinds: Mapping[str, Kind]) -> tuple[pl.DataFrame, dict[str, Kind]]:
    """Make each column Float64, Datetime or Categorical, by its kind or else its values. Returns the kinds too."""
    pairs = {column.name: _typed(column, kinds.get(column.name)) for column in frame}
    return pl.DataFrame({name: pair[0] for name, pair in pairs.items()}), {n: pair[1] for n, pair in pairs.items()}


def _typed(column: pl.Series, kind: Kind | None) -> tuple[pl.Series, Kind]:
    dtype, refuse = column.dtype, partial(_refusal, column.name)
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        raise TypeError(f"Column {quoted(column.name)} holds {dtype.base_type()}, not numbers, dates or text.")
    if dtype in (pl.Duration, pl.Time):
        column = column.cast(pl.Duration("us")).to_physical() / 1e6
    if column.dtype.is_numeric() and kind in (None, "number"):
        column = column.cast(pl.Float64)
        if np.isfinite(numbers := column.to_numpy()).all():  # The usual case needs no slower Polars query.
            return column, "number"
        if (infinite := np.isinf(numbers)).any():
            raise refuse(int(infinite.argmax()), "infinity is not a finite number")
        return column.fill_nan(None), "number"
    if dtype in (pl.Date, pl.Datetime) and kind not in ("number", "category"):
        return column.dt.epoch("us").cast(pl.Datetime("us")), kind or "date"
    if kind is None and dtype in (pl.Categorical, pl.Enum, pl.Boolean):
        kind = "category"
    cells = tidied(column.cast(pl.String), kind)
    decimal = None if kind == "category" else max(decimal_marks(cells), default=None)
    values, kind = convert(cells, kind, decimal, None, refuse)
    return values.cast(pl.Categorical) if kind == "category" else values, kind


def _refusal(name: str, row: int, cause: str) -> Exception:
    return ValueError(f"Row {row}, column {quoted(name)}: {cause}.")


def spelling_keys(cells: pl.Series) -> pl.Series:
    """Text in which 'Yes', 'YES' and 'yes.' are the same, as are '+1', '1' and '1.0'."""
    text = cells.cast(pl.String).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    text = text.str.replace_all(r"\s+", " ").str.replace(r"(\p{L}{2})\.$", "$1")
    return text.str.replace(r"^(?:\+|(-))?(\d+)(?:[.,]0+)?$", "$1$2")
