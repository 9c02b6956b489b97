"""A model, or its metrics, as plain data and as lines for a terminal."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from rich.cells import cell_len
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from widemargin.auto.catalog import usable_parameters
from widemargin.auto.metrics import Metrics
from widemargin.estimators.base import plain_estimator
from widemargin.runtime.text import printable
from widemargin.tables.preprocessing import CategoryColumn, NumberColumn, table_steps
from widemargin.tables.targets import class_names

Facts = dict[str, Any]  # Plain values by name, ready for JSON.

_PARAMETERS = ("kernel", "C", "nu", "budget", "gamma", "epsilon", "degree", "coef0", "n_components", "class_weight")
_METRICS = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "auc": "AUC"}
_METRICS |= {"r2": "R2", "rmse": "RMSE", "mae": "MAE"}
_SCALES = {"standard": "to variance 1", "minmax": "to a range of 1", "none": "none"}
_MOST_NAMES, _WIDEST_MATRIX = 20, 30


def describe(model: BaseEstimator) -> Facts:
    """What there is to know about a fitted model, ready for JSON. What does not apply to it is left out."""
    plain, steps = plain_estimator(model), table_steps(model)
    usable = usable_parameters(plain)
    if "gamma" in usable:
        usable["gamma"] = plain.gamma_
    if isinstance(usable.get("class_weight"), dict):
        usable["class_weight"] = {str(label): weight for label, weight in usable["class_weight"].items()}
    facts = {
        "task": "classification" if is_classifier(plain) else "regression" if is_regressor(plain) else "novelty",
        "target": getattr(model, "target_name_", None),
        "classes": class_names(model) if is_classifier(plain) else None,
        "rows": getattr(plain, "shape_fit_", [None])[0],
        "features": plain.n_features_in_,
        "first_index": getattr(model, "first_index_", None),
        "columns": steps and [_column(column) for column in steps.columns_],
        "set_aside": getattr(model, "set_aside_", None) or None,
        "impute": steps and steps.impute,
        "scale": getattr(getattr(model, "preprocessor_", None), "scale", "none"),
        "model": type(plain).__name__,
        "parameters": {name: _finite(usable[name]) for name in _PARAMETERS if usable.get(name) is not None},
        "tuned": list(getattr(model, "best_params_", ())),
        "probabilities": hasattr(plain, "predict_proba"),
        "support_vectors": len(plain.support_) if hasattr(plain, "support_") else None,
        **{name: _finite(getattr(plain, f"{name}_", None)) for name in ("stop_reason", "kkt_violation", "duality_gap")},
        "validation": getattr(model, "validation_", None) or None,
    }
    return {name: fact for name, fact in facts.items() if fact is not None}


def _finite(value: object) -> object:
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value  # JSON has no infinity.


def _column(column: NumberColumn | CategoryColumn) -> Facts:
    names = ("categories",) if isinstance(column, CategoryColumn) else ("fill", "centre", "spread")
    return {name: getattr(column, name) for name in ("name", "kind", *names)}


def model_lines(facts: Facts) -> list[str]:
    """The facts of `describe`, for people."""
    return _aligned(_model_rows(facts))


def _model_rows(facts: Facts) -> Iterator[tuple[str, str]]:
    yield "task", facts["task"] + (f" of {facts['target']}" if "target" in facts else "")
    if "classes" in facts:
        yield "classes", _listed(facts["classes"])
    yield "data", (f"{facts['rows']:,} rows, " if "rows" in facts else "") + f"{facts['features']:,} features"
    for heading, kind in (("numbers", "number"), ("dates", "date"), ("categories", "category")):
        columns = [column for column in facts.get("columns", ()) if column["kind"].endswith(kind)]
        sizes = (f" ({len(column['categories'])})" if kind == "category" else "" for column in columns)
        if columns:
            yield heading, _listed([column["name"] + size for column, size in zip(columns, sizes, strict=True)])
    if "set_aside" in facts:
        yield "set aside", _listed([f"{name} ({reason})" for name, reason in facts["set_aside"].items()])
    if "impute" in facts:
        yield "empty cells", f"{facts['impute']} for numbers; a category of their own otherwise"
    yield "scaling", _SCALES[facts["scale"]]
    settings = ", ".join(f"{name}={_shown(value)}" for name, value in facts["parameters"].items())
    yield "model", f"{facts['model']}({settings})" + ", with probabilities" * facts["probabilities"]
    if facts["tuned"]:
        yield "tuned", ", ".join(facts["tuned"])
    if "support_vectors" in facts:
        yield "support vectors", f"{facts['support_vectors']:,}"
    if "kkt_violation" in facts:
        yield "solver", f"{facts['stop_reason']}, KKT violation {_shown(facts['kkt_violation'])}"
    if scores := facts.get("validation"):
        first, *others = (f"{title} {_shown(scores[key])}" for key, title in _METRICS.items() if key in scores)
        yield "cross-validated", ", ".join([f"{first} +/- {_shown(scores['standard_error'], 2)}", *others])
        folds = f"{scores['folds']} fold" + "s" * (scores["folds"] > 1)
        yield "", f"on {scores['rows']:,} held-out rows in {folds}" + ", tuned afresh in each" * bool(facts["tuned"])


def metric_lines(metrics: Metrics) -> list[str]:
    """The metrics of `evaluate`, for people."""
    rows = [(title, _shown(metrics[key])) for key, title in _METRICS.items() if key in metrics]
    lines = _aligned([("rows", f"{metrics['rows']:,}"), *rows])
    if "labels" not in metrics:
        return lines
    if len(labels := [printable(label) for label in metrics["labels"]]) > _WIDEST_MATRIX:
        return [*lines, "", f"--json has the confusion matrix of the {len(labels):,} labels."]
    grid = [
        ["", *labels],
        *([name, *map(str, row)] for name, row in zip(labels, metrics["confusion_matrix"], strict=True)),
    ]
    widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]
    padded = ([" " * (width - cell_len(cell)) + cell for cell, width in zip(row, widths, strict=True)] for row in grid)
    return [*lines, "", "confusion matrix (rows are true, columns predicted)", *map("  ".join, padded)]


def _aligned(rows: Iterable[tuple[str, str]]) -> list[str]:
    return [f"{heading:<19}{printable(text)}" for heading, text in rows]


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)


def _shown(value: object, digits: int = 4) -> str:
    if not isinstance(value, float):
        return "undefined" if value is None else str(value)
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.{digits}g}"
