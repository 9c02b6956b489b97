"""Fitting an `AutoSVM` to a data file, and noting on the model how to read the next file."""

from typing import Any

import numpy as np
import polars as pl

from widemargin.auto.catalog import build, default_model, stated_task, usable_parameters
from widemargin.auto.estimator import AutoSVM
from widemargin.auto.recipe import SEARCHABLE
from widemargin.auto.training_table import TrainingTable
from widemargin.interop.libsvm.data import LibsvmData
from widemargin.tables.roles import task_of
from widemargin.tables.targets import label_text, respelled

_SHAPING = (*SEARCHABLE, "kernel", "degree", "coef0")


def fit_table(model: AutoSVM, table: TrainingTable) -> AutoSVM:
    """Fit a model to a table that `read_training_table` has already sorted out."""
    _name_classes(model, table.target)
    model.set_params(task=table.task, keep=table.features.columns).fit(table.features, table.target)
    model.target_name_, model.set_aside_ = table.target_name, table.set_aside | model.set_aside_
    model.file_kinds_ = {name: table.kinds[name] for name in model.preprocessor_.kinds_}
    model.file_decimal_ = table.decimal
    return model


def fit_libsvm(model: AutoSVM, data: LibsvmData) -> Any:
    """Fit a model to LIBSVM data. Stated parameters are meant for the values as they are, so they turn off scaling,
    tuning, probabilities and cross-validation, each unless it is asked for.

    Where nothing is scaled, the result is the plain estimator.
    """
    task = stated_task(model.model, model.task) or task_of(data.y)
    stated = dict(model.parameters or {})
    if model.tune is False or (not model.tune and stated.keys() & _SHAPING):
        model.set_params(tune=False, scale=model.scale or "none", cv=model.cv or 0)
        if "probability" in usable_parameters(build(model.model or default_model(task), {})):
            model.set_params(parameters={"probability": False} | stated)
    y = data.y
    if task == "classification" and (y != np.rint(y)).any():  # the estimators take such numbers for a quantity
        y = label_text(y).to_numpy().astype(str)
    _name_classes(model, y)
    fitted = model.set_params(task=task).fit(data.X, y)
    if model.preprocessor_.scale == "none":
        fitted = model.estimator_
        fitted.validation_, fitted.best_params_ = model.validation_, model.best_params_
    fitted.first_index_ = data.first_index
    return fitted


def _name_classes(model: AutoSVM, y: Any) -> None:
    """Turn class weights by typed name into weights by label."""
    if isinstance(model.class_weight, dict) and y is not None:
        labels = dict(zip(label_text(np.unique(y)), np.unique(y).tolist(), strict=True))
        names = respelled(pl.Series(list(model.class_weight)), list(labels))
        model.class_weight = dict(
            zip((labels.get(name, name) for name in names), model.class_weight.values(), strict=True)
        )
