"""Small, ordinary inputs on which other SVM libraries hang or are silently wrong. Objectives are an exact solver's."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from oracle import blobs, coefficients, naive_kernel, primal_objective, wave, widest_difference
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_iris, load_wine, make_friedman1
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

import widemargin
from widemargin import SVC, SVR, IndefiniteKernelWarning, NotSeparableError, NuSVC, OneClassSVM
from widemargin.kernels.computed import Space
from widemargin.kernels.kernel import Kernel


def rbf(A, B):
    return naive_kernel("rbf", A, B, 0.5, dtype=float)


def two_wines():
    X, y = load_wine(return_X_y=True)
    return X[y < 2], y[y < 2]


def shifted(by):
    X, y = blobs()
    return X + by, y


def with_constant():
    X, y = blobs()
    return np.column_stack([X, np.full(200, 1e9)]), y


def timestamps(span):
    t = np.random.default_rng(0).uniform(0, span, 300)
    return (1.7e9 + t)[:, None], t // (span / 4) % 2


def cancer():
    return load_breast_cancer(return_X_y=True)


@pytest.mark.parametrize(
    ("data", "parameters", "objective", "accuracy"),
    [
        (cancer, {"kernel": "linear"}, 48.87573, None),
        (cancer, {"kernel": "linear", "C": 100}, 2892.089, None),
        (two_wines, {"kernel": "linear"}, 2.637361, None),
        (blobs, {"kernel": "linear", "C": 1e6}, 8.186958e7, 0.825),
        (blobs, {"kernel": "linear", "C": 1e10}, 8.186958e11, 0.825),
        (blobs, {"C": 1e6}, 3.929734e7, None),
        (blobs, {"gamma": 1e-9, "C": 1e9}, 8.235369e10, None),
        (lambda: shifted(1e8), {}, 79.46659, 0.84),
        (lambda: shifted(1.7e9), {}, 79.46659, 0.84),
        (with_constant, {}, 79.46659, 0.84),
        (lambda: shifted(1e4), {"kernel": "linear"}, 82.8223, None),
        (lambda: shifted(1e6), {"kernel": "linear"}, 82.8223, None),
    ],
)
def test_ill_conditioned_problems_reach_the_optimum(data, parameters, objective, accuracy):
    X, y = data()
    model = SVC(**{"gamma": 0.5} | parameters).fit(X, y)
    assert primal_objective(model, X, y) == pytest.approx(objective, rel=1e-3)
    assert accuracy is None or model.score(X, y) == pytest.approx(accuracy)


def ends(model, X, y, naming):
    """The fit either converges, or warns with the cause."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(X, y)
    messages = [str(warning.message) for warning in caught if warning.category is ConvergenceWarning]
    assert model.kkt_violation_ <= model.tol if not messages else naming in messages[0]
    return model


def test_unscaled_polynomials_end():
    assert ends(SVC(kernel="poly", gamma=1 / 30), *cancer(), "column 23").score(*cancer()) > 0.9
    X, y = load_iris(return_X_y=True)
    ends(SVC(kernel="poly", degree=8, gamma=3000), X, y, "scale")
    ends(SVC(kernel="poly", degree=2, gamma="auto"), np.array([[1.0, 99999], [2, 99999]]), [0, 1], "scale")
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly", degree=80, gamma=3000).fit(X, y)


def test_timestamps():
    X, y = timestamps(120)
    assert SVC().fit(X, y).score(X, y) == pytest.approx(0.987, abs=1e-3)
    X, y = timestamps(86400)
    assert SVC().fit(X.astype(np.float32), y).score(X.astype(np.float32), y) == pytest.approx(0.987, abs=1e-3)


def test_huge_gamma_memorises():
    X, y = blobs(d=10)
    assert SVC(gamma=1e16).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_tight_clusters_far_apart(form):
    X, y = blobs(600)
    apart = X + 1e9 * (np.arange(600) // 2 % 3)[:, None]
    model = SVC(gamma=0.5).fit(form(apart), y)
    reference = SVC(kernel="precomputed").fit(K := rbf(apart, apart), y)
    np.testing.assert_allclose(model.decision_function(form(apart)), reference.decision_function(K), atol=3e-3)


def test_regression_follows_the_targets_scale():
    X, y = wave()
    assert SVR(gamma=0.5, C=1e-6, epsilon=1e-7).fit(X, y * 1e-6).score(X, y * 1e-6) == pytest.approx(0.979, abs=1e-3)
    single = X.astype(np.float32)
    assert SVR(gamma=0.5).fit(single, y + 1e6).score(single, y + 1e6) == pytest.approx(0.979, abs=1e-3)


def test_a_tiny_nu_leaves_no_outliers():
    X = np.random.default_rng(0).uniform(size=(500, 2))
    assert (OneClassSVM(nu=1e-6).fit(X).predict(X) == 1).all()


def test_a_denormal_row_ends():
    X = np.zeros((20, 3))
    X[0] = 1e-208
    assert np.isfinite(SVC(kernel="linear").fit(X, np.arange(20) % 2).decision_function(X)).all()


@pytest.mark.parametrize(
    ("X", "y", "kernel"),
    [
        (*blobs(), "linear"),
        (*blobs(5000), "linear"),
        ([[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1], "linear"),
        ([[1.0, 2], [1, 2]], [0, 1], "rbf"),
        ([[1.0, 2], [1, 2], [3, 4]], [0, 1, 1], "rbf"),
        (*blobs(), "poly"),
    ],
)
def test_no_hard_margin(X, y, kernel):
    with pytest.raises(NotSeparableError, match="not separable"):
        SVC(C=np.inf, kernel=kernel).fit(X, y)


def test_nu_limits():
    X, y = blobs()
    with pytest.raises(ValueError, match="Raise nu"):
        NuSVC(kernel="linear", nu=0.1).fit(X, y)
    with pytest.raises(ValueError, match=r"infeasible.*at most nu=0\.2,"):
        NuSVC(nu=0.5).fit(X, np.arange(200) < 20)
    for model in (NuSVC(nu=1), OneClassSVM(nu=1)):
        assert np.isfinite(model.fit(X, y).decision_function(X)).all()


def test_degenerate_data():
    assert OneClassSVM().fit(np.ones((10, 3))).predict(np.ones((1, 3))) == 1
    X, y = wave()
    model = SVR(epsilon=5).fit(X, y)
    assert model.support_.size == 0
    assert np.ptp(model.predict(X)) == 0
    assert np.abs(model.predict(X) - y).max() <= 5


def test_matrices_that_are_not_kernels():
    X, y = blobs()
    K = rbf(X, X)
    K[3, 7] += 0.1
    with pytest.raises(ValueError, match="not symmetric"):
        SVC(kernel="precomputed").fit(K, y)
    with pytest.raises(ValueError, match="distance matrix"):
        SVC(kernel="precomputed").fit(cdist(X, X), y)
    with pytest.warns(IndefiniteKernelWarning, match="local"):
        SVC(kernel="sigmoid", gamma=1, coef0=1, C=10).fit(X, y)


def test_a_class_for_each_row_is_refused():
    with pytest.raises(ValueError, match="regression"):
        SVC().fit(np.zeros((47_000, 1)), np.arange(47_000))


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_values_that_are_not_finite_are_located(value, name, form):
    X, y = blobs()
    X[17, 1] = value
    with pytest.raises(ValueError, match=f"{name} at row 17, column 1"):
        SVC().fit(form(X), y)


@pytest.mark.parametrize("value", [np.nan, -1.0])
def test_bad_weights_are_located(value):
    with pytest.raises(ValueError, match="Row 17"):
        SVC().fit(*blobs(), np.where(np.arange(200) == 17, value, 1))


@pytest.mark.parametrize("n", [200, 600])
def test_a_zero_weight_is_a_deletion(n):
    X, y = blobs(n)
    weights = (np.arange(n) >= 50) * 1.0
    expected = SVC(gamma=0.5, tol=1e-5).fit(X[50:], y[50:]).decision_function(X)
    for kernel, data in (("rbf", X), (rbf, X), ("precomputed", rbf(X, X))):
        model = SVC(kernel=kernel, gamma=0.5, tol=1e-5).fit(data, y, weights)
        np.testing.assert_allclose(model.decision_function(data), expected, atol=3e-4)
        if kernel != "precomputed":
            np.testing.assert_array_equal(X[model.support_], model.support_vectors_)
    assert BaggingClassifier(SVC(kernel=rbf), 3, random_state=0).fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("parameters", [{}, {"probability": True}, {"multi_class": "ovr"}])
def test_a_class_without_weight(form, parameters):
    X, y = load_iris(return_X_y=True)
    model = SVC(gamma=0.5, **parameters).fit(form(X), y, 1.0 * (y > 0))
    assert model.score(form(X[50:]), y[50:]) >= 0.96
    assert 0 not in model.predict(form(X))
    np.testing.assert_array_equal(
        model.classes_[model.decision_function(form(X)).argmax(axis=1)], model.predict(form(X))
    )


def test_class_weights_count_in_nu_svc():
    X, y = blobs()
    assert NuSVC(class_weight={1: 2}).fit(X, y).predict(X).mean() > NuSVC().fit(X, y).predict(X).mean()


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("codes", [[99999], [-1e10], [99999, 2**31 - 1, 1e15], [99999] * 12])
def test_wild_cells_do_not_set_the_scale_of_gamma(codes, form):
    X, y = blobs(400, d=4)
    dirty = X.copy()
    dirty[: len(codes), 1] = codes
    assert SVC().fit(form(dirty), y).gamma_ == pytest.approx(1 / (4 * X[len(codes) :].var()))
    dirty[: len(codes), 1] = 50
    assert SVC().fit(form(dirty), y).gamma_ == pytest.approx(1 / (4 * dirty.var()))


@pytest.mark.parametrize("owner", [SVC, widemargin.LinearSVC])
def test_a_wild_weight_sets_neither_gamma_nor_the_probabilities(owner):
    X, y = blobs(400, d=1)
    weights = np.where(np.arange(400) == X.argmax(), 1e10, 1)
    clean, wild = (owner(probability=True).fit(X, y, given) for given in (None, weights))
    np.testing.assert_allclose(wild.predict_proba(X), clean.predict_proba(X), atol=0.03)


def test_a_rare_class_far_away_does_set_the_scale_of_gamma():
    X, y = blobs(1000, d=4)[0], np.arange(1000) < 20
    X[y] = 1e4 * (3 + X[y])
    assert SVC().fit(X, y).gamma_ == pytest.approx(1 / (4 * X.var()))


@pytest.mark.parametrize("tol", [1e-3, 1e-9])
def test_one_long_document_leaves_the_others_sparse(tol):
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    counts = rng.poisson(0.01 + 0.01 * (np.arange(2000) % 2 == y[:, None]), (300, 2000)).astype(float)
    counts[0] = rng.poisson(30, 2000)
    model = SVC(gamma=0.02, tol=tol).fit(scipy.sparse.csr_matrix(counts), y)
    assert Space.of(Kernel("rbf", 0.02), scipy.sparse.csr_matrix(counts), np.arange(300)).rows.layout.sparse
    exact = np.exp(-0.02 * cdist(counts, counts, "sqeuclidean")) @ coefficients(model, 300)[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(counts), exact, atol=1e-9)
    beta, signs = coefficients(model, 300)[0], 2.0 * y - 1
    assert widest_difference(beta, signs.clip(max=0), signs.clip(min=0), signs - exact, signs - exact) <= tol


def test_a_small_ill_conditioned_problem_soon_goes_to_the_second_order_method():
    X, y = make_friedman1(900, 8, random_state=0)
    model = SVR(C=3000, gamma=0.02, epsilon=0.003).fit(scale(X), scale(y))
    assert model.stop_reason_ == "converged" and model.n_iter_ < 3_000_000


@pytest.mark.parametrize("seed", range(10))
def test_with_every_variable_at_its_bound_the_intercept_is_the_middle_of_its_interval(seed):
    rng = np.random.default_rng(seed)
    y = np.repeat([0, 1], [rng.integers(20, 80), rng.integers(80, 400)])
    X = rng.normal(size=(y.size, 3)) + 8 * np.eye(3)[y]
    assert SVC(C=1e-3, gamma=1e-5, class_weight="balanced").fit(X, y).score(X, y) > 0.97
