"""The choice of parameters for any model of the catalog."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid
from sklearn.utils.sparsefuncs import mean_variance_axis

from widemargin.auto.catalog import Entry, find_class, usable_parameters
from widemargin.runtime.compiler import Array
from widemargin.selection.folds import FOLDS, Split, make_folds, sample_rows

MOST_SEARCH_ROWS = 10_000  # the best parameters move little past this, while a search costs the rows squared


def fit_tuned(
    entry: Entry, estimator: Any, free: Sequence[str], X: Any, y: Array, scoring: Any, seed: int | None
) -> tuple[Any, dict[str, float]]:
    """A copy of the estimator, fitted with the best values of the `free` parameters; and those values."""
    rows = sample_rows(y, is_classifier(estimator), MOST_SEARCH_ROWS, seed) if free else np.arange(0)
    folds = make_folds(y[rows], is_classifier(estimator), FOLDS, seed)
    chosen: dict[str, float] = {}
    if folds and (search := _fast_search(entry, estimator, free)):
        search.set_params(cv=folds, scoring=scoring).fit(X[rows], y[rows])
        chosen = {name: float(search.best_params_[name]) for name in free}
        if len(rows) == len(y):
            return search.best_estimator_, chosen
    elif folds:
        chosen = _grid_search(estimator, free, X[rows], y[rows], folds, scoring)
    return clone(estimator).set_params(**chosen).fit(X, y), chosen


def _fast_search(entry: Entry, estimator: Any, free: Sequence[str]) -> Any:
    """The model's own search, if it has one that honours all the parameters that were set."""
    if entry.search is None or ("gamma" not in free and estimator.gamma == "auto"):
        return None
    owner, defaults = find_class(entry.search), type(estimator)().get_params()
    stated = {name: value for name, value in estimator.get_params().items() if value != defaults[name]}
    fixed = {name: stated.pop(name, defaults[name]) for name in entry.tuned}
    stated |= {f"{name}s": [value] for name, value in fixed.items() if name not in free and value != "scale"}
    gamma_is_open = "gamma" not in free and fixed["gamma"] == "scale" and "gamma" in usable_parameters(estimator)
    return None if gamma_is_open or stated.keys() - inspect.signature(owner).parameters.keys() else owner(**stated)


def _grid_search(
    estimator: Any, free: Sequence[str], X: Any, y: Array, folds: list[Split], scoring: Any
) -> dict[str, float]:
    unit = 1.0 if is_classifier(estimator) else float(y.std()) or 1.0
    variances = X.var(axis=0) if isinstance(X, np.ndarray) else mean_variance_axis(X, 0)[1]
    size = float(variances.sum()) or 1.0
    natural = unit / size if getattr(estimator, "kernel", "linear") == "linear" else unit
    axes = {  # each from the simplest model on, so that it wins a tie
        "C": natural * 4.0 ** np.arange(-2, 4),
        "gamma": 4.0 ** np.arange(-2, 2) / size,
        "nu": np.array([0.7, 0.5, 0.35, 0.2, 0.1, 0.03, 0.01]),
        "epsilon": unit * np.array([0.5, 0.1]),
    }
    scorer, cells = check_scoring(estimator, scoring), list(ParameterGrid({n: axes[n].tolist() for n in free}))
    scores, failure = np.full(len(cells), -np.inf), None
    for position, cell in enumerate(cells):
        model = clone(estimator).set_params(**cell)
        if scoring is None and getattr(model, "probability", False):
            model.set_params(probability=False)
        try:
            scores[position] = np.mean([scorer(model.fit(X[fit], y[fit]), X[held], y[held]) for fit, held in folds])
        except ValueError as error:  # not every nu is feasible
            failure = error
    if failure and not np.isfinite(scores).any():
        raise failure
    return {name: cells[np.nan_to_num(scores, nan=-np.inf).argmax()][name] for name in free}
