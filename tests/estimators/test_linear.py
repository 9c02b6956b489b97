import os
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sklearn.linear_model
import sklearn.svm
from linear_oracle import KINDS, judge
from oracle import blobs, clusters
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from widemargin import SVC, LinearSVC, LinearSVR


@pytest.mark.parametrize("seed", range(int(os.environ.get("WIDEMARGIN_CASES", 140))))
def test_every_fit_is_within_its_gap_of_the_optimum(seed):
    rng = np.random.default_rng(seed)
    estimator, parameters = KINDS[seed % len(KINDS)]
    n, d = (int(rng.integers(10, 300)), int(rng.integers(1, 12))) if rng.random() < 0.8 else (40, 500)
    X, y = clusters(n, d, 3 if "multi_class" in parameters else 2, rng.choice([0.1, 1, 1]), seed)
    if estimator is LinearSVR:
        y = X @ rng.normal(size=d) + rng.normal(size=n) + rng.choice([0, 100])
    X = (X + rng.choice([0, 0, 10])) * 10 ** (rng.uniform(-1, 1, d) * rng.choice([0, 3]))
    weights = np.append([1, 1, 1], rng.choice([0, 0.01, 1, 1, 30], n - 3)) if rng.random() < 0.5 else np.ones(n)
    parameters = parameters | [{}, {}, {"fit_intercept": False}, {"intercept_scaling": 2.0}][rng.integers(4)]
    parameters["dual"] = "auto" if "penalty" in parameters else ["auto", True, False][rng.integers(3)]
    if parameters.get("loss") == "hinge" and not parameters["dual"]:
        with pytest.raises(ValueError, match="the hinge needs dual"):
            estimator(**parameters).fit(X, y)
        parameters["dual"] = "auto"
    model = estimator(C=10 ** rng.uniform(-3, 4), **parameters)
    model.fit(scipy.sparse.csr_matrix(X) if rng.random() < 0.3 else X, y, weights)
    ours, exact = judge(model, X, y, weights)
    assert model.objective_ == pytest.approx(ours, rel=1e-5, abs=1e-7 * model.C)
    assert model.duality_gap_ <= 1e-4 * model.objective_ + 1e-14 * model.C * weights.sum() * max(1, y.std())
    assert model.objective_ - model.duality_gap_ <= exact * (1 + 1e-7)


@pytest.mark.parametrize(("estimator", "parameters"), KINDS)
def test_wide_sparse_data_with_long_indices(estimator, parameters):
    X = scipy.sparse.random_array((1500, 4000), density=0.005, format="csr", rng=0)
    y = X @ np.random.default_rng(0).normal(size=4000)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    model = estimator(C=5, **parameters).fit(X, y if estimator is LinearSVR else np.digitize(y, [-1, 1]))
    assert 0 <= model.duality_gap_ <= 1e-4 * model.objective_
    assert model.score(X, y if estimator is LinearSVR else np.digitize(y, [-1, 1])) > 0.9


@pytest.mark.parametrize(("estimator", "parameters"), KINDS)
def test_an_explicit_intercept_scaling_gives_liblinears_model(estimator, parameters):
    X, y = clusters(150, 4, 3)
    ours = estimator(intercept_scaling=0.5, **parameters).fit(X, y)
    theirs = getattr(sklearn.svm, estimator.__name__)(intercept_scaling=0.5, tol=1e-8, max_iter=10**6, **parameters)
    np.testing.assert_allclose(ours.coef_, theirs.fit(X, y).coef_, atol=1e-3)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)


@pytest.mark.parametrize(("estimator", "parameters"), KINDS)
def test_a_shift_changes_only_the_intercept(estimator, parameters):
    X, y = blobs(shift=4)
    plain, shifted = (estimator(**parameters).fit(X + by, y) for by in (0, 1000))
    np.testing.assert_allclose(shifted.coef_, plain.coef_, atol=1e-6)
    assert shifted.score(X + 1000, y) == pytest.approx(plain.score(X, y))


def test_the_hinge_is_the_kernel_model_on_unscaled_data():
    X, y = load_breast_cancer(return_X_y=True)
    model = LinearSVC(loss="hinge").fit(X, y)
    assert model.objective_ == pytest.approx(48.87573, rel=1e-4)
    np.testing.assert_array_equal(model.predict(X), SVC(kernel="linear").fit(X, y).predict(X))


@pytest.mark.parametrize("multi_class", ["ovr", "crammer_singer"])
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities(multi_class, classes):
    X, y = clusters(1200, 6, classes)
    model = LinearSVC(probability=True, multi_class=multi_class).fit(X[:600], y[:600])
    probabilities = model.predict_proba(X[600:])
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.predict(X[600:]))
    reference = sklearn.linear_model.LogisticRegression().fit(X[:600], y[:600]).predict_proba(X[600:])
    assert log_loss(y[600:], probabilities) < 1.15 * log_loss(y[600:], reference)


def test_a_stopped_fit_resumes():
    X, y = clusters(5000, 10, 2)
    cold, warm = LinearSVC(loss="hinge").fit(X, y), LinearSVC(loss="hinge", max_iter=2, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        warm.fit(X, y)
    assert warm.objective_ - warm.duality_gap_ <= cold.objective_
    assert warm.set_params(max_iter=100).fit(X, y).objective_ == pytest.approx(cold.objective_, rel=1e-4)


def test_a_float32_memory_map_is_read_in_place(tmp_path):
    X, y = clusters(60_000, 200, 2)
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    LinearSVC().fit(mapped[:500], y[:500])
    tracemalloc.start()
    model = LinearSVC(n_jobs=2).fit(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * mapped.nbytes + 100 * len(y)
    np.testing.assert_array_equal(model.coef_, LinearSVC(n_jobs=1).fit(mapped, y).coef_)
