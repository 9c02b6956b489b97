"""From a table to a matrix. scikit-learn's transformers learn the figures, which are then kept as plain data."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require
from widemargin.tables.frames import as_frame, spelling_keys, typed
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

    @property
    def features(self) -> list[str]:
        return [self.name]

    def write(self, cells: pl.Series, out: Array) -> None:
        values = numbers_of(cells)
        out[:, 0] = (np.where(np.isnan(values), self.fill, values) - self.centre) / self.spread


@dataclass(frozen=True)
class CategoryColumn:
    """A feature of 0 or 1 for each category, where "" is the empty cell. Any other category has 0 in all of them."""

    name: str
    kind: Kind
    categories: list[str]
    exact: bool
    spellings: list[str]  # of those categories in training, for exports that cannot fold the case of text

    @property
    def features(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories]

    def write(self, cells: pl.Series, out: Array) -> None:
        places = category_keys(cells, self.exact).replace_strict(
            self.categories, range(len(self.categories)), default=-1
        )
        out[:] = places.to_numpy()[:, None] == np.arange(len(self.categories))


def numbers_of(cells: pl.Series) -> Array:
    """A typed column of numbers or dates as floats, with NaN for an empty cell."""
    return (cells if cells.dtype == pl.Float64 else cells.dt.epoch("us") / MICROSECONDS_A_DAY).to_numpy()


def category_keys(cells: pl.Series, exact: bool) -> pl.Series:
    return (cells.cast(pl.String) if exact else spelling_keys(cells)).fill_null("")


class TablePreprocessor(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Impute and scale numbers and dates, and one-hot encode categories, in a pandas or Polars frame.

    Columns are matched by name. Text that spells numbers or dates is read as such, unless its type is categorical.
    Every column that varies is used: it is `AutoSVM` that sets identifiers aside.

    Parameters
    ----------
    scale : {'standard', 'minmax', 'none'}, default='standard'
        To mean 0 and variance 1, to the range 0 to 1, or not at all. One-hot features are always 0 or 1.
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
        self.scale, self.impute, self.max_categories, self.exact_text = scale, impute, max_categories, exact_text

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's figures. `y` is there for pipelines."""
        for name, choices in (("scale", SCALES), ("impute", IMPUTATIONS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"The {name!r} parameter must be one of {choices}. Got {getattr(self, name)!r}.")
        if not isinstance(self.max_categories, Integral) or self.max_categories < 1:
            raise ValueError(f"The 'max_categories' parameter must be an int >= 1. Got {self.max_categories!r}.")
        frame, kinds = typed(as_frame(X), {})
        numeric = [cells for cells in frame if kinds[cells.name] != "category" and cells.n_unique() > 1]
        learned: dict[str, NumberColumn | CategoryColumn] = {
            cells.name: NumberColumn(cells.name, kinds[cells.name], *figures)
            for cells, figures in zip(numeric, self._figures(numeric), strict=True)
        }
        for cells in frame.select(pl.col(pl.Categorical)):
            keys = category_keys(cells, self.exact_text)
            if len(counts := keys.alias("key").value_counts()) > 1:
                frequent = sorted(
                    counts.sort("count", "key", descending=[True, False])["key"].head(self.max_categories)
                )
                spellings = sorted(cells.filter(keys.is_in(frequent)).drop_nulls().unique())
                learned[cells.name] = CategoryColumn(cells.name, "category", frequent, bool(self.exact_text), spellings)
        if not learned:
            raise ValueError(f"There is nothing to learn from: no column varies among the {frame.height} sample(s).")
        self.columns_ = [learned[name] for name in frame.columns if name in learned]
        self.feature_names_in_, self.n_features_in_ = np.array(frame.columns, object), frame.width
        return self

    def _figures(self, numeric: list[pl.Series]) -> list[list[float]]:
        """The fill, centre and spread of each column."""
        if not numeric:
            return []
        imputer = SimpleImputer(strategy="constant" if self.impute == "zero" else self.impute)
        raw = np.column_stack([numbers_of(cells) for cells in numeric])
        low, high = np.nanmin(raw, axis=0), np.nanmax(raw, axis=0)
        # In a column of ticks and blanks, the usual filling would make every cell a tick.
        fills = np.where(low == high, 1.0 * (low == 0), imputer.fit(raw).statistics_)
        values = np.where(np.isnan(raw), fills, raw)
        centres, spreads = np.zeros(len(numeric)), np.ones(len(numeric))
        if self.scale == "standard":
            centres, spreads = (scaler := StandardScaler().fit(values)).mean_, scaler.scale_
        elif self.scale == "minmax":
            centres, spreads = (scaler := MinMaxScaler().fit(values)).data_min_, 1 / scaler.scale_
        return list(np.column_stack([fills, centres, spreads]).tolist())

    def transform(self, X: Any) -> Array:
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

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The name of each feature: its column's, followed for a category by = and the category."""
        return np.array([name for column in self.columns_ for name in column.features], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def table_steps(model: object) -> TablePreprocessor | None:
    """The preprocessor of a model that was fitted to a table."""
    steps = getattr(model, "preprocessor_", None)
    return steps if isinstance(steps, TablePreprocessor) else None
