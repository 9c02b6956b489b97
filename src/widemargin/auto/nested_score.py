"""The score that `AutoSVM` reports: the whole recipe is followed in each fold, without that fold's held-out rows."""

import warnings
from collections.abc import Callable

import numpy as np

from widemargin.auto.metrics import Metrics, classification_metrics, regression_metrics
from widemargin.auto.recipe import Recipe
from widemargin.runtime.errors import DegenerateModelWarning
from widemargin.selection.folds import FOLDS, Split, make_folds
from widemargin.tables.examples import Examples

ENOUGH_HELD_OUT = 2000  # So many rows fix an accuracy to about 0.01, and each further fold costs a whole search.


def outer_folds(examples: Examples, cv: int | None, seed: int | None) -> list[Split]:
    """The `cv` folds that were asked for, or by default only enough of five to hold out `ENOUGH_HELD_OUT` rows."""
    if cv is not None and (not isinstance(cv, int | np.integer) or cv < 0 or cv == 1):
        raise ValueError(f"cv must be 0, or a number of folds from 2 up. Got {cv!r}.")
    if examples.task == "novelty":
        if cv:
            raise ValueError("Novelty detection has no target to cross-validate against.")
        return []
    folds = make_folds(examples.y, examples.task == "classification", FOLDS if cv is None else cv, seed)
    if cv and len(folds) < cv:
        raise ValueError(f"There are too few rows, or too few in each class, for {cv} folds.")
    return folds if cv or not folds else folds[: -(-ENOUGH_HELD_OUT // len(folds[0][1]))]


def nested_score(recipe: Recipe, examples: Examples, folds: list[Split], advance: Callable[[], None]) -> Metrics:
    """The metrics of all the held-out rows together, or none. `advance` is called after each fold."""
    if not folds:
        return {}
    predictions = []
    for train, held_out in folds:
        try:
            # A fold's model is thrown away, and its score already shows if it was of no use.
            with warnings.catch_warnings(action="ignore", category=DegenerateModelWarning):
                preprocessor, estimator, _ = recipe.fit(examples.take(train))
        except ValueError as error:
            warnings.warn(f"There is no cross-validated score, as a fold cannot be fitted. {error}", stacklevel=3)
            return {}
        predictions.append(estimator.predict(preprocessor.transform(examples.X[held_out])))
        advance()
    truth, predicted = examples.y[np.concatenate([held_out for _, held_out in folds])], np.concatenate(predictions)
    if examples.task == "regression":
        return regression_metrics(truth, predicted) | {"folds": len(folds)}
    labels = np.unique(examples.y)
    codes = np.searchsorted(labels, truth), np.searchsorted(labels, predicted)
    return classification_metrics(*codes, len(labels)) | {"folds": len(folds)}
