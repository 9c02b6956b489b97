"""Pictures of what a support vector machine is: its boundary and margins, and its loss."""

from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.path import Path
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_array, check_is_fitted

from widemargin.estimators.labels import known_labels
from widemargin.kernels.packing import Matrix
from widemargin.kernels.sparse import canonical
from widemargin.model.multiclass import Scheme
from widemargin.report.style import COLOURS, INK, LITERAL, all_shown, axes, colour, legend, shown
from widemargin.runtime.compiler import Array

MOST_CLASSES = 2 * len(COLOURS)
_MARKERS = "os^DvPX"  # Their number shares no factor with that of the colours, so no two classes look alike.
_RESOLUTION = 320
_SIMILAR_SCALES = 3  # Up to this ratio of spans both axes share a scale, so that right angles look right.


def boundary(model: BaseEstimator, X: Matrix, y: ArrayLike, *, slacks: bool = True, ax: Axes | None = None) -> Axes:
    """Draw a classifier of two features: its regions, boundary, margins, support vectors and slacks.

    Parameters
    ----------
    model : fitted classifier
        A kernel classifier, or a pipeline or search that ends in one. Any other gets only regions and boundary.
    X : array-like or data frame of shape (n_samples, 2)
        The rows to show. Those that are support vectors are ringed.
    y : array-like of shape (n_samples,)
    slacks : bool
        Whether to join each row that is short of its class's margin to the nearest point of that margin.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(model)
    X = canonical(X) if scipy.sparse.issparse(X) else X
    points = check_array(X.toarray() if scipy.sparse.issparse(X) and X.shape[1] == 2 else X, accept_sparse=True)
    if points.shape[1] != 2:
        raise ValueError(f"A boundary is drawn for two features, and X has {points.shape[1]}. Fit a model on two.")
    if not 2 <= len(classes := getattr(model, "classes_", ())) <= MOST_CLASSES:
        raise ValueError(f"A boundary is drawn for a classifier of 2 to {MOST_CLASSES} classes.")
    labels, ax = known_labels(y, len(points), np.asarray(classes)), axes(ax)
    across, up, unit = _window(ax, points.astype(float))
    grid = np.column_stack([np.tile(across, up.size), np.repeat(up, across.size)])
    if names := list(getattr(X, "columns", ())):
        grid = type(X)(dict(zip(names, grid.T, strict=True)))
        ax.set_xlabel(shown(names[0], 60), **LITERAL)
        ax.set_ylabel(shown(names[1], 60), **LITERAL)

    entries: list[tuple[Artist, str]] = []
    size, titles = float(np.clip(3000 / len(points), 6, 30)), all_shown(classes, 20)
    for index, region in enumerate(_regions(model, grid)):
        if region.max() > 0:
            ax.contourf(across, up, region, [0, np.inf], colors=colour(index), alpha=0.09)
        _level(ax, across, up, region, 0, colors=INK, linewidths=1.4, gid="boundary")
        own, marker = points[labels == index], _MARKERS[index % len(_MARKERS)]
        dots = ax.scatter(own[:, 0], own[:, 1], size, colour(index), marker=marker, linewidths=0, zorder=3)
        entries.append((dots, titles[index]))
    entries.append((Line2D([], [], color=INK, linewidth=1.4), "boundary"))

    machine, (rows, inner_grid) = _innermost(model, [X, grid])
    if hasattr(machine, "margin_position"):
        short = np.isin(machine.margin_position(rows, y), ["inside", "misclassified"]) & slacks
        for index, height in enumerate(_class_margins(machine, inner_grid)):
            edges = _level(ax, across, up, height, 1, colors=colour(index), linewidths=1, linestyles="--", gid="margin")
            if edges.size and (starts := points[short & (labels == index)]).size:
                lines = np.stack([starts, _nearest(starts / unit, edges / unit) * unit], axis=1)
                ax.add_collection(LineCollection(list(lines), colors=colour(index), linewidths=0.9, gid="slack"))
        ringed = points[_among(rows, machine.support_vectors_)]
        rings = ax.scatter(ringed[:, 0], ringed[:, 1], 4 * size, "none", edgecolors=INK, linewidths=0.7, gid="support")
        entries += [(Line2D([], [], color=INK, linewidth=1, linestyle="--"), "margin"), (rings, "support vector")]
        if short.any():
            entries.append((Line2D([], [], color=colour(0), linewidth=0.9), "slack"))
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, borderaxespad=0)
    return ax


def _window(ax: Axes, points: Array) -> tuple[Array, Array, Array]:
    """Frame the points. Returns the grid's coordinates, and the lengths along each axis that look equal."""
    spans = np.ptp(points, axis=0)
    spans[spans == 0] = spans.max() or 1.0
    low, high = points.min(axis=0) - 0.1 * spans, points.max(axis=0) + 0.1 * spans
    similar = spans.max() <= _SIMILAR_SCALES * spans.min()
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_aspect(1.0 if similar else spans[0] / spans[1])
    across, up = np.linspace(low, high, _RESOLUTION).T
    return across, up, np.ones(2) if similar else spans


def _regions(model: BaseEstimator, grid: ArrayLike) -> list[Array]:
    """For each class, a surface over the grid that is positive where the model predicts it."""
    if len(model.classes_) == 2 and hasattr(model, "decision_function"):
        scores = model.decision_function(grid).reshape(_RESOLUTION, -1)
        return [-scores, scores]
    # Votes jump from class to class, so a little blur takes the staircase out of the line.
    predicted = model.predict(grid).reshape(_RESOLUTION, -1)
    return [gaussian_filter((predicted == label) - 0.5, 1.2) for label in model.classes_]


def _innermost(model: BaseEstimator, inputs: list[ArrayLike]) -> tuple[BaseEstimator, list[ArrayLike]]:
    """The classifier inside pipelines and searches, and the inputs as they reach it."""
    if isinstance(model, Pipeline):
        return _innermost(model[-1], [model[:-1].transform(rows) for rows in inputs] if len(model) > 1 else inputs)
    return _innermost(model.best_estimator_, inputs) if hasattr(model, "best_estimator_") else (model, inputs)


def _class_margins(machine: BaseEstimator, grid: ArrayLike) -> list[Array]:
    """For each class, the least t f(x) among its problems, over the grid: 1 on that class's margin."""
    with np.errstate(invalid="ignore"):  # A problem whose w is 0 has no margin to draw.
        scores = machine.signed_distance(grid).reshape(_RESOLUTION, _RESOLUTION, -1) / machine.margin_
    count = len(machine.classes_)
    sides = Scheme(count, machine.multi_class).signs(np.arange(count))
    return [(scores[..., signs != 0] * signs[signs != 0]).min(axis=-1) for signs in sides]


def _level(ax: Axes, across: Array, up: Array, surface: Array, level: float, gid: str, **style: Any) -> Array:
    """Draw where a surface has a value, if anywhere. Returns the line's edges, shaped (edges, 2 ends, 2)."""
    if not surface.min() < level < surface.max():
        return np.empty((0, 2, 2))
    contour = ax.contour(across, up, surface, [level], **style)
    contour.set_gid(gid)
    path = contour.get_paths()[0]
    vertices = np.asarray(path.vertices)
    edges = np.stack([vertices[:-1], vertices[1:]], axis=1)[np.asarray(path.codes)[1:] != Path.MOVETO]
    return np.asarray(edges[(edges[:, 0] != edges[:, 1]).any(axis=1)])


def _nearest(points: Array, edges: Array) -> Array:
    """The foot of the perpendicular from each point to the nearest edge's line."""
    start, end = edges[KDTree(edges.mean(axis=1)).query(points)[1]].transpose(1, 0, 2)
    along = (end - start) / np.linalg.norm(end - start, axis=1, keepdims=True)
    return np.asarray(start + along * np.sum((points - start) * along, axis=1, keepdims=True))


def _among(rows: Matrix, vectors: Matrix) -> Array:
    rows, vectors = (np.asarray(part.toarray() if scipy.sparse.issparse(part) else part) for part in (rows, vectors))
    if not len(vectors):
        return np.zeros(len(rows), bool)
    # A pipeline's transform may round differently from its fit_transform.
    return np.asarray(KDTree(vectors).query(rows)[0] <= 1e-9 * np.ptp(rows.astype(float), axis=0).max())


def losses(*, ax: Axes | None = None) -> Axes:
    """Draw the hinge loss against the logistic loss, and the misclassification error that both bound.

    The logistic loss is in bits, so that all three pass through (0, 1).

    Parameters
    ----------
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, margins = axes(ax), np.linspace(-3, 3, 241)
    ax.plot(margins, np.maximum(0, 1 - margins), color=colour(0), linewidth=2, label="hinge (SVM)", zorder=3)
    ax.plot(margins, np.logaddexp(0, -margins) / np.log(2), color=colour(1), linewidth=2, label="logistic")
    ax.plot([-3, 0, 0, 3], [1, 1, 0, 0], color=INK, linewidth=1, linestyle=":", label="misclassification")
    ax.set(xlabel="t f(x): the label times the score", ylabel="Loss", xlim=(-3, 3))
    ax.legend(frameon=False)
    return ax
