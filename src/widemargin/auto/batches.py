"""A data file of any size, in batches that a fitted model can score."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator

from widemargin.auto.data_file import DataFile
from widemargin.auto.estimator import AutoSVM
from widemargin.estimators.base import plain_estimator
from widemargin.interop.libsvm.data import iter_libsvm
from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import refusal
from widemargin.tables.files import iter_table
from widemargin.tables.preprocessing import table_steps
from widemargin.tables.sources import TableOptions
from widemargin.tables.values import Kind

_DENSE_CELLS = 2**22


class Batch(NamedTuple):
    """Some rows of a file, the model to give them to, and the other columns that were asked for."""

    model: BaseEstimator  # For LIBSVM rows that are wider than in training, this is a widened copy.
    X: pl.DataFrame | Array | csr_matrix
    extras: pl.DataFrame


def read_batches(model: BaseEstimator, file: DataFile, extras: Mapping[str, Kind]) -> Iterator[Batch]:
    """The file's rows, in order. A LIBSVM file's labels serve as its one extra column, under any name."""
    if file.is_libsvm:
        return _libsvm_batches(model, file.path, extras, file.first_index)
    return _table_batches(model, file.path, extras, file.options)


def _libsvm_batches(
    model: BaseEstimator, path: StrPath, names: Mapping[str, Kind], first_index: int | None
) -> Iterator[Batch]:
    """Features are numbered as stated, or as in training, or else from 1 unless the file has an index 0."""
    if hasattr(model, "feature_names_in_"):
        raise refusal(path, "this is LIBSVM data, but the model was trained on a table with named columns")
    if first_index is None:
        first_index = getattr(model, "first_index_", None)
    if first_index is None:
        first_index = int(all(X.indices.all() for X, _ in iter_libsvm(path, first_index=0)))
    width, plain = model.n_features_in_, plain_estimator(model)
    dense = table_steps(model) or not hasattr(getattr(plain, "support_vectors_", None), "indptr")
    for rows, y in iter_libsvm(path, width, first_index=first_index):
        step = max(1, _DENSE_CELLS // width) if dense else len(y)
        for start in range(0, len(y), step):
            X, extras = rows[start : start + step], pl.DataFrame(dict.fromkeys(names, y[start : start + step]))
            if table_steps(model):  # A table model ignores the columns that training lacked.
                yield Batch(model, X[:, :width].toarray(), extras)
            else:
                scorer, X = (model, X) if isinstance(model, AutoSVM) else plain.aligned(X)
                yield Batch(scorer, X, extras)


def _table_batches(
    model: BaseEstimator, path: StrPath, extras: Mapping[str, Kind], options: TableOptions
) -> Iterator[Batch]:
    """Columns are matched by name. A model that knows no names takes all but the `extras`, in order."""
    steps, named = table_steps(model), hasattr(model, "feature_names_in_")
    kinds: dict[str, Kind] = {}
    if named:
        usual = steps.kinds_ if steps else dict.fromkeys(model.feature_names_in_, "number")
        kinds = getattr(model, "file_kinds_", usual)
    usual_decimal, done = getattr(model, "file_decimal_", None), 0
    for table in iter_table(path, {**extras, **kinds}, others=not named, options=options, usual_decimal=usual_decimal):
        X = table.frame.select(pl.selectors.by_name(list(kinds))) if named else table.frame.drop(extras)
        if not named and X.width != model.n_features_in_:
            cause = f"the model knows no column names and takes {model.n_features_in_} features"
            raise refusal(path, f"{cause}, but there are {X.width}; name any others with --copy or --target")
        if steps is None:
            _check_numbers(X, path, done)
        elif not named:
            X.columns = list(steps.feature_names_in_)
        others = table.frame.select(pl.selectors.by_name(list(extras)))
        yield Batch(model, X if named or steps else X.to_numpy(), others)
        done += X.height


def _check_numbers(X: pl.DataFrame, path: StrPath, rows_before: int) -> None:
    for column in X:
        if column.dtype != pl.Float64:
            raise refusal(path, f"column {quoted(column.name)} is not numbers, and this model takes nothing else")
        if column.has_nulls():
            place = f"data row {rows_before + column.is_null().arg_true()[0] + 1}, column {quoted(column.name)}"
            raise refusal(path, "the cell is empty, and this model has no preprocessing to fill it", place)
