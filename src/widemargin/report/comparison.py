"""Support vector machines against LDA and logistic regression, on the same nested folds."""

from collections.abc import Collection, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse
from rich.console import Console
from rich.progress import track
from sklearn.base import clone

from widemargin.auto.metrics import classification_metrics
from widemargin.report import roc as metrics
from widemargin.report import permutation
from widemargin.report.classes import RARE, check_sizes, classes_of
from widemargin.report.contenders import NAMES, Contenders
from widemargin.report.results import Comparison, Trial
from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require
from widemargin.runtime.text import quoted
from widemargin.selection.folds import make_folds, possible_folds, sample_rows
from widemargin.selection.path import regularization_path
from widemargin.tables.clipping import clipped
from widemargin.tables.frames import as_frame, match_name, typed
from widemargin.tables.preprocessing import TablePreprocessor
from widemargin.tables.roles import identifiers

SMALL = 1000  # rows: up to here folds are noisy and cheap, so there are more of them


def compare(
    X: Any,
    y: Any,
    *,
    folds: int = 5,
    repeats: int | None = None,
    max_rows: int = 3000,
    Cs: Sequence[float] | None = None,
    gammas: Sequence[float] | None = None,
    preprocessor: TablePreprocessor | None = None,
    keep: Collection[str] = (),
    random_state: int = 0,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Comparison:
    """Compare linear, polynomial and RBF SVMs with LDA and logistic regression, by nested cross-validation.

    All models see the same folds. Preprocessing and tuning see only each fold's training rows.

    Parameters
    ----------
    X : pandas or Polars frame, array or sparse matrix
        Numbers, dates and categories, with gaps or without. Row numbers and identifiers are set aside.
    y : array-like of shape (n_samples,)
        Class labels.
    folds : int
    repeats : int, optional
        How many times to reshuffle the folds; by default 3 for up to 1,000 rows, and else 1.
    max_rows : int
        A longer table is sampled down to about so many rows.
    Cs, gammas : sequence of float, optional
        The values to try, in every model that has the parameter.
    preprocessor : TablePreprocessor, optional
    keep : collection of str
        Columns to use although they look like identifiers.
    random_state : int
        Decides the sample, the folds and the shuffles.
    n_jobs : int, optional
    verbose : bool
        Whether to show a progress bar.

    Returns
    -------
    Comparison
    """
    for name, value, least in [
        ("folds", folds, 3),
        ("repeats", 1 if repeats is None else repeats, 1),
        ("max_rows", max_rows, 2 * RARE),
        ("random_state", random_state, 0),
    ]:
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    grids = _grid("C", Cs), _grid("gamma", gammas)
    frame, classes, labels, notes = _rows(X, y, keep, max_rows, random_state)
    notes += check_sizes(labels, classes, folds)
    folds, small = possible_folds(labels, True, folds), labels.size <= SMALL
    outer = make_folds(labels, True, folds, random_state, repeats or (3 if small else 1))
    # Fitted on all the rows, this only places the grid and draws the effect of C. No score in the table uses it.
    overall = clone(TablePreprocessor() if preprocessor is None else preprocessor).fit(frame)
    features = overall.transform(frame)
    contenders = Contenders(len(classes), 1 / sum(clipped(feature).var() for feature in features.T), *grids, n_jobs)

    result = Comparison(classes, labels.size, folds, {name: [] for name in NAMES}, notes)
    first_repeat: list[tuple[dict[str, Any], TablePreprocessor, tuple[Array, Array]]] = []
    for train, test in track(outer, "Comparing", console=Console(stderr=True), transient=True, disable=not verbose):
        fitted = clone(overall).fit(frame[train])
        training, held_out = ((fitted.transform(frame[rows]), labels[rows]) for rows in (train, test))
        inner = make_folds(labels[train], True, 5 if small else 3, random_state)
        models = {name: contenders.fit(name, *training, inner) for name in NAMES}
        for name, model in models.items():
            result.trials[name].append(_trial(contenders, model, training, held_out))
        if len(first_repeat) < folds:
            first_repeat.append((models, fitted, held_out))

    best, names = result.best_svm, permutation.candidates(overall, features, labels)
    if len(names) < len(overall.columns_):
        notes.append(f"Importance is measured for the {len(names)} columns that differ most between the classes.")
    lost = [
        permutation.falls(partial(contenders.merit, models[best], labels=truth), fitted, rows, names, random_state)
        for models, fitted, (rows, truth) in first_repeat
    ]
    result.importances = dict(zip(names, np.transpose(lost), strict=True))
    machine = clone(models[best].best_estimator_).set_params(**result.parameters(best), probability=False)
    tried = contenders.grid(best)[0]
    along = np.geomspace(min(tried), max(tried), 13) if len(set(tried)) > 1 else tried[0] * np.logspace(-2, 2, 13)
    result.path = regularization_path(machine, features, labels, along, cv=outer[:folds])
    return result


def _grid(name: str, values: Sequence[float] | None) -> list[float] | None:
    if values is None:
        return None
    grid = np.unique(np.asarray(values, float))
    if not grid.size or not (np.isfinite(grid) & (grid > 0)).all():
        raise ValueError(f"The values of {name} must be positive and finite; got {grid.tolist()}.")
    return list(grid.tolist())


def _rows(
    X: Any, y: Any, keep: Collection[str], most: int, seed: int
) -> tuple[pl.DataFrame, list[Any], Array, list[str]]:
    """The typed table to work on, its classes and labels, and notes on what was left out."""
    sparse = scipy.sparse.issparse(X)
    table: Any = X.tocsr() if sparse else typed(as_frame(X), {})[0]
    classes, labels = classes_of(y, table.shape[0])
    rows, notes = sample_rows(labels, True, most, seed, RARE), []
    if rows.size < labels.size:
        notes.append(
            f"These results are for a random {rows.size:,} of the {labels.size:,} rows, with the classes in proportion "
            f"but at least {RARE} of each. More rows tend to favour the kernels: raise the limit on rows to see."
        )
    if sparse:
        part = table[rows]
        used = np.unique(part.indices)
        require(6 * 8 * rows.size * used.size, f"Comparing on {rows.size:,} rows of {used.size:,} dense features")
        frame = pl.DataFrame(part[:, used].toarray().astype(float), [f"x{index}" for index in used], orient="row")
    else:  # judged before sampling, which would leave gaps in the row numbers
        aside = identifiers(table, [match_name(name, table.columns) for name in keep])
        notes += aside_notes(aside)
        frame = table.drop(aside)[rows]
    return frame, classes, labels[rows], notes


def aside_notes(reasons: dict[str, str]) -> list[str]:
    named = [f"{quoted(name)} ({reason})" for name, reason in reasons.items()]
    return [f"Set aside: {', '.join(named[:20])}{', and more' * (len(named) > 20)}."] if named else []


def _trial(contenders: Contenders, model: Any, training: tuple[Array, Array], held_out: tuple[Array, Array]) -> Trial:
    seen, unseen = ((labels, contenders.scores(model, X)) for X, labels in (training, held_out))
    measured = classification_metrics(held_out[1], model.predict(held_out[0]), contenders.classes, unseen[1])
    return Trial(
        **{name: measured[name] for name in ("auc", "accuracy", "balanced_accuracy")},
        training_auc=metrics.auc(*seen),
        curve=metrics.true_positive_rates(*unseen),
        training_curve=metrics.true_positive_rates(*seen),
        confusion=np.array(measured["confusion_matrix"]),
        parameters=getattr(model, "best_params_", {}),
        search=getattr(model, "cv_results_", None),
    )
