"""Small class pairs are solved in batches. Each is judged from its own optimality conditions."""

import numpy as np
import pytest
import scipy.sparse
from oracle import clusters, svc_violation
from paths import watch_paths
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, NuSVC
from widemargin.training.trainer import Trainer

KERNELS = ("linear", "poly", "rbf", "rbf", "laplacian", "chi2", "intersection")
ONE_AT_A_TIME = {"max_iter": 10**9}  # a limit on steps keeps a fit in the outer loop


@pytest.mark.parametrize("seed", range(30))
def test_every_pair_is_optimal(seed, monkeypatch):
    reached = watch_paths(monkeypatch)
    rng = np.random.default_rng(seed)
    classes, features = int(rng.integers(5, 12)), int(rng.integers(1, 9))
    sizes = rng.choice([1, 2, 9, 40, 130, 750], classes, p=[0.15, 0.15, 0.3, 0.2, 0.17, 0.03])
    y = rng.permutation(np.repeat(np.arange(classes), sizes))
    X = abs(rng.normal(size=(y.size, features)) + rng.normal(size=(classes, features))[y])
    X *= rng.random(X.shape) < rng.choice([0.25, 1])
    weights, kernel = rng.choice([0.5, 1, 3], y.size), KERNELS[seed % len(KERNELS)]
    options = {
        "class_weight": rng.choice([None, "balanced"]),
        "probability": seed % 3 == 0,
        "tol": 10.0 ** -rng.choice([3, 7]),
    }
    model = SVC(C=10 ** rng.uniform(-2, 3), kernel=kernel, coef0=1, **options)
    model.fit(scipy.sparse.csr_matrix(X) if seed % 2 else X, y, weights)
    assert svc_violation(model, X, y, weights) <= model.kkt_violation_ + 1e-9 <= model.tol + 1e-9
    assert "batch" in reached


def both_ways(monkeypatch, estimator, settings, *data):
    """A model whose pairs were mostly solved in batches, and one whose pairs all went through the outer loop."""
    reached, single = watch_paths(monkeypatch), estimator(**settings, **ONE_AT_A_TIME)
    single.fit(*data)
    assert "batch" not in reached
    solver, left = Trainer.solver, []
    monkeypatch.setattr(Trainer, "solver", lambda *given: left.append(1) or solver(*given))
    batched = estimator(**settings).fit(*data)
    assert "batch" in reached
    assert len(left) < batched.intercept_.size / 2
    return batched, single


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_batch_gives_the_outer_loops_model(kernel, monkeypatch):
    X, y = clusters(700, 6, 7)
    settings = {"kernel": kernel, "tol": 1e-8, "probability": True, "random_state": 0}
    batched, single = both_ways(monkeypatch, SVC, settings, X + 50, y)
    np.testing.assert_array_equal(batched.support_, single.support_)
    for name in ("dual_coef_", "intercept_", "margin_"):
        np.testing.assert_allclose(getattr(batched, name), getattr(single, name), atol=1e-4)
    np.testing.assert_allclose(batched.predict_proba(X + 50), single.predict_proba(X + 50), atol=0.03)


@pytest.mark.parametrize("seed", range(14))
def test_a_batch_gives_the_outer_loops_nu_model(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X, y = clusters(int(rng.integers(100, 700)), 8, 6)
    X, weights = abs(X + 2 * np.eye(X.shape[1])[y % X.shape[1]]), rng.choice([0.5, 1, 3], y.size)
    settings = {"kernel": KERNELS[seed % len(KERNELS)], "nu": rng.uniform(0.5, 0.65), "tol": 1e-7}
    settings |= {"class_weight": {0: rng.choice([1, 3])}, "decision_function_shape": "ovo"}
    batched, single = both_ways(monkeypatch, NuSVC, settings, X, y, weights)
    assert batched.kkt_violation_ <= 1e-7
    assert svc_violation(batched, X, y, weights) <= 2e-7  # Each class is within tol of its own multiplier.
    np.testing.assert_allclose(batched.decision_function(X), single.decision_function(X), atol=1e-4)
    np.testing.assert_allclose(batched.margin_, single.margin_, rtol=1e-4)


def test_nu_pairs_need_no_outer_loop_and_resume(monkeypatch):
    X, y = clusters(1200, 6, 6)
    monkeypatch.setattr(Trainer, "solver", lambda *_, **__: pytest.fail("left to the outer loop"))
    model = NuSVC(warm_start=True, gamma=0.2).fit(X[:-6], y[:-6])
    cold = model.n_iter_.sum()
    assert model.fit(X, y).n_iter_.sum() < cold / 2


def test_a_nu_pair_with_no_margin_is_still_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="no margin"):
        NuSVC(nu=0.1, kernel="linear").fit(rng.normal(size=(600, 2)), np.arange(600) % 6)


def test_values_past_float32_still_give_the_optimum():
    X, y = clusters(300, 4, 6)
    plain = SVC(kernel="poly", gamma=1, degree=3, tol=1e-6).fit(X, y)
    huge = SVC(kernel="poly", gamma=1e15, degree=3, C=1e-45, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(huge.intercept_, plain.intercept_, atol=1e-4)


def test_a_warm_start_takes_few_steps():
    X, y = clusters(1200, 6, 6)
    model = SVC(warm_start=True, gamma=0.2).fit(X[:-6], y[:-6])
    cold = model.n_iter_.sum()
    assert model.fit(X, y).n_iter_.sum() < cold / 2
    assert svc_violation(model, X, y) <= 1e-3


def test_no_time_means_a_warning():
    with pytest.warns(ConvergenceWarning):
        assert SVC(max_time=1e-9).fit(*clusters(600, 6, 6)).stop_reason_ == "max_time"
