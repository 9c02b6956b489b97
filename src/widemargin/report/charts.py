"""Pictures of how well a model does, and why. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import confusion_matrix
from sklearn.utils import Bunch
from sklearn.utils.multiclass import unique_labels

from widemargin.auto.metrics import RATES, auc, true_positive_rates
from widemargin.estimators.labels import known_labels
from widemargin.report.style import FAINT, INK, LITERAL, all_shown, axes, colour, legend, shown, unframe
from widemargin.runtime.compiler import Array
from widemargin.selection.path import RegularizationPath

_MOST_WRITTEN = 12  # Up to this many cells along a side, there is room to write their numbers.
_MOST_TICKS = 30


def roc(
    y: ArrayLike,
    scores: ArrayLike | Mapping[str, ArrayLike],
    *,
    classes: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw ROC curves. With more than two classes, each curve is the mean of those of one class against the rest.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
    scores : array-like, or a mapping from names to them
        What `decision_function` or `predict_proba` gave.
    classes : array-like, optional
        The model's `classes_`, if `y` lacks some of them.
    ax : matplotlib.axes.Axes, optional
    """
    classes = np.unique(y) if classes is None else np.asarray(classes)
    order = np.argsort(classes)
    labels = order[known_labels(y, len(np.asarray(y)), classes[order])]
    if np.unique(labels).size < 2:
        raise ValueError("A ROC curve needs rows of at least two classes.")
    curves = {}
    for name, given in (scores if isinstance(scores, Mapping) else {"model": scores}).items():
        table = np.asarray(given, float)
        table = np.column_stack([-table, table]) if table.ndim == 1 else table
        if table.shape != (labels.size, classes.size):
            raise ValueError(
                f"{name!r} has scores of shape {np.shape(given)}, for {labels.size} rows of {classes.size} classes."
            )
        curves[name] = true_positive_rates(labels, table), auc(labels, table)
    return draw_roc(curves, axes(ax))


def draw_roc(curves: Mapping[str, tuple[Array, float]], ax: Axes) -> Axes:
    """Draw each named pair of true positive rates and area."""
    ax.plot([0, 1], [0, 1], color=FAINT, linewidth=0.8, linestyle=":")
    entries: list[tuple[Artist, str]] = []
    for index, (name, (rates, area)) in enumerate(curves.items()):
        (line,) = ax.plot(np.r_[0, RATES], np.r_[0, rates], color=colour(index), linewidth=1.5)
        entries.append((line, f"{shown(name)} ({area:.3f})"))
    ax.set(xlabel="False positive rate", ylabel="True positive rate", xlim=(-0.02, 1), ylim=(0, 1.02), aspect="equal")
    legend(ax, entries, loc="lower right", title="Area under the curve", title_fontsize="small", edgecolor="none")
    unframe(ax)
    return ax


def confusion(y: ArrayLike, predicted: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw a confusion matrix, shaded by each cell's share of its true class.

    Parameters
    ----------
    y, predicted : array-like of shape (n_samples,)
    ax : matplotlib.axes.Axes, optional
    """
    classes = unique_labels(y, predicted)
    return draw_confusion(confusion_matrix(y, predicted, labels=classes), list(classes), axes(ax))


def draw_confusion(counts: Array, classes: Sequence[object], ax: Axes) -> Axes:
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = all_shown(classes, 16)
    _cells(ax, shares, np.char.mod("%d", counts), names, names, Normalize(0, 1))
    if len(names) > 20:
        ax.tick_params("x", labelrotation=90)
    elif sum(map(len, names)) > 20 and max(map(len, names)) > 2:
        for label in ax.get_xticklabels():
            label.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")
    ax.set(xlabel="Predicted", ylabel="True", aspect="equal")
    ax.invert_yaxis()
    return ax


def heat_map(search: BaseEstimator | Mapping[str, ArrayLike], *, ax: Axes | None = None) -> Axes:
    """Draw cross-validated scores over C and gamma, with the best cell outlined.

    Cells that were not scored are grey. If other parameters were searched too, a cell shows its best score.

    Parameters
    ----------
    search : fitted SVCCV, SVRCV or GridSearchCV, or its `cv_results_`
        A pipeline's names, such as ``svc__C``, are understood.
    ax : matplotlib.axes.Axes, optional
    """
    results: Any = search if isinstance(search, Mapping) else search.cv_results_
    cells: dict[tuple[float | str, float | str], float] = {}
    for parameters, score in zip(results["params"], results["mean_test_score"], strict=True):
        named = {name.rpartition("__")[2]: value for name, value in parameters.items()}
        if named.get("C") is not None and named.get("gamma") is not None and np.isfinite(score):
            cell = named["C"], named["gamma"]
            cells[cell] = max(score, cells.get(cell, -np.inf))
    if not cells:
        raise ValueError("A heat map needs a search that scored values of both C and gamma.")
    Cs, gammas = (
        sorted(set(side), key=lambda value: (isinstance(value, str), value)) for side in zip(*cells, strict=True)
    )
    scores = np.array([[cells.get((C, gamma), np.nan) for gamma in gammas] for C in Cs])
    across, up = (
        [value if isinstance(value, str) else f"{value:.4g}" if value >= 1 else f"{value:.2g}" for value in side]
        for side in (gammas, Cs)
    )
    # The worst cells are far below the rest, and would leave no contrast among those that matter.
    shades = Normalize(np.nanquantile(scores, 0.3), np.nanmax(scores), clip=True)
    ax = axes(ax)
    digits = 3 if len(gammas) <= 7 else 2
    texts = np.char.mod(f"%.{digits}f" if np.nanmax(abs(scores)) < 10 else "%.3g", scores)
    _cells(ax, scores, texts, across, up, shades)
    row, column = divmod(int(np.nanargmax(scores)), len(gammas))
    ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, color=colour(4), linewidth=2.5, clip_on=False))
    if max(scores.shape) > _MOST_WRITTEN:
        ax.figure.colorbar(ax.collections[-1], ax=ax, extend="min", label="Score")
    ax.tick_params("x", labelrotation=45 if len(gammas) > 6 else 0)
    ax.set(xlabel="gamma", ylabel="C")
    return ax


def _cells(ax: Axes, values: Array, texts: Array, across: list[str], up: list[str], shades: Normalize) -> None:
    """A shaded table with named rows and columns."""
    edges = [np.arange(count + 1) - 0.5 for count in values.shape[::-1]]
    small = max(values.shape) <= _MOST_WRITTEN
    ax.pcolormesh(
        *edges, values, cmap=colormaps["Blues"].with_extremes(bad="#dddddd"), norm=shades, rasterized=not small
    )
    for axis, names in ((ax.xaxis, across), (ax.yaxis, up)):
        step = -(-len(names) // _MOST_TICKS)
        axis.set_ticks(range(0, len(names), step), names[::step], fontsize="small" if small else "x-small", **LITERAL)
    for row, column in np.argwhere(np.isfinite(values) & small):
        ink = "white" if shades(values[row, column]) > 0.6 else INK
        size = "small" if max(values.shape) <= 7 else "x-small"
        ax.text(column, row, texts[row, column], ha="center", va="center", color=ink, fontsize=size)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def effect_of_C(path: RegularizationPath, *, ax: Axes | None = None) -> Axes:
    """Draw the margin (left axis) and the number of support vectors (right axis) against C.

    Parameters
    ----------
    path : what `widemargin.regularization_path` returns
    ax : matplotlib.axes.Axes, optional
    """
    ax = _along_C(ax)
    ax.plot(path.Cs, path.margin, "o-", color=colour(0), markersize=4)
    ax.set_ylabel("Margin, 1/|w|", color=colour(0))
    ax.set_ylim(bottom=0)
    twin = ax.twinx()
    twin.plot(path.Cs, path.n_support, "s--", color=colour(1), markersize=4)
    twin.set_ylabel("Support vectors", color=colour(1))
    twin.set_ylim(0, 1.05 * np.max(path.n_support))
    twin.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    unframe(ax)
    twin.spines["top"].set_visible(False)
    return ax


def error_curves(path: RegularizationPath, *, ax: Axes | None = None) -> Axes:
    """Draw the training and cross-validated errors against C.

    Parameters
    ----------
    path : what `widemargin.regularization_path` returns
    ax : matplotlib.axes.Axes, optional
    """
    ax = _along_C(ax)
    ax.plot(path.Cs, path.train_error, "s--", color=FAINT, markersize=4, label="training", clip_on=False)
    ax.plot(path.Cs, path.validation_error, "o-", color=colour(0), markersize=4, label="held out", clip_on=False)
    ax.set_ylabel("Error")
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False, fontsize="small")
    unframe(ax)
    return ax


def _along_C(ax: Axes | None) -> Axes:
    ax = axes(ax)
    ax.set(xscale="log", xlabel="C")
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    return ax


def importance(
    names: Sequence[object], importances: ArrayLike | Bunch, *, top: int = 20, ax: Axes | None = None
) -> Axes:
    """Draw the most important columns as bars, with one standard deviation either way.

    Parameters
    ----------
    names : sequence of shape (n_columns,)
    importances : array-like of shape (n_columns, n_repeats), or what `permutation_importance` returns
        How much the score fell each time that a column was shuffled.
    top : int
        How many columns to show.
    ax : matplotlib.axes.Axes, optional
    """
    falls, names = np.asarray(getattr(importances, "importances", importances), float), list(names)
    if len(falls) != len(names):
        raise ValueError(f"There are {len(names)} names for the importances of {len(falls)} columns.")
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")
    falls, ax = falls.reshape(len(names), -1), axes(ax)
    order = np.argsort(-falls.mean(axis=1), kind="stable")[:top][::-1]
    whiskers = {"xerr": falls[order].std(axis=1), "error_kw": {"ecolor": INK, "elinewidth": 0.8}}
    ax.barh(range(order.size), falls[order].mean(axis=1), 0.7, color=colour(5), **whiskers)
    ax.set_yticks(range(order.size), all_shown([names[index] for index in order], 24), fontsize="small", **LITERAL)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set(xlabel="Fall in score when shuffled", ylim=(-0.7, order.size - 0.3))
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.tick_params("y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    return ax
