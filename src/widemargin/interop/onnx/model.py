"""A model as an ONNX graph in float64.

ONNX's own SVM operators work in float32 and have fewer kernels and another tie rule, so the graph is plain arithmetic.
"""

import json

import numpy as np
import polars as pl
import scipy.sparse
from onnx import ModelProto, TensorProto, helper
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.base import plain_estimator
from widemargin.interop.onnx.graph import DOUBLE, INT64, ML, STRING, Graph, Shape, check_size
from widemargin.kernels.packing import Matrix
from widemargin.model.base import Model
from widemargin.model.decision import LEAST_PROBABILITY, Decision
from widemargin.model.expansion import scoring_space
from widemargin.model.kernel_model import KernelModel
from widemargin.runtime.compiler import Array
from widemargin.tables.preprocessing import CategoryColumn, NumberColumn, category_keys, table_steps
from widemargin.tables.values import MISSING, tidied

Output = tuple[str, int, Shape]  # a value, the type of its elements, and its shape

ROWS = "rows"
_OPERATORS, _IR_VERSION = {"": 18, ML: 3}, 8  # what onnxruntime has read since 1.14


def onnx_model(model: BaseEstimator) -> ModelProto:
    """The graph from raw columns, or the matrix X, to `prediction` and any `scores` and `probabilities`."""
    check_is_fitted(model)
    graph, plain = Graph(), plain_estimator(model)
    fitted = plain.fitted()
    scores, problems = _scores(graph, fitted, _features(graph, model)), fitted.intercepts.size
    outputs: dict[str, Output]
    if fitted.decision:
        outputs = _classify(graph, fitted.decision, scores, np.asarray(model.classes_))
    elif is_regressor(plain):
        outputs = {"prediction": (scores, DOUBLE, [ROWS, problems]) if problems > 1 else _flat(graph, scores)}
    else:
        flat = _flat(graph, scores)
        outputs = {"prediction": (graph.Where(graph.Less(flat[0], 0.0), -1, 1), INT64, [ROWS]), "scores": flat}
    taken = {item.name for item in graph.inputs}
    for name, output in outputs.items():
        while name in taken:  # A column may have the same name.
            name += "_"
        graph.output(name, *output)
    operators = [helper.make_opsetid(*pair) for pair in _OPERATORS.items()]
    finished = graph.finished(type(plain).__name__)
    proto = helper.make_model(finished, opset_imports=operators, ir_version=_IR_VERSION, producer_name="widemargin")
    if fitted.decision:
        helper.set_model_props(proto, {"classes": json.dumps(model.classes_.tolist(), default=str)})
    return proto


def _flat(graph: Graph, column: str) -> Output:
    return graph.Squeeze(column, [1]), DOUBLE, [ROWS]


def _features(graph: Graph, model: BaseEstimator) -> str:
    if steps := table_steps(model):
        parts = (_one_hot(graph, c) if isinstance(c, CategoryColumn) else _number(graph, c) for c in steps.columns_)
        return graph.Concat(*parts, axis=1)
    X = graph.input("X", DOUBLE, [ROWS, model.n_features_in_])
    if (scaler := getattr(model, "preprocessor_", None)) is None:
        return X
    return graph.Div(X if scaler.bounds is None else _clip(graph, X, *scaler.bounds), scaler.spreads)


def _clip(graph: Graph, values: str, low: float | Array, high: float | Array) -> str:
    return graph.Min(graph.Max(values, low), high) if np.isfinite(np.append(low, high)).any() else values


def _input(graph: Graph, name: str, element: int) -> str:
    if not name:
        raise ValueError("an ONNX graph cannot hold an input for a column without a name")
    return graph.Unsqueeze(graph.input(name, element, [ROWS]), [1])


def _number(graph: Graph, column: NumberColumn) -> str:
    values = _input(graph, column.name, DOUBLE)
    filled = graph.Where(graph.Equal(values, values), _clip(graph, values, column.low, column.high), column.fill)
    return graph.Div(graph.Sub(filled, column.centre), column.spread)


def _one_hot(graph: Graph, column: CategoryColumn) -> str:
    """ONNX can fold case only through the host's locales, so the graph lists the spellings instead."""
    seen = {*column.spellings, *column.categories, *MISSING, "NaN", "NaT"}
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    texts = pl.Series(sorted({case(text) for text in seen for case in cases}))
    places = {category: place for place, category in enumerate(column.categories)}
    codes = [places.get(key, -1) for key in category_keys(tidied(texts, "category"), column.exact)]
    cells = _input(graph, column.name, STRING)
    found = graph.LabelEncoder(cells, keys_strings=texts.to_list(), values_int64s=codes, default_int64=-1, domain=ML)
    return graph.Cast(graph.Equal(found, np.arange(len(places))), to=DOUBLE)


def _dense(matrix: Matrix) -> Array:
    check_size(8 * matrix.shape[0] * matrix.shape[1])
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix, np.float64)


def _scores(graph: Graph, model: Model, X: str) -> str:
    """Rows by problems."""
    if model.normals is not None:
        return graph.Add(graph.MatMul(X, _dense(model.normals).T), model.intercepts)
    assert isinstance(model, KernelModel)
    if model.kernel.name == "callable":
        raise ValueError("an ONNX graph cannot hold a callable kernel")
    if not model.support.size:
        return graph.Add(graph.MatMul(X, np.zeros((model.features, model.intercepts.size))), model.intercepts)
    is_given = model.kernel.name == "precomputed"
    values = graph.Gather(X, model.support, axis=1) if is_given else _kernel_values(graph, model, X)
    return graph.Add(graph.MatMul(values, _dense(model.weights)), model.intercepts)


def _kernel_values(graph: Graph, model: KernelModel, X: str) -> str:
    """Rows by vectors."""
    kernel, vectors, gamma = model.kernel, _dense(model.vectors), float(model.kernel.gamma)
    if kernel.name in ("poly", "sigmoid"):
        inner = graph.Add(graph.MatMul(X, gamma * vectors.T), float(kernel.coef0))
        if kernel.name == "poly":
            return graph.Pow(inner, float(kernel.degree))
        return graph.Sub(graph.Mul(_expit(graph, graph.Mul(inner, 2.0)), 2.0), 1.0)
    # As in `predict`, squared distances are expanded about the vectors' medians, unless that would cancel.
    if kernel.name == "rbf" and not (space := scoring_space(kernel, model.vectors, model.weights)).direct:
        centre = space.rows.layout.shift
        X, vectors = graph.Sub(X, centre), vectors - centre
        norms = graph.Add(graph.ReduceSum(graph.Mul(X, X), [1]), (vectors**2).sum(axis=1))
        return graph.Exp(graph.Mul(graph.Max(graph.Sub(norms, graph.MatMul(X, 2 * vectors.T)), 0.0), -gamma))

    def add_feature(body: Graph, total: str, x: str, z: str) -> str:
        if kernel.name == "intersection":
            return body.Add(total, body.Min(x, z))
        difference = body.Abs(body.Sub(x, z))
        if kernel.name != "laplacian":
            difference = body.Mul(difference, difference)
        if kernel.name == "chi2":
            difference = body.Div(difference, body.Max(body.Add(x, z), 1e-300))
        return body.Add(total, difference)

    # The features are added one at a time. All at once would need rows x vectors x features of memory.
    zeros = graph.Expand(graph.Mul(graph.Gather(X, [0], axis=1), 0.0), [1, len(vectors)])
    total = graph.fold(add_feature, zeros, graph.Unsqueeze(graph.Transpose(X), [2]), vectors.T)
    return total if kernel.name == "intersection" else graph.Exp(graph.Mul(total, -gamma))


def _expit(graph: Graph, values: str) -> str:
    return graph.Div(1.0, graph.Add(graph.Exp(graph.Min(graph.Neg(values), 700.0)), 1.0))


def _classify(graph: Graph, decision: Decision, scores: str, classes: Array) -> dict[str, Output]:
    """The same steps as `Decision`, giving `predict`, `decision_function` (by class) and `predict_proba`."""
    wide: Shape = [ROWS, classes.size]
    outputs: dict[str, Output] = {}
    order = np.arange(classes.size)
    if (sigmoids := decision.sigmoids) is not None:
        scores = graph.Add(graph.Mul(scores, sigmoids[:, 0]), sigmoids[:, 1])
        probabilities = _probabilities(graph, decision, scores)
        outputs["probabilities"] = probabilities, DOUBLE, wide
        if classes.size == 2:
            scores = graph.Add(scores, np.diff(decision.log_costs))
        else:
            scores = graph.Add(graph.Log(graph.Max(probabilities, 1e-300)), decision.log_costs)
    ranking = scores
    if classes.size == 2:
        ranking = graph.Mul(_wins(graph, scores, decision.wins_draws), [-1.0, 1.0])
    elif sigmoids is None and decision.scheme.paired:
        signs = _dense(decision.scheme.signs(np.arange(classes.size)).T)
        sums = graph.MatMul(scores, signs)
        tie_breaks = graph.Div(sums, graph.Mul(graph.Add(graph.Abs(sums), 1.0), 3.0))
        votes, shown = (
            graph.Add(graph.MatMul(_wins(graph, scores, draws), signs / 2), (classes.size - 1) / 2)
            for draws in (decision.wins_draws, np.ones(len(signs), np.bool_))
        )
        scores = graph.Add(shown, tie_breaks)
        ranking, order = (scores, order) if decision.break_ties else (votes, decision.tie_order)
    best = graph.ArgMax(graph.Gather(ranking, order, axis=1), axis=1, keepdims=0)
    element = {"i": INT64, "u": INT64, "f": DOUBLE, "b": TensorProto.BOOL}.get(classes.dtype.kind, STRING)
    labels = classes.astype(str) if element == STRING else classes
    by_class: Output = _flat(graph, scores) if classes.size == 2 else (scores, DOUBLE, wide)
    return {"prediction": (graph.Gather(labels[order], best), element, [ROWS]), "scores": by_class, **outputs}


def _wins(graph: Graph, scores: str, wins_draws: Array) -> str:
    """+1 where a problem's positive class wins, else -1."""
    return graph.Where(graph.Or(graph.Greater(scores, 0.0), graph.And(graph.Equal(scores, 0.0), wins_draws)), 1.0, -1.0)


def _probabilities(graph: Graph, decision: Decision, log_odds: str) -> str:
    scheme, present = decision.scheme, decision.present
    if scheme.classes == 2:
        return _expit(graph, graph.Mul(log_odds, [-1.0, 1.0]))
    shares = _expit(graph, graph.Gather(log_odds, np.flatnonzero(decision.trained), axis=1))
    if scheme.paired:
        shares = _couple(graph, shares, int(present.sum()))
    return graph.MatMul(graph.Div(shares, graph.ReduceSum(shares, [1])), np.eye(scheme.classes)[present])


def _couple(graph: Graph, wins: str, classes: int) -> str:
    """`decision.couple`, before it normalises. The matrix is positive definite, so elimination needs no pivoting."""
    first, second = np.triu_indices(classes, 1)
    identity, pairs = np.eye(classes), np.zeros((classes, classes), np.int64)
    pairs[first, second] = pairs[second, first] = np.arange(first.size)
    upper = np.triu(1 - identity)
    wins = graph.Min(graph.Max(wins, LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
    beats = graph.Add(graph.Mul(graph.Gather(wins, pairs, axis=1), upper - upper.T), upper.T)
    matrix = graph.Sub(1.0, graph.Mul(beats, graph.Transpose(beats, perm=[0, 2, 1])))
    matrix = graph.Add(matrix, graph.Mul(graph.ReduceSum(graph.Mul(beats, beats), [1]), identity))
    # The right-hand side, which is all ones, becomes a last column.
    system = graph.Add(graph.MatMul(matrix, np.eye(classes, classes + 1)), np.eye(classes + 1)[-1])

    def eliminate(body: Graph, system: str, pick_row: str, pick_column: str) -> str:
        row, column = body.ReduceSum(body.Mul(system, pick_row), [1]), body.MatMul(system, pick_column)
        row = body.Div(row, body.MatMul(row, pick_column))
        return body.Sub(system, body.Mul(body.Sub(column, pick_row), row))

    solved = graph.fold(eliminate, system, identity[:, :, None], np.eye(classes, classes + 1)[:, :, None])
    return graph.Max(graph.Gather(solved, classes, axis=2), 1e-16)
