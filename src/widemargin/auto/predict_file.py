"""A model's predictions for a data file of any size."""

from collections.abc import Collection, Iterator

import polars as pl
from sklearn.base import BaseEstimator, is_regressor

from widemargin.auto.batches import Batch, read_batches
from widemargin.auto.data_file import DataFile
from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.tables.targets import class_names, label_text


def predict_file(
    model: BaseEstimator, file: DataFile, copy: Collection[str], probabilities: bool, scores: bool
) -> Iterator[pl.DataFrame]:
    """Batch by batch: the columns to `copy`, the prediction, and on request a probability or score for each class."""
    if probabilities and not hasattr(model, "predict_proba"):
        raise ValueError("this model has no probabilities; a classifier has them if it is fitted with --probability")
    if scores and is_regressor(model):
        raise ValueError("a regression model has no scores other than its predictions")
    for batch in read_batches(model, file, dict.fromkeys(copy, "label")):
        yield _predictions(batch, probabilities, scores)


def _predictions(batch: Batch, probabilities: bool, scores: bool) -> pl.DataFrame:
    model, X, extras = batch
    predicted = model.predict(X)
    columns = _columns("prediction", predicted) if is_regressor(model) else {"prediction": label_text(predicted)}
    if probabilities:
        columns |= _columns("probability", model.predict_proba(X), class_names(model))
    if scores:
        by_pair = getattr(model, "decision_function_shape", None) == "ovo"
        columns |= _columns("score", model.decision_function(X), None if by_pair else class_names(model))
    if clash := columns.keys() & extras.columns:
        raise ValueError(f"column {quoted(clash.pop())} cannot be copied, since the output has one of that name")
    return pl.DataFrame(extras.to_dict() | columns)


def _columns(stem: str, values: Array, names: list[str] | None = None) -> dict[str, Array | pl.Series]:
    if values.ndim == 1:
        return {stem: values}
    suffixes = names or range(1, values.shape[1] + 1)
    return {f"{stem}_{suffix}": column for suffix, column in zip(suffixes, values.T, strict=True)}
