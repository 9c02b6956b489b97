import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle import blobs, clusters, wave
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, cross_val_predict, cross_val_score

import widemargin as wm

X, y = clusters(240, 4, 3)
WEIGHTS = np.random.default_rng(0).choice([0, 0.5, 1, 3], 240)
CS, GAMMAS = [0.3, 3, 30], [0.05, 0.5]


def assert_same_cells(ours, theirs):
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for name in (name for name in theirs.cv_results_ if name.endswith("test_score") and "rank" not in name):
        assert_allclose(ours.cv_results_[name], theirs.cv_results_[name], atol=1e-3)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=1e-3)


@pytest.mark.parametrize(
    ("shared", "search", "given"),
    [
        ({}, {}, {}),
        ({"class_weight": "balanced"}, {}, {"sample_weight": WEIGHTS}),
        ({"multi_class": "ovr"}, {"cv": GroupKFold(3)}, {"groups": np.arange(240) // 7}),
        ({"kernel": "poly", "coef0": 1}, {"cv": ShuffleSplit(2, random_state=0), "scoring": "f1_macro"}, {}),
        ({}, {"cv": 3, "scoring": "balanced_accuracy"}, {"sample_weight": WEIGHTS}),
        ({}, {"cv": 3, "scoring": lambda model, rows, labels: model.decision_function(rows)[:, 0].mean()}, {}),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_each_cell_scores_as_in_a_grid_search(shared, search, given, form):
    ours = wm.SVCCV(CS, GAMMAS, tol=1e-6, **shared, **search).fit(form(X), y, **given)
    theirs = GridSearchCV(wm.SVC(tol=1e-6, **shared), {"C": CS, "gamma": GAMMAS}, **search).fit(X, y, **given)
    assert_same_cells(ours, theirs)
    assert_array_equal(
        ours.predict(form(X)), clone(ours.best_estimator_).fit(X, y, given.get("sample_weight")).predict(X)
    )


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
@pytest.mark.parametrize("kernel", ["precomputed", "linear", rbf_kernel])
def test_kernels_without_a_gamma(kernel, scoring):
    rows = rbf_kernel(X) if kernel == "precomputed" else X
    ours = wm.SVCCV(CS, kernel=kernel, scoring=scoring, tol=1e-6).fit(rows, y == 0)
    assert_same_cells(ours, GridSearchCV(wm.SVC(kernel=kernel, tol=1e-6), {"C": CS}, scoring=scoring).fit(rows, y == 0))


@pytest.mark.parametrize(("scoring", "weights"), [(None, None), (None, WEIGHTS), ("neg_mean_absolute_error", WEIGHTS)])
def test_regression_scores_as_in_a_grid_search(scoring, weights):
    rows, targets = wave(240)
    ours = wm.SVRCV(CS, GAMMAS, [0.05, 0.3], scoring=scoring, tol=1e-6).fit(rows, targets, weights)
    theirs = GridSearchCV(wm.SVR(tol=1e-6), {"C": CS, "gamma": GAMMAS, "epsilon": [0.05, 0.3]}, scoring=scoring)
    assert_same_cells(ours, theirs.fit(rows, targets, **({} if weights is None else {"sample_weight": weights})))


@pytest.mark.parametrize("cache_size", [None, 1])
def test_held_out_scores_come_from_models_that_never_saw_the_row(cache_size):
    rows, noise = blobs(900, d=5, shift=0)
    search = wm.SVCCV([1, 100], [0.5, 5], cv=KFold(3), cache_size=cache_size).fit(rows, noise)
    honest = cross_val_predict(search.best_estimator_, rows, noise, cv=KFold(3), method="decision_function")
    assert_allclose(search.held_out_scores_, honest, atol=2e-2)
    assert search.best_score_ < 0.56


def test_with_no_grid_it_finds_the_ranges():
    rows = np.random.default_rng(0).uniform(0, 4, (300, 2))
    squares = np.floor(rows).sum(axis=1) % 2
    whole = wm.SVCCV(2.0 ** np.arange(-5, 16, 2), 2.0 ** np.arange(-7, 4, 2), cv=3).fit(rows, squares)
    for scale in (1e-4, 1e4):
        assert wm.SVCCV(cv=3).fit(rows * scale, squares).best_score_ > whole.best_score_ - 0.015
        assert wm.SVRCV(cv=3).fit(wave()[0] * scale, wave()[1] / scale).best_score_ > 0.97


def test_ties_go_to_the_simpler_model():
    assert wm.SVCCV([10, 1, 100], [0.2, 0.1]).fit(*blobs(shift=9)).best_params_ == {"C": 1, "gamma": 0.1}


def test_out_of_time_it_still_gives_a_model():
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search = wm.SVCCV(max_time=1e-9, probability=True).fit(*blobs())
    assert search.score(*blobs()) > 0.8
    assert_allclose(search.predict_proba(X[:, :2]).sum(axis=1), 1)


@pytest.mark.parametrize("model", [wm.SVC(gamma=0.3, tol=1e-6), wm.LinearSVC(tol=1e-10), wm.SVR(gamma=0.3, tol=1e-6)])
def test_the_path_is_that_of_separate_fits(model):
    path, regression = wm.regularization_path(model, X, y, CS[::-1], cv=3), isinstance(model, wm.SVR)
    assert path.Cs.tolist() == CS
    for place, C in enumerate(CS):
        alone = clone(model).set_params(C=C).fit(X, y)
        score = cross_val_score(alone, X, y, cv=3, scoring="neg_mean_squared_error" if regression else None).mean()
        misses = (alone.predict(X) - y) ** 2 if regression else alone.predict(X) != y
        assert path.margin[place] == pytest.approx(alone.margin_.min(), rel=1e-3)
        assert path.n_support[place] == pytest.approx(alone.n_support_.sum(), abs=1)
        assert path.train_error[place] == pytest.approx(misses.mean(), abs=1e-4)
        assert path.validation_error[place] == pytest.approx((not regression) - score, abs=1e-4)
