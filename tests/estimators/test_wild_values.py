"""A few wild targets, cells or weights set no tolerance and no scale: the model is still an exact solver's.

Set WIDEMARGIN_CASES to run more cases.
"""

import os
import warnings

import numpy as np
import pytest
import sklearn.svm
from oracle import blobs, coefficients, exact_model, kernel_of, naive_kernel, primal_objective, widest_difference
from paths import lower_thresholds
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from widemargin.qp.solver import Solver
from widemargin.runtime.errors import PrecisionError
from widemargin.runtime.job import Stop

pytestmark = pytest.mark.filterwarnings("ignore::widemargin.DegenerateModelWarning")

WILD = (999, 99999, 1e10, 2**31 - 1, -9999999999)


def draw(rng):
    """An estimator's name and parameters, its kernel's, and rows with targets and weights. The last 300 are clean."""
    name = str(rng.choice(["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]))
    kernel = str(rng.choice(["linear", "poly", "rbf", "laplacian", "intersection"]))
    n, d = int(rng.integers(30, 130)), int(rng.integers(2, 7))
    X = rng.normal(size=(n + 300, d))
    y = X @ rng.normal(size=d) / np.sqrt(d) + 0.2 * rng.normal(size=len(X))
    X += 3 * (kernel == "intersection" or name == "OneClassSVM")
    y, weights = y if name.endswith("SVR") else (y > np.median(y[:n])) * 1, np.ones(n)
    kind = str(
        rng.choice(["cell", "weight", "target", "target"] if name.endswith("SVR") else ["cell", "cell", "weight"])
    )
    rows, value = rng.choice(n, rng.choice([1, 1, 2, 4]), replace=False), rng.choice(WILD)
    if kind == "cell":
        X[rows, rng.integers(d, size=rng.choice([1, rows.size]))] = value
    else:
        (y if kind == "target" else weights)[rows] = value
    X = abs(X) if kernel == "intersection" else X
    shape = {"gamma": 1 / d, "coef0": float(rng.integers(2)), "degree": int(rng.integers(2, 4))}
    parameters = {} if name in ("NuSVC", "OneClassSVM") else {"C": float(rng.choice([0.3, 1, 10]))}
    if name not in ("SVC", "SVR"):
        parameters["nu"] = 0.4567  # If nu times the rows were whole, the intercept might not be unique.
    return name, parameters, kernel, shape, X, y, abs(weights)


def held_out_loss(name, scores, y):
    if name == "OneClassSVM":
        return abs(scores).mean()  # This is its loss when nu is a half.
    return abs(y - scores).mean() if name.endswith("SVR") else np.maximum(0, 1 - (2 * y - 1) * scores).mean()


def losses(seed, monkeypatch):
    """The held-out losses of the model and of Clarabel's, and whether it converged. None if Clarabel finds no model."""
    rng = np.random.default_rng(seed)
    name, parameters, kernel, shape, X, y, weights = draw(rng)
    n, K = weights.size, naive_kernel(kernel, X, X[: weights.size], **shape)
    # A target beyond the model's reach pulls on it with a force of C, however far beyond it is.
    if not (exact := exact_model(name, K[:n], y[:n].clip(-900, 900), weights, **parameters)):
        return None
    form = rng.choice(["formula", "formula", "precomputed", "callable"])
    if form == "precomputed":
        X, kernel = K.astype(float), "precomputed"
    elif form == "callable":
        kernel = lambda A, B, name=kernel: naive_kernel(name, A, B, **shape, dtype=float)  # noqa: E731
    if rng.random() < 0.5:
        lower_thresholds(monkeypatch, rng)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Float64 may not certify a wild row.
        model = getattr(wm, name)(kernel=kernel, **shape, **parameters).fit(X[:n], y[:n], weights)
    scores = model.predict(X[n:]) if name.endswith("SVR") else model.decision_function(X[n:])
    expected = (K[n:] @ exact[0] + exact[1]).astype(float)
    return held_out_loss(name, scores, y[n:]), held_out_loss(name, expected, y[n:]), model.stop_reason_ == "converged"


PARALLEL = (349, 448, 712, 713, 723, 1254, 1375, 1714, 5910)  # Several wild rows that are parallel to within rounding.


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("WIDEMARGIN_CASES", 120))), *PARALLEL}))
def test_the_held_out_loss_is_an_exact_solvers(seed, monkeypatch):
    if found := losses(seed, monkeypatch):
        loss, exact, is_certified = found
        assert loss <= 1.03 * exact + 2e-3
        # Where float64 cannot resolve the wild rows, the model may do better for ignoring some of them.
        assert not is_certified or loss >= 0.97 * exact - 2e-3


def line(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    return X, X @ [1, -1, 0.5, 0, 0] + 0.1 * rng.normal(size=n)


@pytest.mark.parametrize("code", [1e10, -9.97e36])
@pytest.mark.parametrize("model", [wm.SVR(), wm.NuSVR()], ids=repr)
def test_a_wild_target_hardly_moves_a_large_fit(model, code):
    X, y = line(1200)
    clean = model.fit(X[:900], y[:900]).predict(X[900:])
    y[[0, 450]] = code
    assert abs(model.fit(X[:900], y[:900]).predict(X[900:]) - clean).mean() < 0.02


@pytest.mark.parametrize("rows", [[0], [1], [16, 32, 48, 99]], ids=str)
@pytest.mark.parametrize(("kernel", "code"), [("poly", 999), ("poly", 1e10), ("rbf", 99999), ("linear", 1e10)])
def test_a_wild_cell_leaves_the_nu_models_as_they_were(kernel, code, rows):
    """They do not depend on the kernel's size, which gamma="scale" takes from the wild cell."""
    X, y = line(600)
    X += 3
    X[rows, 3] = code
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert np.mean(wm.OneClassSVM(kernel=kernel).fit_predict(X) < 0) == pytest.approx(0.5, abs=0.02)
        assert wm.NuSVC(kernel=kernel).fit(X, y > 0).score(X, y > 0) > 0.93


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR"])
def test_a_wild_cell_does_not_end_a_sigmoid_fit(name):
    X, y = line(400)
    X[[0, 7], 3], y = 1e10, y if name == "SVR" else y > 0
    with warnings.catch_warnings(action="ignore"):
        models = [getattr(library, name)(kernel="sigmoid", gamma=0.02).fit(X, y) for library in (wm, sklearn.svm)]
    assert models[0].score(X, y) == pytest.approx(models[1].score(X, y), rel=0.01)


@pytest.mark.parametrize("size", [1e5, 1e8])
def test_the_tolerance_is_absolute_on_large_targets(size):
    X, y = line(400)
    model = wm.SVR(C=size, epsilon=0).fit(X, size * y)
    beta = coefficients(model, 400)[0]
    gradient, bound = size * y - kernel_of(model, X, X) @ beta, np.full(400, size)
    assert widest_difference(beta, -bound, bound, gradient, gradient) <= 1e-3


def test_a_wild_row_hides_no_fault_in_a_matrix():
    X, y = blobs()
    X[0, 1] = 1e10
    K = X @ X.T
    with pytest.warns(wm.IndefiniteKernelWarning), warnings.catch_warnings(action="default"):
        wm.SVC(kernel="precomputed", max_iter=500).fit(K - 3 * np.outer(X[:, 0], X[:, 0]) - np.eye(200), y)
    K[3, 7] += 0.5
    with pytest.raises(ValueError, match="not symmetric"):
        wm.SVC(kernel="precomputed").fit(K, y)


def test_a_fit_that_is_worse_than_a_constant_is_refused():
    rng = np.random.default_rng(0)
    X = rng.random((120, 5)) * [1, 10, 1000, 3, 500]
    with pytest.raises(PrecisionError, match="no better than a constant"):
        wm.SVR(kernel="poly", degree=6, coef0=0.9, C=1000, gamma="auto").fit(X, X.sum(axis=1) + rng.normal(size=120))


def test_a_fit_that_ends_on_precision_returns_the_best_model_seen(monkeypatch):
    X, y = blobs(400)
    best, descend = primal_objective(wm.SVC(gamma=0.5).fit(X, y), X, y), Solver._descend

    def well_and_then_badly(solver, goal):
        if not solver.point.beta.any():
            return descend(solver, 0.01)
        solver.point.move_to(solver.point.beta / 2)
        return Stop.CONVERGED

    monkeypatch.setattr(Solver, "_descend", well_and_then_badly)
    with pytest.warns(ConvergenceWarning):
        model = wm.SVC(gamma=0.5, tol=1e-6).fit(X, y)
    assert model.stop_reason_ == "precision"
    assert primal_objective(model, X, y) == pytest.approx(best, rel=2e-3)
