"""Linear and landmark fits with a few wild targets, cells or weights, and fits that float64 cannot finish."""

import os
import warnings

import numpy as np
import pytest
import scipy.sparse
from linear_oracle import KINDS, exact_solution, mean_loss, parameters_of
from oracle import naive_kernel
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVR, LinearSVC, LinearSVR, PrecisionError

ROWS, ROUNDS = 120, max(1, int(os.environ.get("WIDEMARGIN_CASES", 0)) // 100)
COUNTS = {"target": 2, "many targets": 36, "cell": 1, "column": 4, "row": 1, "weight": 1, "weights": 6}
CASES = [(*kind, wild) for kind in KINDS for wild in COUNTS if "target" not in wild or kind in KINDS[4:6]]


def spoiled(X, y, wild, size):
    """The training rows, with wild values of this size in the first few."""
    X, y, weights, rows = X[:ROWS].copy(), y[:ROWS].copy(), np.ones(ROWS), slice(COUNTS[wild])
    if "target" in wild:
        y[rows] = size
    elif "weight" in wild:
        weights[rows] = abs(size)
    else:
        X[rows, slice(None) if wild == "row" else 1] = size
    return X, y, weights


def tame(wild, size):
    """Clarabel fails on the wild size. The optimum hardly differs at this one, where it succeeds."""
    return np.sign(size) * (1e5 if "weight" in wild else 1e3)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("case", range(len(CASES)))
def test_the_held_out_loss_is_that_of_the_exact_model(case, seed):
    rng, (estimator, parameters, wild) = np.random.default_rng([case, seed]), CASES[case]
    X = rng.normal(size=(ROWS + 400, 4))
    y = X @ [1, -1, 0.5, 0] + 0.3 * rng.normal(size=len(X))
    if estimator is LinearSVC:
        y = np.digitize(y, [-0.6, 0.6] if "multi_class" in parameters else [0])
    size = rng.choice([-1, 1]) * 10.0 ** rng.integers(7, 18 if "target" in wild else 9 if wild == "column" else 11)
    model = estimator(**parameters, **[{}, {}, {"fit_intercept": False}, {"intercept_scaling": 2.0}][rng.integers(4)])
    rows, targets, weights = spoiled(X, y, wild, size)
    model.fit(scipy.sparse.csr_array(rows) if rng.random() < 0.4 else rows, targets, weights)
    exact = exact_solution(model, *spoiled(X, y, wild, tame(wild, size)))[0]
    ours, theirs = (mean_loss(model, w, X[ROWS:], y[ROWS:]) for w in (parameters_of(model), exact))
    assert ours == pytest.approx(theirs, rel=0.02)
    assert model.duality_gap_ <= model.tol * model.objective_


def test_a_wild_target_leaves_coordinate_descent_as_exact_as_it_was():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((2000, 600), density=0.03, format="csr", rng=rng)
    y = X @ rng.normal(size=600) + 0.1 * rng.normal(size=2000)
    wild, mild = (LinearSVR().fit(X, np.r_[first, y[1:]]).predict(X) for first in (1e12, 30))
    assert np.abs(wild - mild).mean() < 0.01


def curved(rng, estimator):
    X = rng.normal(size=(ROWS + 100, 3))
    y = X[:, 0] + X[:, 1] * X[:, 2] + 0.2 * rng.normal(size=len(X))
    return X, y if estimator is SVR else (y > 0).astype(int)


@pytest.mark.parametrize(
    ("estimator", "wild"), [(SVR, "target"), (SVR, "many targets"), (SVR, "weights"), (SVC, "weights"), (SVC, "cell")]
)
def test_with_every_row_a_landmark_the_model_is_the_exact_one(estimator, wild):
    X, y = curved(np.random.default_rng(0), estimator)
    model = estimator(gamma=0.3, n_components=ROWS).fit(*spoiled(X, y, wild, 1e10))
    rows, targets, weights = spoiled(X, y, wild, tame(wild, 1))
    everything = np.vstack([rows, X[ROWS:]])
    values, vectors = np.linalg.eigh(naive_kernel("rbf", everything, everything, 0.3, dtype=float))
    features = (vectors * np.sqrt(np.abs(values)))[:, values > 1e-6]
    linear = LinearSVR(epsilon=0.1) if estimator is SVR else LinearSVC(loss="hinge")
    exact = exact_solution(linear, features[:ROWS], targets, weights)[0]
    scores = (model.predict if estimator is SVR else model.decision_function)(X[ROWS:])
    assert np.abs(scores - features[ROWS:] @ exact[:-1] - exact[-1]).mean() < 0.01


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("size", [999, 1e9])
@pytest.mark.parametrize("landmarks", [40, ROWS])
@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_a_wild_cell_does_not_ruin_a_polynomial_on_landmarks(estimator, landmarks, size):
    X, y = curved(np.random.default_rng(0), estimator)
    model = estimator(kernel="poly", gamma=0.3, coef0=1, n_components=landmarks)
    clean = model.fit(X[:ROWS], y[:ROWS]).score(X[ROWS:], y[ROWS:])
    assert model.fit(*spoiled(X, y, "cell", size)).score(X[ROWS:], y[ROWS:]) > clean - 0.03


def test_a_fit_that_stops_short_returns_the_best_model_seen():
    X, y = curved(np.random.default_rng(0), SVC)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        models = [LinearSVC(loss="hinge", C=1e4, max_iter=steps).fit(X * [1, 30, 900], y) for steps in range(1, 16)]
    objectives = np.array([model.objective_ for model in models])
    assert (np.diff(objectives) <= 1e-12 * objectives[1:]).all()
    assert all(model.objective_ - model.duality_gap_ <= objectives[-1] * (1 + 1e-9) for model in models)


@pytest.mark.parametrize(("estimator", "parameters"), KINDS)
def test_past_float64_a_model_is_good_and_warns(estimator, parameters):
    X = np.random.default_rng(0).normal(size=(100, 3))
    y = X[:, 0] + 0.5 * np.sin(np.arange(100))
    y = y if estimator is LinearSVR else y > 0
    with pytest.warns(ConvergenceWarning, match="Float64"):
        assert estimator(**parameters).fit(X * 1e30, y).score(X * 1e30, y) > 0.8


def test_a_model_no_better_than_a_constant_is_refused():
    X = np.random.default_rng(0).normal(size=(100, 3))
    with pytest.raises(PrecisionError, match="no better than a constant"):
        LinearSVR().fit(X * 1e200, X[:, 0])
