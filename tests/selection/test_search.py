import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from oracle import blobs, clusters, wave
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer, r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    ParameterGrid,
    ShuffleSplit,
    cross_val_predict,
    cross_val_score,
)

import widemargin as wm
from widemargin.runtime import thresholds
from widemargin.runtime.job import Job
from widemargin.selection.tuning import tune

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


@pytest.mark.parametrize(
    ("search", "scoring"), [(wm.SVCCV([1], [0.1]), "roc_auc"), (wm.SVRCV([1], [0.1], [0.1]), "neg_mean_absolute_error")]
)
def test_score_uses_scoring(search, scoring):
    search = clone(search).set_params(scoring=scoring).fit(X, y == 0)
    for weights in (None, WEIGHTS):
        expected = get_scorer(scoring)(search.best_estimator_, X, y == 0, sample_weight=weights)
        assert search.score(X, y == 0, weights) == expected != search.best_estimator_.score(X, y == 0, weights)


@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(15)])
@pytest.mark.parametrize("scoring", [None, "r2"])
def test_folds_too_small_for_r2_are_pooled(cv, scoring):
    rows, targets = wave(21)
    search = wm.SVRCV(CS, GAMMAS, [0.1], cv=cv, scoring=scoring, tol=1e-6).fit(rows, targets)
    pooled = [
        r2_score(targets, cross_val_predict(wm.SVR(tol=1e-6, **cell), rows, targets, cv=cv))
        for cell in search.cv_results_["params"]
    ]
    assert_allclose(search.cv_results_["mean_test_score"], pooled, atol=1e-4)
    assert search.best_index_ == np.argmax(pooled)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("scoring", ["roc_auc", lambda *_: np.nan])
def test_a_search_with_no_defined_score_picks_no_winner(scoring):
    with pytest.raises(ValueError, match="undefined on fold 0, which holds out 1 row"):
        wm.SVCCV(cv=LeaveOneOut(), scoring=scoring).fit(*blobs(8))


@pytest.mark.filterwarnings("ignore:Float64 cannot reach tol in some cells")
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("wild", ["cell", "target", "weight"])
def test_wild_values_move_neither_the_ranges_nor_the_choice(kernel, wild):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 3))
    truth = rows[:, 0] + 0.2 * rng.normal(size=500)
    given, targets, weights = rows[:120].copy(), truth[:120].copy(), np.ones(120)
    {"cell": given[:, 1], "target": targets, "weight": weights}[wild][[3, 50, 100]] = 99999
    assert wm.SVCCV(kernel=kernel, cv=3).fit(given, truth[:120] > 0, weights).score(rows, truth > 0) > 0.89
    assert wm.SVRCV([0.01, 1, 10], kernel=kernel, cv=3).fit(given, targets, weights).score(rows, truth) > 0.93


def test_a_skewed_target_is_scored_as_in_a_grid_search():
    targets = np.exp(2.5 * X[:, 0])
    theirs = GridSearchCV(wm.SVR(tol=1e-6), {"C": CS, "gamma": GAMMAS, "epsilon": [0.1]}).fit(X, targets)
    assert_same_cells(wm.SVRCV(CS, GAMMAS, [0.1], tol=1e-6).fit(X, targets), theirs)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("owner", [wm.SVCCV, wm.SVRCV])
def test_cells_are_dropped_on_one_fold_and_the_rest_are_scored_exactly(owner, seed, monkeypatch):
    monkeypatch.setattr(thresholds, "RACING_ROWS", 0)
    rows, labels = clusters(90, 3, 2, seed=seed)
    targets = labels if owner is wm.SVCCV else np.sin(rows[:, 0]) + labels / 3
    search = owner([0.1, 1, 10], cv=KFold(3), tol=1e-6).fit(rows, targets)
    results = search.cv_results_
    dropped = np.isnan(results["mean_test_score"])
    assert dropped.any() and np.isfinite(results["split0_test_score"]).all()
    assert search.best_score_ == pytest.approx(np.nanmax(results["mean_test_score"]))
    plain = sklearn.svm.SVC if owner is wm.SVCCV else sklearn.svm.SVR
    for index in {search.best_index_, np.flatnonzero(dropped)[0], np.flatnonzero(~dropped)[0]}:
        theirs = cross_val_score(plain(tol=1e-6, **results["params"][index]), rows, targets, cv=KFold(3))
        ours = np.array([results[f"split{fold}_test_score"][index] for fold in range(3)])
        assert_allclose(ours[~np.isnan(ours)], theirs[~np.isnan(ours)], atol=2e-3)


@pytest.mark.parametrize(
    ("estimator", "grids"),
    [
        (wm.NuSVC(tol=1e-6), {"nu": [0.6, 0.8], "gamma": GAMMAS}),
        (wm.NuSVR(tol=1e-6, gamma=0.3), {"C": CS}),
        (wm.LinearSVC(tol=1e-10), {"C": [0.001, 0.1]}),
        (wm.LinearSVR(tol=1e-10), {"C": [0.001, 0.1]}),
    ],
    ids=repr,
)
def test_the_one_search_tunes_every_estimator(estimator, grids):
    with Job() as job:
        search = tune(estimator, grids, X, y, job, cv=3).search
    assert len(search.results) == len(ParameterGrid(grids))
    for cell, scores in search.results.items():
        alone = clone(estimator).set_params(**{name: getattr(cell, name) for name in grids})
        assert_allclose(scores, cross_val_score(alone, X, y, cv=3), atol=1e-3)


def test_a_cell_with_no_model_is_passed_over_unless_all_are():
    with Job() as job:
        assert tune(wm.NuSVC(), {"nu": [0.6, 0.9]}, X, y == 0, job, cv=3).estimator.nu == 0.6
        with pytest.raises(ValueError, match="nu is infeasible"):
            tune(wm.NuSVC(), {"nu": [0.9]}, X, y == 0, job, cv=3)


@pytest.mark.filterwarnings("ignore::widemargin.DegenerateModelWarning")
@pytest.mark.parametrize("offset", [0, 1e9])
def test_r2_is_that_of_scikit_learn_with_weights_and_a_constant_fold(offset):
    X, weights = np.random.default_rng(0).normal(size=(60, 2)), 1.0 + np.arange(60) % 3
    y = offset + np.c_[np.sin(X[:, 0]), np.where(np.arange(60) < 20, 0.5, X[:, 1])]
    by_name = wm.SVRCV([1], [1], [0.1], cv=3, scoring="r2").fit(X, y, weights)
    by_scorer = wm.SVRCV([1], [1], [0.1], cv=3, scoring=get_scorer("r2")).fit(X, y, weights)
    assert by_name.best_score_ == pytest.approx(by_scorer.best_score_, abs=1e-6)


def test_a_cell_that_has_no_model_scores_nan():
    X, y = blobs(60)
    search = wm.SVCCV([1], [0.1, 1e200], kernel="poly", cv=2).fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True]
    with pytest.raises(ValueError, match="overflow"):
        wm.SVCCV([1], [1e200], kernel="poly", cv=2).fit(X, y)


def test_a_scorer_of_probabilities_gets_calibrated_folds():
    X, y = blobs(120)
    ours = wm.SVCCV([1], [0.1], cv=3, scoring="neg_log_loss", probability=True).fit(X, y)
    plain = GridSearchCV(wm.SVC(gamma=0.1, probability=True), {"C": [1]}, cv=3, scoring="neg_log_loss").fit(X, y)
    assert ours.best_score_ == pytest.approx(plain.best_score_, abs=0.01)
