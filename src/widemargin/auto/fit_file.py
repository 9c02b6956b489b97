"""Fitting an `AutoSVM` to a data file."""

from collections.abc import Callable

import polars as pl
from sklearn.base import BaseEstimator

from widemargin.auto.catalog import build, default_model, usable_parameters
from widemargin.auto.data_file import DataFile, read_examples
from widemargin.auto.estimator import AutoSVM
from widemargin.auto.recipe import SEARCHABLE
from widemargin.auto.time_estimate import long_fit_note
from widemargin.runtime.compiler import Array
from widemargin.tables.examples import Choices
from widemargin.tables.targets import label_text, respelled

_SHAPING = (*SEARCHABLE, "kernel", "degree", "coef0")


def fit_file(
    model: AutoSVM, file: DataFile, target: str | None, choices: Choices, announce: Callable[[str], None] | None = None
) -> BaseEstimator:
    """The fitted model, or the plain estimator for LIBSVM data that is not scaled. `announce` is told of a long fit."""
    examples = read_examples(file, target, choices)
    stated = model.parameters or {}
    estimator = build(model.model or default_model(examples.task), stated)
    if announce and (note := long_fit_note(estimator, examples.X)):
        announce(note)

    # The model's parameters record the choices, so that it can be fitted again in Python.
    categorical = [name for name, kind in choices.kinds.items() if kind == "category"]
    model.set_params(task=examples.task, exact_text=choices.exact_text, categorical=categorical, drop=choices.drop)
    model.set_params(keep=[*choices.keep, *choices.kinds])
    if isinstance(model.class_weight, dict) and examples.classes is not None:
        model.set_params(class_weight=_weights_by_label(model.class_weight, examples.classes))
    # As with svm-train, stated parameters are meant for the values as they are, and nothing else is done unasked.
    if file.is_libsvm and (model.tune is False or (not model.tune and stated.keys() & _SHAPING)):
        model.set_params(tune=False, scale=model.scale or "none", cv=model.cv or 0)
        if "probability" in usable_parameters(estimator):
            model.set_params(parameters={"probability": False} | stated)

    model.fit(examples)
    if not file.is_libsvm or model.preprocessor_.scale != "none":
        return model
    return model.estimator_.note_source(model.first_index_, model.validation_, model.best_params_)


def _weights_by_label(weights: dict[str, float], classes: Array) -> dict[object, float]:
    """Class weights under the labels themselves, in place of the text that was typed for them."""
    labels = dict(zip(label_text(classes), classes.tolist(), strict=True))
    names = respelled(pl.Series(list(weights)), list(labels))
    return {labels.get(name, name): weight for name, weight in zip(names, weights.values(), strict=True)}
