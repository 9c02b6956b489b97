"""From a table to a matrix of features. What is learned about each column is kept as plain data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Self, get_args

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.model.checks import check_numbers, demand
from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require
from widemargin.storage.schema import Stored
from widemargin.tables.clipping import clip_bounds, clipped
from widemargin.tables.frames import TableLike, as_frame, spelling_keys, typed
from widemargin.tables.values import Kind

MICROSECONDS_A_DAY = 86_400e6
SCALES, IMPUTATIONS = ("standard", "minmax", "none"), ("median", "mean", "zero")


@dataclass(frozen=True)
class NumberColumn:
    """One feature: (value - centre) / spread, where an empty cell has the value `fill`. Dates are days since 1970."""

    name: str
    kind: Kind
    fill: float
    centre: float
    spread: float
    low: float = -math.inf  # Values are first clipped to these bounds, which are finite if training had wild values.
    high: float = math.inf

    @property
    def features(self) -> list[str]:
        return [self.name]

    def write(self, cells: pl.Series, out: Array) -> None:
        values = numbers_of(cells)
        filled = np.where(np.isnan(values), self.fill, values.clip(self.low, self.high))
        out[:, 0] = (filled - self.centre) / self.spread


@dataclass(frozen=True)
class CategoryColumn:
    """A feature of 0 or 1 for each category, where "" is the empty cell. Any other category has 0 in all of them."""

    name: str
    kind: Kind
    categories: list[str]
    exact: bool
    spellings: list[str]  # How training spelled those categories, for exports that cannot ignore letter case.

    @property
    def features(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories]

    def write(self, cells: pl.Series, out: Array) -> None:
        codes = np.arange(len(self.categories))
        places = category_keys(cells, self.exact).replace_strict(self.categories, codes.tolist(), default=-1)
        out[:] = places.to_numpy()[:, None] == codes


def numbers_of(cells: pl.Series) -> Array:
    """A typed column of numbers or dates as floats, with NaN for an empty cell."""
    return (cells if cells.dtype == pl.Float64 else cells.dt.epoch("us") / MICROSECONDS_A_DAY).to_numpy()


def category_keys(cells: pl.Series, exact: bool) -> pl.Series:
    return (cells.cast(pl.String) if exact else spelling_keys(cells)).fill_null("")


class TablePreprocessor(Stored, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Impute and scale numbers and dates, and one-hot encode categories, in a pandas or Polars frame.

    Columns are matched by name. Text that spells numbers or dates is read as such, unless its type is categorical.
    Every column that varies is used: it is `AutoSVM` that sets identifiers aside.

    Parameters
    ----------
    scale : {'standard', 'minmax', 'none'}, default='standard'
        To mean 0 and variance 1, to the range 0 to 1, or not at all. One-hot features are always 0 or 1.
        'standard' first clips wild values, such as a missing-value code of 99999, so that they flatten no column.
    impute : {'median', 'mean', 'zero'}, default='median'
        What stands for a missing number or date. A missing category is a category of its own.
    max_categories : int, default=100
        How many of a column's categories, the most frequent, get a feature. The others count as unseen.
    exact_text : bool, default=False
        Whether 'Yes' and 'yes', or '1' and '1.0', are different categories.

    Attributes
    ----------
    columns_ : list of NumberColumn and CategoryColumn
        The columns used, in the order of their features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
    n_features_in_ : int
    """

    columns_: list[NumberColumn | CategoryColumn]
    feature_names_in_: Array

    def __init__(
        self, scale: str = "standard", impute: str = "median", max_categories: int = 100, exact_text: bool = False
    ) -> None:
        self._keep(locals())

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Learn how to fill, scale or encode each column. `y` is there for pipelines."""
        frame, kinds = typed(as_frame(X), {})
        return self.fit_typed(frame, kinds, frame.columns)

    def fit_typed(self, frame: pl.DataFrame, kinds: Mapping[str, Kind], names: list[str]) -> Self:
        """Like `fit`, for a frame that is already typed. Features come from the columns in `kinds`, in that order.

        `names` lists all the columns that an array given to `transform` has.
        """
        for name, choices in (("scale", SCALES), ("impute", IMPUTATIONS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"The {name!r} parameter must be one of {choices}. Got {getattr(self, name)!r}.")
        if not isinstance(self.max_categories, Integral) or self.max_categories < 1:
            raise ValueError(f"The 'max_categories' parameter must be an int >= 1. Got {self.max_categories!r}.")
        learned = (
            (self._learn_categories if kind == "category" else self._learn_numbers)(frame[name], kind)
            for name, kind in kinds.items()
        )
        if not (columns := [column for column in learned if column]):
            raise ValueError(f"There is nothing to learn from: no column varies among the {frame.height} sample(s).")
        self.columns_ = columns
        self.feature_names_in_, self.n_features_in_ = np.array(names, object), len(names)
        return self

    def _learn_numbers(self, cells: pl.Series, kind: Kind) -> NumberColumn | None:
        values = numbers_of(cells)
        present = np.sort(values[~np.isnan(values)])
        if not present.size or (present[0] == present[-1] and present.size == values.size):
            return None
        low, high = clip_bounds(present) if self.scale == "standard" else (-math.inf, math.inf)
        if present[0] == present[-1]:  # In a column of ticks and blanks, a median would make every cell a tick.
            fill = float(present[0] == 0)
        elif self.impute == "median":
            fill = float(present[(present.size - 1) // 2] + present[present.size // 2]) / 2
        else:
            fill = float(clipped(present).mean()) if self.impute == "mean" else min(max(0.0, low), high)
        values = np.where(np.isnan(values), fill, values.clip(low, high))
        centre, spread = 0.0, 1.0
        if self.scale == "standard":
            centre, spread = values.mean(), values.std()
        elif self.scale == "minmax":
            centre, spread = values.min(), np.ptp(values)
        if spread <= values.size * np.finfo(float).eps * abs(centre):  # The values differ only by rounding.
            spread = 1.0
        return NumberColumn(cells.name, kind, fill, float(centre), float(spread), low, high)

    def _learn_categories(self, cells: pl.Series, kind: Kind) -> CategoryColumn | None:
        keys = category_keys(cells, self.exact_text)
        if len(counts := keys.alias("key").value_counts()) < 2:
            return None
        frequent = sorted(counts.sort("count", "key", descending=[True, False])["key"].head(self.max_categories))
        spellings = sorted(cells.filter(keys.is_in(frequent)).drop_nulls().unique())
        return CategoryColumn(cells.name, kind, frequent, bool(self.exact_text), spellings)

    def transform(self, X: TableLike) -> Array:
        """The features, as a float64 matrix. Columns that the model does not use may be absent."""
        check_is_fitted(self)
        frame, _ = typed(as_frame(X, self.feature_names_in_, self.kinds_), self.kinds_)
        ends = np.cumsum([len(column.features) for column in self.columns_])
        require(8 * frame.height * int(ends[-1]), f"A table of {frame.height:,} rows and {ends[-1]:,} features")
        matrix = np.empty((frame.height, ends[-1]))
        for column, out in zip(self.columns_, np.split(matrix, ends[:-1], axis=1), strict=True):
            column.write(frame[column.name], out)
        return matrix

    @property
    def kinds_(self) -> dict[str, Kind]:
        """The columns that `transform` needs, and how to read each."""
        return {column.name: column.kind for column in self.columns_}

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The name of each feature: its column's, followed for a category by = and the category."""
        return np.array([name for column in self.columns_ for name in column.features], object)

    def _check_loaded(self) -> None:
        demand({column.name for column in self.columns_} <= set(self.feature_names_in_), "columns")
        for column in self.columns_:
            texts = [column.name]
            if isinstance(column, CategoryColumn):
                texts += column.categories + column.spellings
                demand(len(set(column.categories)) == len(column.categories), "categories")
            else:
                check_numbers(np.array([column.fill - column.centre + column.spread], float), (1,), "scaling")
                demand(column.spread > 0 and float(column.low) <= float(column.high), "scaling")
            is_category = isinstance(column, CategoryColumn)
            demand(column.kind in get_args(Kind) and is_category == (column.kind == "category"), "kind")
            demand(all(type(text) is str for text in texts), "columns")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def table_steps(model: object) -> TablePreprocessor | None:
    """The preprocessor of a model that was fitted to a table."""
    steps = getattr(model, "preprocessor_", None)
    return steps if isinstance(steps, TablePreprocessor) else None
