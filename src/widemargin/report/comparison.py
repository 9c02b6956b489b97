"""Support vector machines against LDA and logistic regression, on the same nested folds."""

import warnings
from collections.abc import Collection, Sequence
from functools import partial
from numbers import Integral

import numpy as np
import polars as pl
import scipy.sparse
from numpy.typing import ArrayLike
from rich.console import Console
from rich.progress import track
from sklearn.base import BaseEstimator, clone

from widemargin.auto.metrics import auc, classification_metrics, true_positive_rates
from widemargin.report import permutation
from widemargin.report.classes import RARE, check_sizes, checked_labels, classes_of
from widemargin.report.contenders import NAMES, Contenders
from widemargin.report.results import Results, Trial
from widemargin.runtime.compiler import Array
from widemargin.runtime.errors import DegenerateModelWarning
from widemargin.runtime.memory import require
from widemargin.runtime.text import quoted
from widemargin.selection.folds import make_folds, possible_folds, sample_rows
from widemargin.selection.path import regularization_path
from widemargin.storage.atomic import StrPath, replacing
from widemargin.tables.clipping import clipped
from widemargin.tables.examples import Choices, Examples, gather_examples
from widemargin.tables.frames import TableLike
from widemargin.tables.lone_values import without_lone_values
from widemargin.tables.preprocessing import TablePreprocessor

SMALL = 1000  # Up to this many rows, folds are noisy and cheap, so there are more of them.


class Comparison(Results):
    """The outcome of `compare`. Print it for the table, or `save` it as a page. `Results` lists its attributes."""

    def html(self, title: str = "Model comparison") -> str:
        """The table and its pictures, as one page that needs no other file."""
        from widemargin.report.page import render  # Only the page needs Matplotlib.

        return render(self, title)

    def save(self, path: StrPath, title: str = "Model comparison") -> None:
        """Write the page, atomically."""
        with replacing(path) as stream:
            stream.write(self.html(title).encode())


def compare(
    X: TableLike | Examples,
    y: ArrayLike | None,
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
    if not isinstance(X, Examples):
        kept = () if scipy.sparse.issparse(X) else keep
        X = gather_examples(X, checked_labels(y), Choices("classification", keep=kept, exact_text=True))
    classes, labels = classes_of(X)
    steps = TablePreprocessor() if preprocessor is None else preprocessor
    if steps.scale == "standard":
        X = without_lone_values(X)
    frame, labels, notes = _sampled(X, labels, max_rows, random_state)
    notes += check_sizes(labels, classes, folds)
    folds, small = possible_folds(labels, True, folds), labels.size <= SMALL
    outer = make_folds(labels, True, folds, random_state, repeats or (3 if small else 1))
    # Fitted on all the rows, this only places the grid and draws the effect of C. No score in the table uses it.
    overall = clone(steps).fit(frame)
    features = overall.transform(frame)
    contenders = Contenders(len(classes), 1 / sum(clipped(feature).var() for feature in features.T), *grids, n_jobs)

    result = Comparison(classes, labels.size, folds, {name: [] for name in NAMES}, notes)
    first_repeat: list[tuple[dict[str, BaseEstimator], TablePreprocessor, tuple[Array, Array]]] = []
    for train, test in track(outer, "Comparing", console=Console(stderr=True), transient=True, disable=not verbose):
        fitted = clone(overall).fit(frame[train])
        training, held_out = ((fitted.transform(frame[rows]), labels[rows]) for rows in (train, test))
        inner = make_folds(labels[train], True, 5 if small else 3, random_state)
        with warnings.catch_warnings(action="ignore", category=DegenerateModelWarning):  # The scores will show it.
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


def _sampled(examples: Examples, labels: Array, most: int, seed: int) -> tuple[pl.DataFrame, Array, list[str]]:
    """The table to work on, its labels, and notes on what was left out."""
    rows, notes = sample_rows(labels, True, most, seed, RARE), []
    if rows.size < labels.size:
        notes.append(
            f"These results are for a random {rows.size:,} of the {labels.size:,} rows, with the classes in proportion "
            f"but at least {RARE} of each. More rows tend to favour the kernels: raise the limit on rows to see."
        )
    if aside := [f"{quoted(name)} ({reason})" for name, reason in examples.set_aside.items()]:
        notes.append(f"Set aside: {', '.join(aside[:20])}{', and more' * (len(aside) > 20)}.")
    X = examples.X[rows]
    if not isinstance(X, pl.DataFrame):
        used = np.unique(X.indices)
        require(6 * 8 * rows.size * used.size, f"Comparing on {rows.size:,} rows of {used.size:,} dense features")
        first = (examples.origin and examples.origin.first_index) or 0  # Features are numbered as in the file.
        X = pl.DataFrame(X[:, used].toarray(), [f"x{first + index}" for index in used], orient="row")
    return X, labels[rows], notes


def _trial(
    contenders: Contenders, model: BaseEstimator, training: tuple[Array, Array], held_out: tuple[Array, Array]
) -> Trial:
    seen, unseen = ((labels, contenders.scores(model, X)) for X, labels in (training, held_out))
    measured = classification_metrics(held_out[1], model.predict(held_out[0]), contenders.classes, unseen[1])
    return Trial(
        **{name: measured[name] for name in ("auc", "accuracy", "balanced_accuracy")},
        training_auc=auc(*seen),
        curve=true_positive_rates(*unseen),
        training_curve=true_positive_rates(*seen),
        confusion=np.array(measured["confusion_matrix"]),
        parameters=getattr(model, "best_params_", {}),
        search=getattr(model, "cv_results_", None),
    )
