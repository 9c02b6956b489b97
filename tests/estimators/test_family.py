import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle import blobs, clusters, dense, svc_violation, wave
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from widemargin.kernels.supplied import WHOLE_UP_TO

IRIS, SPECIES = load_iris(return_X_y=True)


def test_the_toy_problem_of_an_introduction_to_statistical_learning():
    X, y = np.random.default_rng(1).standard_normal((50, 2)), np.repeat([-1, 1], 25)
    X[25:] += 1
    assert_allclose(wm.SVC(kernel="linear", C=10).fit(X, y).coef_, [[1.1731, 0.7744]], atol=2e-4)


@pytest.mark.parametrize(
    ("data", "margins"),
    [
        ((IRIS[:100], SPECIES[:100]), {0: 0.817556, 0.5: 0.995295, 5: 1.355908}),
        ((IRIS[50:], SPECIES[50:]), {3: 0.293896, 20: 0.726345}),
        (blobs(shift=4), {0: 1.618552, 1: 1.987212, 10: 2.790651}),
        (blobs(), {60: 0.732676, 100: 1.143259, 300: 2.41301}),
    ],
)
def test_slack_budgets_give_the_margins_of_a_cone_solver(data, margins):
    for budget, margin in margins.items():
        model = wm.MaxMarginClassifier(budget).fit(*data)
        assert model.margin_ == pytest.approx(margin, rel=2e-3)
        assert model.slack(*data).sum() * margin == pytest.approx(budget, rel=5e-3, abs=5e-3)
        assert wm.SVC(kernel="linear", C=model.C_).fit(*data).margin_ == pytest.approx(margin, rel=5e-3)


@pytest.mark.parametrize("budget", [0, 10, 52.4])
@pytest.mark.parametrize("kernel", [{}, {"kernel": "poly", "degree": 1, "gamma": 1}])
def test_a_budget_too_small_is_refused_with_the_least_that_works(budget, kernel):
    with pytest.raises(wm.NotSeparableError, match=r"52\.[45]"):
        wm.MaxMarginClassifier(budget, **kernel).fit(*blobs())


@pytest.mark.parametrize("kernel", ["poly", "rbf", "laplacian", "chi2"])
def test_a_hard_margin_has_no_slack(kernel):
    model = wm.SVC(C=np.inf, kernel=kernel, coef0=1).fit(IRIS, SPECIES)
    assert model.slack(IRIS, SPECIES).max() <= 1e-3
    assert set(model.margin_position(IRIS, SPECIES)) == {"on", "outside"}


@pytest.mark.parametrize("model", [wm.SVC(kernel="linear", C=100), wm.LinearSVC(loss="hinge", C=100, tol=1e-8)])
def test_geometry_on_a_line(model):
    model.fit([[-9.0], [-2], [2], [9]], list("aabb"))
    rows, labels = [[5.0], [2], [1], [-1], [-2]], list("bbbba")
    assert_allclose(model.margin_, [2], atol=1e-3)
    assert_allclose(model.signed_distance(rows), np.ravel(rows), atol=1e-3)
    assert_allclose(model.slack(rows, labels), [0, 0, 0.5, 1.5, 0], atol=1e-3)
    assert model.margin_position(rows, labels).tolist() == ["outside", "on", "inside", "misclassified", "on"]


def test_the_margin_in_feature_space():
    model = wm.SVC(gamma=0.5).fit(*blobs())
    beta = model.dual_coef_[0]
    assert model.margin_ == pytest.approx((beta @ rbf_kernel(model.support_vectors_, gamma=0.5) @ beta) ** -0.5)


@pytest.mark.parametrize("count", [200, 2500])
@pytest.mark.parametrize("owner", [wm.SVC, wm.NuSVC])
def test_one_vs_rest_is_a_binary_model_for_each_class(owner, count):
    X, y = clusters(count, 5, 3)
    model = owner(multi_class="ovr", tol=1e-6).fit(X, y)
    alone = [owner(tol=1e-6).fit(X, y == own).decision_function(X) for own in range(3)]
    assert_allclose(model.decision_function(X), np.transpose(alone), atol=1e-3)


@pytest.mark.parametrize("owner", [wm.SVR, wm.NuSVR])
def test_several_targets_are_a_model_each(owner):
    X, y = wave(500)
    targets = np.column_stack([y, 5 + X[:, 0] ** 2, np.ones(500)])
    alone = [owner(tol=1e-6).fit(X, column).predict(X) for column in targets.T]
    assert_allclose(owner(tol=1e-6).fit(X, targets).predict(X), np.transpose(alone), atol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_a_callable_is_asked_for_blocks(form):
    (X, y), sizes = clusters(WHOLE_UP_TO + 2000, 4, 2), []

    def kernel(A, B):
        sizes.append(A.shape[0] * B.shape[0])
        return rbf_kernel(A, B, gamma=0.5)

    model = wm.SVC(kernel=kernel, cache_size=16).fit(form(X), y)
    assert_allclose(model.decision_function(form(X)), wm.SVC(gamma=0.5).fit(X, y).decision_function(X), atol=1e-2)
    assert_array_equal(dense(model.support_vectors_), X[model.support_])
    assert max(sizes) < len(X) ** 2 / 4


@pytest.mark.parametrize("model", [wm.SVC(), wm.NuSVC(), wm.SVR(), wm.NuSVR(), wm.OneClassSVM()])
def test_a_warm_start_reaches_the_cold_optimum_in_fewer_steps(model):
    X, y = clusters(1515, 5, 2)
    warm = clone(model).set_params(gamma=0.2, tol=1e-5, warm_start=True).fit(X[:1500], y[:1500])
    output = "predict" if "SVR" in repr(model) else "decision_function"
    for change in ({}, {"C": 3} if hasattr(model, "C") else {"nu": 0.6}, {"gamma": 0.5}):
        cold = clone(warm.set_params(**change)).fit(X, y)
        assert_allclose(getattr(warm.fit(X, y), output)(X), getattr(cold, output)(X), atol=2e-3)
    assert np.sum(warm.fit(X, y).n_iter_) < np.sum(cold.n_iter_) / 3


def test_a_warm_start_on_other_data_and_classes():
    model = wm.SVC(warm_start=True).fit(*clusters(300, 4, 3))
    for X, y in (clusters(300, 4, 3, seed=1), clusters(300, 4, 4), clusters(200, 7, 4)):
        assert svc_violation(model.fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize(
    "model", [wm.SVC(), wm.SVC(multi_class="ovr", probability=True), wm.SVC(kernel="laplacian"), wm.SVR()]
)
def test_landmarks_come_near_the_exact_model(model):
    X, y = clusters(3000, 3, 3)
    exact, rough = (clone(model).set_params(n_components=count).fit(X[:1500], y[:1500]) for count in (None, 150))
    assert (exact.is_approximate_, rough.is_approximate_) == (False, True)
    assert rough.support_.size <= 150
    assert rough.score(X[1500:], y[1500:]) > exact.score(X[1500:], y[1500:]) - 0.02


def test_with_every_row_a_landmark_the_model_is_exact():
    X, y = blobs(80)
    exact, whole = (wm.SVC(n_components=count, tol=1e-7).fit(X, y) for count in (None, 500))
    assert_allclose(whole.decision_function(X), exact.decision_function(X), atol=1e-2)


@pytest.mark.parametrize("cache_size", [None, 0.6])
def test_far_more_features_than_rows(cache_size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(270, 2300))
    y = X[:, :30].sum(axis=1) > 0
    model = wm.SVC(cache_size=cache_size).fit(X, y)
    assert svc_violation(model, X, y) <= model.kkt_violation_ + 1e-9 <= 1e-3
