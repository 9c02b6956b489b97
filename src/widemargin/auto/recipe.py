"""Everything that `AutoSVM` learns from rows, as one procedure that a fold can repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix
from sklearn.base import clone, is_classifier

from widemargin.auto.catalog import MODELS, Parameters, build, default_model, usable_parameters
from widemargin.estimators.base import Estimator
from widemargin.kernels.kernel import ON_HISTOGRAMS
from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.selection.folds import FOLDS, make_folds, sample_rows
from widemargin.selection.tuning import tune
from widemargin.tables.clipping import clipped
from widemargin.tables.examples import Examples
from widemargin.tables.preprocessing import SCALES, TablePreprocessor
from widemargin.tables.sparse_scaling import SparseScaler

SEARCHABLE = ("C", "gamma", "epsilon", "nu", "budget")
MOST_SEARCH_ROWS = 10_000  # The best parameters move little past this, while a search costs the rows squared.


class Fitted(NamedTuple):
    preprocessor: TablePreprocessor | SparseScaler
    estimator: Estimator
    chosen: dict[str, float]  # The parameters that the search chose.


@dataclass(frozen=True)
class Recipe:
    """How to get from examples to features, and from features to a model."""

    model: str
    estimator: Estimator
    free: list[str]  # The parameters to search for.
    relative: list[str]  # The parameters whose defaults are multiplied by the target's standard deviation.
    preprocessor: TablePreprocessor
    clip: bool  # Whether the scaling is one that keeps wild values out.
    scoring: str | None
    seed: int | None

    def fit(self, examples: Examples) -> Fitted:
        X, y = examples.X, examples.y
        if isinstance(X, pl.DataFrame):
            # Calibration draws its folds from the rows' contents, so the order of the columns must not matter.
            kinds = {name: examples.kinds[name] for name in sorted(examples.kinds, key=str.casefold)}
            preprocessor = clone(self.preprocessor).fit_typed(X, kinds, examples.names)
        else:
            preprocessor = SparseScaler.learn(X, self.preprocessor.scale, self.clip)
        features = preprocessor.transform(X)
        scaled = {name: getattr(self.estimator, name) * (float(clipped(y).std()) or 1.0) for name in self.relative}
        estimator = clone(self.estimator).set_params(**scaled)
        return Fitted(preprocessor, *fit_tuned(estimator, self.free, features, y, self.scoring, self.seed))


def fit_tuned(
    estimator: Estimator, free: Sequence[str], X: Matrix, y: Array, scoring: str | None, seed: int | None
) -> tuple[Estimator, dict[str, float]]:
    """A copy of the estimator, fitted with the best values of the `free` parameters; and those values."""
    rows = sample_rows(y, is_classifier(estimator), MOST_SEARCH_ROWS, seed) if free else slice(0)
    if not (folds := make_folds(y[rows], is_classifier(estimator), FOLDS, seed)):
        return clone(estimator).fit(X, y), {}
    with Job(estimator.n_jobs, getattr(estimator, "cache_size", None), estimator.max_time) as job:
        tuning = tune(estimator, dict.fromkeys(free), X[rows], y[rows], job, cv=folds, scoring=scoring)
    fitted = tuning.refitted(X, y) if len(y[rows]) == len(y) else tuning.estimator.fit(X, y)
    return fitted, {name: getattr(tuning.best, name) for name in free}


def write_recipe(settings: Parameters, examples: Examples) -> Recipe:
    """The recipe for `AutoSVM`'s parameters. A parameter that would have no effect is an error."""
    model = settings["model"] or default_model(examples.task)
    given = _stated(settings, "kernel", "C", "gamma", "class_weight", "probability", "n_jobs")
    if twice := given.keys() & (settings["parameters"] or {}).keys():
        raise ValueError(f"{twice.pop()} is given twice: by itself, and in parameters.")
    given |= settings["parameters"] or {}
    if isinstance(weights := given.get("class_weight"), dict) and examples.classes is not None:
        labels = dict(zip(examples.classes.tolist(), np.unique(examples.y).tolist(), strict=True))
        if unknown := [label for label in weights if label not in labels]:
            raise ValueError(f"class_weight names {unknown[0]!r}, which is not a class.")
        given["class_weight"] = {labels[label]: weight for label, weight in weights.items()}
    usable = usable_parameters(estimator := build(model, given))
    if "probability" in usable and "probability" not in given:
        estimator.set_params(probability=True)

    tune = not given.keys() & SEARCHABLE if settings["tune"] is None else settings["tune"]
    free = [name for name in MODELS[model].tuned if tune and name in usable and name not in given]
    if not free and (settings["tune"] or settings["scoring"] is not None):
        option = "tune" if settings["tune"] else "scoring"
        raise ValueError(f"{option} has no effect, since {model} is left no parameter to search for.")
    steps = _preprocessor(settings, examples.X, usable)
    in_units = ("C", "epsilon") if examples.task == "regression" and steps.scale != "none" else ()
    relative = [name for name in in_units if name in usable and name not in given]
    clip = steps.scale != "none" and settings["scale"] != "minmax"  # A stated "minmax" means the whole range.
    return Recipe(model, estimator, free, relative, steps, clip, settings["scoring"], settings["random_state"])


def _preprocessor(settings: Parameters, X: pl.DataFrame | csr_matrix, parameters: Parameters) -> TablePreprocessor:
    choices = _stated(settings, "scale", "impute", "max_categories")
    if choices.get("scale", "none") not in SCALES:
        raise ValueError(f"scale must be one of {SCALES}. Got {choices['scale']!r}.")
    if parameters.get("kernel") in ON_HISTOGRAMS:  # Centring would make counts negative.
        choices.setdefault("scale", "none")
    if not isinstance(X, pl.DataFrame):
        if idle := sorted(choices.keys() - {"scale"}):
            raise ValueError(f"{idle[0]} is for tables; sparse rows have no gaps and no categories.")
        choices.setdefault("scale", "none" if np.abs(X.data).max(initial=0) <= 1 else "minmax")
    return TablePreprocessor(**choices, exact_text=settings["exact_text"])


def _stated(settings: Parameters, *names: str) -> Parameters:
    return {name: settings[name] for name in names if settings[name] is not None}
