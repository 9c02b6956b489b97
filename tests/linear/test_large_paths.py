"""Each method that the linear solver keeps for large problems, reached on small ones by lowering the thresholds."""

import os

import numpy as np
import pytest
import scipy.sparse
from linear_oracle import KINDS, judge
from oracle import clusters, naive_kernel

from widemargin import SVC, LinearSVC, LinearSVR
from widemargin.kernels import factor
from widemargin.linear import dense, design, directions, lasso, shortcuts
from widemargin.linear.coordinates import Coordinates
from widemargin.runtime import thresholds
from widemargin.training import fit_linear

SINGLE, L1 = [KINDS[0], KINDS[1], *KINDS[4:]], [KINDS[2]]
L2 = [*SINGLE, KINDS[3]]
SQUARED, TINY = [KINDS[0], KINDS[6]], {"TINY_DESIGN": 2**14}
NO_FACTOR = {"DENSE_FACTOR_SIDE": 0, "SPARSE_FACTOR_SIDE": 0}
GRAM, SAMPLING = (design.Design, "gram"), (directions.Directions, "_sampling")

# A path has its kinds of model, its data's features and density, its thresholds, a function that it calls,
# and a condition on the result of such a call.
PATHS = {
    "pieces": (KINDS, 8, 1, {"PASS_VALUES": 200, "TILE_VALUES": 64}, (design, "pieces"), lambda got: len(got) > 2),
    "blocked products": (KINDS, 14, 1, {"BLOCK_SIDE": 3, "CALL_WORK": 9}, (design, "add_gram"), None),
    "blocked factor": (L2, 14, 1, {"BLOCK_SIDE": 6, "CALL_WORK": 9}, (dense, "solve_rows"), None),
    "sparse matrix": (KINDS, 30, 0.1, {"PASS_VALUES": 20}, (design, "_add_sparse_gram"), None),
    "rows' system": (L2, 120, 1, {"TILE_VALUES": 64}, (design.Design, "row_gram"), None),
    "shared rows' matrix": (L2, 120, 1, {}, (design.Design, "_row_gram"), lambda got: len(got) == 40),
    "empty columns": (KINDS, 90, 0.02, {}, (fit_linear, "without_empty_columns"), lambda got: not got[1].all()),
    "proximal": (L1 * 4, 120, 1, {}, (shortcuts.Shortcuts, "attempt"), lambda got: got.is_within(1e-4)),
    "tall ridge": (SQUARED * 2, 8, 1, TINY, (shortcuts.Shortcuts, "attempt"), lambda got: got.is_within(1e-12)),
    "wide ridge": (SQUARED * 2, 120, 1, TINY, (shortcuts.Shortcuts, "attempt"), lambda got: got.is_within(1e-12)),
    "coordinates": (L2, 60, 0.1, {"DESCENT_FEATURES": 10}, (Coordinates, "improve"), None),
    "conjugate gradients": (
        L2,
        8,
        1,
        NO_FACTOR | {"LARGEST_FACTOR_SIDE": 0},
        (directions, "conjugate_gradients"),
        None,
    ),
    "factor after iterating": (L2, 8, 1, NO_FACTOR | {"CONJUGATE_ITERATIONS": 1}, GRAM, None),
    "float32": (SINGLE, 8, 1, {"LONG_ROW": 2}, (design.Design, "_tile"), lambda got: got.dtype == np.float32),
    "sampled matrix": (SINGLE, 4, 1, {"MOST_GRAM_WORK": 200}, SAMPLING, lambda got: not got[1]),
    "rough step": (SINGLE, 4, 1, {"ROUGH_GRAM_WORK": 0, "LONG_ROW": 2}, SAMPLING, lambda got: got[0] > 1),
    "lasso's working set": (L1, 30, 1, {"LASSO_FEATURES": 12}, GRAM, lambda got: len(got) in (12, 13)),
    "lasso's work": (L1, 30, 1, {"LASSO_WORK": 1}, (lasso, "_descend"), None),
}
CASES = [(name, *kind) for name, path in PATHS.items() for kind in path[0]]


@pytest.fixture
def spy(monkeypatch):
    """Record the result and the arguments of each call to a function."""

    def watch(owner, name):
        calls, function = [], getattr(owner, name)

        def record(*given, **named):
            calls.append((result := function(*given, **named), *given))
            return result

        monkeypatch.setattr(owner, name, record)
        return calls

    return watch


@pytest.mark.parametrize("seed", range(max(len(CASES), int(os.environ.get("WIDEMARGIN_CASES", 0)))))
def test_each_path_runs_and_ends_within_its_gap_of_the_optimum(seed, monkeypatch, spy):
    rng, (name, estimator, parameters) = np.random.default_rng(seed), CASES[seed % len(CASES)]
    _, features, density, lowered, watched, condition = PATHS[name]
    for threshold, value in ({"TINY_DESIGN": 0} | lowered).items():
        monkeypatch.setattr(thresholds, threshold, value)
    X, y = clusters(40 if features > 100 else 100, features, 3 if "multi_class" in parameters else 2, density, seed)
    if estimator is LinearSVR:
        y = X @ rng.normal(size=features) + rng.normal(size=len(X))
    calls, weights = spy(*watched), rng.choice([0.5, 1, 3], len(X))
    intercept = [{}, {}, {"fit_intercept": False}, {"intercept_scaling": 2.0}][rng.integers(4)]
    model = estimator(C=10 ** rng.uniform(-1, 1), n_jobs=2, **parameters, **intercept)
    model.fit(scipy.sparse.csr_array(X) if density < 1 else X, y, weights)
    assert any(condition is None or condition(call[0]) for call in calls), name
    ours, exact = judge(model, X, y, weights)
    assert model.objective_ == pytest.approx(ours, rel=1e-9)
    assert model.duality_gap_ <= model.tol * model.objective_
    assert ours - model.duality_gap_ <= exact * (1 + 1e-7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_wide_lasso_that_runs_out_of_time_keeps_its_first_round(monkeypatch, spy):
    X, y = clusters(100, 400, 2)
    rounds = spy(shortcuts.Proximal, "improve")
    monkeypatch.setattr(shortcuts.Job, "out_of_time", lambda _: bool(rounds))
    assert LinearSVC(penalty="l1", C=10).fit(X, y).score(X, y) > 0.9


def test_a_warm_start_may_use_other_columns_and_w_suits_sparse_products():
    X, y = clusters(120, 200, 3, 0.01)
    X, model = scipy.sparse.csr_array(X), LinearSVC(warm_start=True)
    warm = model.fit(X[:80], y[:80]).fit(X[40:], y[40:]).coef_
    np.testing.assert_allclose(warm, LinearSVC().fit(X[40:].toarray(), y[40:]).coef_, atol=0.02)
    assert not warm[:, abs(X[40:]).sum(axis=0) == 0].any()
    assert warm.flags.f_contiguous


@pytest.mark.parametrize("gamma", [0.02, 1.0], ids=["whitened tiles", "whitened sum"])
def test_landmarks_in_short_calls_give_the_same_model_on_any_threads(gamma, monkeypatch, spy):
    X, y = clusters(300, 3, 2)
    whole = SVC(gamma=gamma, n_components=60, tol=1e-8).fit(X, y)
    for threshold, value in {"BLOCK_SIDE": 16, "CALL_WORK": 20_000}.items():
        monkeypatch.setattr(thresholds, threshold, value)
    monkeypatch.setattr(factor, "CANDIDATES", 8)
    pivoted, factors, solves = spy(factor, "dpstrf"), spy(dense, "_DPOTRF"), spy(dense, "solve_triangular")
    one, two = (SVC(gamma=gamma, n_components=60, tol=1e-8, n_jobs=threads).fit(X, y) for threads in (1, 2))
    assert max(len(call[1]) for call in pivoted) <= 9
    assert max(call[2]._obj.value for call in factors) <= 39
    assert max(len(call[1]) * call[2].size for call in solves) <= 20_000
    np.testing.assert_array_equal(one.dual_coef_, two.dual_coef_)
    scores = naive_kernel("rbf", X, one.support_vectors_, gamma) @ one.dual_coef_[0] + one.intercept_
    np.testing.assert_allclose(scores.astype(float), whole.decision_function(X), atol=1e-3)
