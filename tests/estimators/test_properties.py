"""Random problems of every kind and scale. Each fit is optimal by independent judges, or is a documented refusal.

Set WIDEMARGIN_CASES to run more of them.
"""

import os
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
from oracle import coefficients, dense, exact_qp, naive_kernel, widest_difference
from paths import SMALL, lower_thresholds, set_thresholds, watch_paths
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from widemargin.runtime.errors import PrecisionError

KERNELS = ("linear", "poly", "rbf", "rbf", "laplacian", "chi2", "intersection")
TOLERANCE = 1e-3


@dataclass
class Case:
    name: str
    parameters: dict
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray


def draw(rng):
    name = str(rng.choice(["SVC", "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]))
    kernel = str(rng.choice(KERNELS))
    n, d = int(rng.integers(270, 420) if rng.random() < 0.15 else rng.integers(4, 70)), int(rng.integers(1, 12))
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < rng.choice([0.25, 1, 1]))
    signal = X @ rng.normal(size=d) + rng.choice([0.01, 0.5, 2]) * rng.normal(size=n)
    if rng.random() < 0.4:
        X = X[rng.integers(0, n, n)] if rng.random() < 0.5 else np.round(X)
    X = (X + rng.choice([0, 0, 3, 1e4])) * 10 ** rng.uniform(-1, 1, d) ** rng.choice([1, 3])
    X = (abs(X) if kernel in ("chi2", "intersection") else X) * 10.0 ** (rng.integers(-9, 10) * (rng.random() < 0.6))
    weights = rng.choice([0, 0.5, 1, 1, 3], n) if rng.random() < 0.5 else np.ones(n)
    y, size = (signal > np.quantile(signal, rng.uniform(0.3, 0.7))) * 1, 1.0
    y[:2], weights[:2] = (0, 1), 1
    parameters = {"kernel": kernel, "degree": int(rng.integers(1, 5)), "coef0": float(rng.choice([0, 1]))}
    typical = {"rbf": X.var(axis=0).sum(), "poly": (X**2).sum(axis=1).mean()}.get(kernel, abs(X).sum(axis=1).mean())
    parameters["gamma"] = float(10 ** rng.uniform(-3, 2) / (typical or 1))
    if name.endswith("SVR"):
        size = 10.0 ** (rng.integers(-9, 10) * (rng.random() < 0.5))
        y = (signal + rng.choice([0, 1e3])) * size
    if name in ("SVC", "SVR", "NuSVR"):
        parameters["C"] = float(10 ** rng.uniform(-3, 6) * size)
    if name == "SVR":
        parameters["epsilon"] = float(rng.choice([0, 0.1, 1]) * size)
    elif name != "SVC":
        parameters["nu"] = float(rng.choice([0.02, 0.3, 0.5, 0.6]))
    return Case(name, parameters, X, y, weights)


def kernel_matrix(case):
    X, given = case.X.astype(np.longdouble), case.parameters
    if given["kernel"] == "linear" and case.name != "OneClassSVM":
        X = X - X[0]
    return naive_kernel(given["kernel"], X, X, given["gamma"], given["coef0"], given["degree"])


def score_spread(case, K):
    if case.name == "OneClassSVM":
        size = float(abs(K).max()) or 1
        return case.parameters["nu"] * case.weights.sum() * float(np.clip(np.ptp(K), size / 1e10, size))
    return np.sqrt(np.cov(case.y, aweights=case.weights, ddof=0)) if case.name.endswith("SVR") else 1.0


def unit_of(case, K):
    """What `tol` is a fraction of, as documented. It is looser only where the rounding of β is near the tolerance."""
    size = score_spread(case, K)
    unit, bound = min(size, max(1, size / 1e10)), case.parameters.get("C", 1) * case.weights.max()
    return max(unit, size / 1e4) if bound * abs(K).max() * 1e-16 > 1e-3 * TOLERANCE * unit else unit


def violation(case, model, beta, K):
    """The worst breach of the optimality conditions, written out for each model from its primal problem."""
    s, given, expansion = case.weights, case.parameters, K @ beta
    total, size = beta.sum(), abs(beta).sum()
    if model.kernel == "linear":  # w is the model, and is Σ β x to within the rounding of β
        X = case.X.astype(np.longdouble) - case.X[0] * (case.name != "OneClassSVM")
        w = dense(model.coef_)[0]
        assert abs(w - beta @ X).max() <= 1e-13 * max(size, given.get("C", 0)) * abs(X).max()
        expansion = X @ w
    if case.name == "OneClassSVM":
        assert total == pytest.approx(given["nu"] * s.sum())
        return widest_difference(beta, 0 * s, s, -expansion, -expansion)
    assert abs(total) <= 1e-9 * size + 1e-13 * given.get("C", 0)
    if case.name.endswith("SVC"):
        signs = 2 * case.y - 1
        limits = signs * s * (given["C"] if case.name == "SVC" else size / (given["nu"] * s.sum()))
        gradient = signs - expansion
        return widest_difference(beta, np.minimum(limits, 0), np.maximum(limits, 0), gradient, gradient) / 2 ** (
            case.name == "NuSVC"  # each class's gradient are within tol of their own multiplier
        )
    misses, limits = case.y - expansion, given["C"] * s

    def with_tube(tube):
        rising, falling = misses - np.where(beta >= 0, tube, -tube), misses - np.where(beta > 0, tube, -tube)
        return widest_difference(beta, -limits, limits, rising, falling)

    if case.name == "SVR":
        return with_tube(given["epsilon"])
    low, high = np.longdouble(0), np.ptp(misses)  # NuSVR is SVR with some tube; the violation is convex in its width
    for _ in range(120):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, right) if with_tube(left) <= with_tube(right) else (left, high)
    assert size <= given["C"] * given["nu"] * s.sum() * (1 + 1e-9)
    assert with_tube(0) <= 2 * TOLERANCE * unit_of(case, K) or size >= given["C"] * given["nu"] * s.sum() * (1 - 1e-6)
    return with_tube(low) / 2


def proven_half_width(case, K):
    """A lower bound on NuSVC's margin, relative to the kernel's size: how far an exact solver's w parts the hulls."""
    signs, s = 2.0 * case.y - 1, case.weights
    half, P = case.parameters["nu"] * s.sum() / 2, K * np.outer(signs, signs) / (abs(K).max() or 1)
    alpha = exact_qp(P, 0 * s, 0 * s, s, np.stack([signs > 0, signs < 0]) * 1.0, np.full(2, half))
    scores, parted = P @ alpha, 0
    for side in (np.flatnonzero(signs > 0), np.flatnonzero(signs < 0)):
        side = side[np.argsort(scores[side])]
        parted += scores[side] @ np.diff(np.minimum(np.cumsum(s[side]), half), prepend=0)
    return parted**2 / (alpha @ scores) / (2 * half) if parted > 0 else 0


def check(case, K, fit):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            model, order = fit()
        except PrecisionError:  # only where the rounding of the coefficients is near the tolerance
            assert case.parameters["C"] * case.weights.max() * abs(K).max() * 1e-16 > 1e-2 * TOLERANCE * score_spread(
                case, K
            )
            return None
        except ValueError as error:
            sides = np.bincount(case.y, case.weights) if case.name == "NuSVC" else None
            if "infeasible" in str(error):
                assert case.parameters["nu"] > 2 * sides.min() / sides.sum()
            else:
                assert "Raise nu" in str(error)
                assert proven_half_width(case, K) < 1e-10
            return None
    caught = [warning for warning in caught if warning.category is not wm.DegenerateModelWarning]
    assert all(warning.category is ConvergenceWarning for warning in caught), caught[0].message
    beta, unit = np.zeros(len(order), np.longdouble), unit_of(case, K)
    beta[order] = coefficients(model, len(order))[0]
    bound = case.parameters.get("C", abs(beta).max()) * case.weights.max()
    if caught:  # only where the rounding of the coefficients is near the tolerance
        assert model.stop_reason_ == "precision"
        assert max(bound, np.linalg.norm(beta)) * abs(K).max() * 1e-16 > 1e-2 * TOLERANCE * unit
        return None
    assert model.kkt_violation_ <= TOLERANCE
    assert violation(case, model, beta, K) <= 1.1 * TOLERANCE * unit + 1e-15 * abs(case.y).max()
    return model, beta


# Seeds that once failed: digits lost among repeated rows (twice), layers that round when they are added, sums that
# a Newton step loses, and a free row at the origin.
RARE = (4670, 6703, 12638, 17238, 19202)


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("WIDEMARGIN_CASES", 200))), *RARE}))
def test_every_fit_is_optimal_or_refused(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    case = draw(rng)
    K, estimator, n = kernel_matrix(case), getattr(wm, case.name), len(case.y)

    def plainly():
        return estimator(**case.parameters).fit(case.X, case.y, case.weights), np.arange(n)

    def otherwise():
        order, X = rng.permutation(n), case.X
        options = {"n_jobs": int(rng.integers(1, 4)), "shrinking": rng.random() < 0.5}
        options["cache_size"] = rng.choice([None, 1, 20])
        X = scipy.sparse.csr_matrix(X[order]) if rng.random() < 0.5 else X[order]
        return estimator(**case.parameters, **options).fit(X, case.y[order], case.weights[order]), order

    def as_if_large():
        lower_thresholds(monkeypatch, rng)
        model = estimator(**case.parameters, cache_size=rng.choice([None, 0.05]))
        return model.fit(case.X, case.y, case.weights), np.arange(n)

    first, *others = (check(case, K, fit) for fit in (plainly, otherwise, as_if_large))
    if first and case.name == "SVC":
        model, beta = first
        signs, C = 2.0 * case.y - 1, case.parameters["C"]

        def objective(beta):
            return beta @ K @ beta / 2 - beta @ signs

        rounding = 1e-9 * abs(objective(beta)) + 1e-18 * abs(K).max() * abs(beta).sum() ** 2
        for other in filter(None, others):
            assert objective(other[1]) >= objective(beta) - model.duality_gap_ - rounding
        if n < 100 and C * abs(K).max() < 1e6:
            P = C * K * np.outer(signs, signs)
            exact = C * signs * exact_qp(P, -np.ones(n), 0 * signs, case.weights, signs[None], [0.0])
            assert objective(beta) - model.duality_gap_ - rounding - 1e-8 * C <= objective(exact)
            assert objective(beta) <= objective(exact) + 1e-3 * abs(objective(exact))


AT_ONCE = {"second_order_time": lambda *_: 1}  # A second-order round is then due as soon as SMO slows.
ROUTES = {  # The kernel's gamma, the cache's size, the thresholds, and the paths that the fit must take.
    "narrow kernel": (40, None, {}, {"shrinking", "several blocks", "neighbour blocks", "skipped entries", "float32"}),
    "small cache": (1, 0.1, {"CACHED_ENTRY": 0, "COSTLY_ENTRY": 0}, {"cache", "cache overflow", "float32"}),
    "stall": (3, None, AT_ONCE, {"second order on all"}),
    "stall on many rows": (3, None, AT_ONCE | {"SECOND_ORDER_VARIABLES": 150}, {"second order on a block"}),
    "smooth kernel": (0.05, None, AT_ONCE | {"PROBE_TIME": 0}, {"narrow factor"}),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_every_fast_path_is_taken_and_ends_at_the_optimum(name, route, monkeypatch):
    gamma, cache_size, changed, paths = ROUTES[route]
    rng = np.random.default_rng(0)
    X, weights = rng.uniform(-1.5, 1.5, size=(600, 2)), rng.choice([0.5, 1, 3], 600)
    y = X[:, 0] + np.sin(3 * X[:, 1]) / 2 + 0.2 * rng.normal(size=600)
    parameters = {"kernel": "rbf", "gamma": gamma, "coef0": 0, "degree": 1}
    parameters |= {"SVC": {"C": 3}, "SVR": {"C": 3, "epsilon": 0.2}, "NuSVR": {"C": 3, "nu": 0.4}}.get(
        name, {"nu": 0.4}
    )
    case = Case(name, parameters, X, y if name.endswith("SVR") else (y > 0) * 1, weights)
    set_thresholds(monkeypatch, **SMALL | changed)
    reached = watch_paths(monkeypatch)
    model = getattr(wm, name)(**parameters, cache_size=cache_size)
    assert check(case, kernel_matrix(case), lambda: (model.fit(X, case.y, weights), np.arange(600)))
    assert paths <= reached
