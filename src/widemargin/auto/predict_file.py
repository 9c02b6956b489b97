"""A model's answers for batches of rows: as a table, or measured against the truth."""

import copy
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_regressor

from widemargin.auto.metrics import classification_metrics, regression_metrics
from widemargin.auto.batches import Batch
from widemargin.auto.training_table import labelled, without_gaps
from widemargin.runtime.compiler import Array
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import quoted, refusal
from widemargin.tables.targets import label_text, respelled

_MOST_UNKNOWN_LABELS = 1000


def class_names(model: Any) -> list[str]:
    """The labels as text. A novelty detector's are -1 for an outlier and 1 otherwise."""
    return label_text(getattr(model, "classes_", np.array([-1, 1]))).to_list()


def prediction_frame(batch: Batch, probabilities: bool = False, scores: bool = False) -> pl.DataFrame:
    """The batch's extra columns, the prediction, and on request a probability or score for each class."""
    model, X, extras = batch
    if probabilities and not hasattr(model, "predict_proba"):
        raise ValueError("this model has no probabilities; a classifier has them if it is fitted with --probability")
    if scores and is_regressor(model):
        raise ValueError("a regression model has no scores other than its predictions")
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


def _columns(stem: str, values: Array, names: list[str] | None = None) -> dict[str, Any]:
    if values.ndim == 1:
        return {stem: values}
    suffixes = names or range(1, values.shape[1] + 1)
    return {f"{stem}_{suffix}": column for suffix, column in zip(suffixes, values.T, strict=True)}


def evaluate(model: Any, batches: Iterable[Batch], path: StrPath) -> dict[str, Any]:
    """The metrics of a model on batches whose one extra column is the truth."""
    truths, predictions, scores = [], [], []
    for scorer, X, extras in batches:
        truths.append(extras.to_series())
        predictions.append(scorer.predict(X))
        if not is_regressor(model):
            scores.append(_class_scores(scorer, X))
    truth, predicted = pl.concat(truths), np.concatenate(predictions)
    if is_regressor(model):
        if predicted.ndim > 1:
            raise ValueError(f"the model predicts {predicted.shape[1]} targets, and only one can be evaluated")
    else:
        names = class_names(model)
        truth = label_text(truth.to_numpy()).alias(truth.name) if truth.dtype == pl.Float64 else truth
        if not getattr(model, "exact_text", False):
            truth = respelled(truth.zip_with(truth.is_in(names).fill_null(False), without_gaps(truth)), names)
    rows, values = labelled(path, pl.DataFrame({"row": np.arange(len(truth))}), truth)
    kept = rows["row"].to_numpy()
    if is_regressor(model):
        return regression_metrics(values, predicted[kept])
    labels = names + _unknown(values, names, path)
    codes = (
        pl.Series(text).replace_strict(labels, range(len(labels))) for text in (values, label_text(predicted[kept]))
    )
    actual, guessed = (column.to_numpy() for column in codes)
    return classification_metrics(actual, guessed, len(labels), np.concatenate(scores)[kept]) | {"labels": labels}


def _unknown(truth: Array, names: list[str], path: StrPath) -> list[str]:
    unknown = sorted(set(truth) - set(names))
    some = ", ".join(map(quoted, unknown[:5])) + ", ..." * (len(unknown) > 5)
    if len(unknown) > _MOST_UNKNOWN_LABELS or not set(truth) & set(names):
        raise refusal(path, f"the labels ({some}) are not the model's ({', '.join(map(quoted, names[:5]))})")
    if unknown:
        warnings.warn(f"{path}: rows with labels that the model never saw count as wrong: {some}", stacklevel=3)
    return unknown


def _class_scores(model: Any, X: Any) -> Array:
    """A column for each class."""
    if getattr(model, "decision_function_shape", None) == "ovo":
        model = copy.copy(model).set_params(decision_function_shape="ovr")
    scores = np.asarray(model.decision_function(X))
    return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
