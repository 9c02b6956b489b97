"""Measuring a model on a data file that has the true values."""

import copy
import warnings

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, is_regressor

from widemargin.auto.batches import Batch, read_batches
from widemargin.auto.data_file import DataFile
from widemargin.auto.metrics import Metrics, classification_metrics, regression_metrics
from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import refusal
from widemargin.tables.targets import class_names, label_text, labelled_rows, respelled, without_gaps

_MOST_UNKNOWN_LABELS = 1000


def evaluate_file(model: BaseEstimator, file: DataFile, target: str | None = None) -> Metrics:
    """The model's metrics. The truth is in a LIBSVM file's labels, the `target` column, or the training target's."""
    if not (target := "label" if file.is_libsvm else target or getattr(model, "target_name_", None)):
        raise ValueError(f"{file.path}: name the column of true values with --target")
    truths, predictions, scores = [], [], []
    for batch in read_batches(model, file, {target: "number" if is_regressor(model) else "label"}):
        truths.append(batch.extras.to_series())
        predictions.append(batch.model.predict(batch.X))
        if not is_regressor(model):
            scores.append(_class_scores(batch))
    truth, predicted = pl.concat(truths), np.concatenate(predictions)
    if is_regressor(model):
        if predicted.ndim > 1:
            raise ValueError(f"the model predicts {predicted.shape[1]} targets, and only one can be evaluated")
        return regression_metrics(truth.drop_nulls().to_numpy(), predicted[labelled_rows(truth, file.path)])

    names = class_names(model)
    if truth.dtype == pl.Float64:
        truth = label_text(truth.to_numpy()).alias(truth.name)
    if not getattr(model, "exact_text", False):
        truth = respelled(truth.zip_with(truth.is_in(names).fill_null(False), without_gaps(truth)), names)
    rows = labelled_rows(truth, file.path)
    labels = names + _unknown_labels(set(truth[rows]), names, file.path)
    actual, guessed = (
        text[rows].replace_strict(labels, range(len(labels))).to_numpy() for text in (truth, label_text(predicted))
    )
    return classification_metrics(actual, guessed, len(labels), np.concatenate(scores)[rows]) | {"labels": labels}


def _unknown_labels(found: set[str], names: list[str], path: StrPath) -> list[str]:
    unknown = sorted(found - set(names))
    some = ", ".join(map(quoted, unknown[:5])) + ", ..." * (len(unknown) > 5)
    if len(unknown) > _MOST_UNKNOWN_LABELS or found.isdisjoint(names):
        raise refusal(path, f"the labels ({some}) are not the model's ({', '.join(map(quoted, names[:5]))})")
    if unknown:
        warnings.warn(f"{path}: rows with labels that the model never saw count as wrong: {some}", stacklevel=3)
    return unknown


def _class_scores(batch: Batch) -> Array:
    """The decision function, with a column for each class."""
    model = batch.model
    if getattr(model, "decision_function_shape", None) == "ovo":
        model = copy.copy(model).set_params(decision_function_shape="ovr")
    scores = np.asarray(model.decision_function(batch.X))
    return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
