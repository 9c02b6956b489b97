import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from oracle import blobs, clusters
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import log_loss, recall_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import scale

import widemargin as wm

CLASSIFIERS = [wm.SVC(), wm.SVC(multi_class="ovr"), wm.NuSVC(nu=0.1), wm.LinearSVC()]


def assert_consistent(model, rows):
    probabilities, scores = model.predict_proba(rows), model.decision_function(rows)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(rows))
    assert_array_equal(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1), probabilities.argmax(axis=1))


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(class_weight="balanced", decision_function_shape="ovo"),
        wm.SVC(class_weight="balanced", multi_class="ovr", probability=True),
        wm.SVC(kernel="linear", probability=True),
        wm.SVC(n_components=20),
        wm.NuSVC(class_weight="balanced", decision_function_shape="ovo"),
        wm.MaxMarginClassifier(2, "rbf"),
        wm.SVR(),
        wm.NuSVR(),
        wm.OneClassSVM(),
        wm.LinearSVC(class_weight="balanced"),
        wm.LinearSVC(probability=True),
        wm.LinearSVC(multi_class="crammer_singer"),
        wm.LinearSVR(),
    ],
    ids=repr,
)
def test_a_weight_is_so_many_copies(model):
    X, y = clusters(90, 3, 3)
    copies = np.random.default_rng(0).integers(4, size=90)
    weighted = clone(model).set_params(tol=1e-8).fit(X, y, copies)
    repeated = clone(weighted).fit(np.repeat(X, copies, axis=0), np.repeat(y, copies))
    output = "decision_function" if hasattr(model, "decision_function") else "predict"
    assert_allclose(getattr(weighted, output)(X), getattr(repeated, output)(X), atol=2e-3)


@pytest.mark.parametrize("model", [wm.SVC(), wm.SVC(kernel="linear"), wm.SVC(C=0.1, multi_class="ovr")])
def test_repeated_rows_carry_their_class_weight(model):
    X, y = blobs()
    X, model = np.round(X), clone(model).set_params(tol=1e-8)
    by_class, by_row = clone(model).set_params(class_weight={0: 0.3, 1: 5}), np.where(y, 5, 0.3)
    scores = (
        fit.decision_function(X)
        for fit in (by_class.set_params(gamma=1).fit(X, y), model.set_params(gamma=1).fit(X, y, by_row))
    )
    assert_allclose(*scores, atol=1e-5)
    assert (abs(by_class.dual_coef_[0]) <= model.C * by_row[by_class.support_] * (1 + 1e-12)).all()


def test_bagging_with_a_callable_kernel():
    X, y = blobs()
    models = (wm.SVC(kernel=lambda A, B: rbf_kernel(A, B, gamma=0.5)), wm.SVC(gamma=0.5))
    called, built_in = (BaggingClassifier(model, 3, random_state=0).fit(X, y) for model in models)
    assert_allclose(called.decision_function(X), built_in.decision_function(X), atol=1e-2)


@pytest.mark.parametrize("model", [wm.SVC(gamma=0.5, C=0.01), wm.SVC(multi_class="ovr"), wm.LinearSVC(C=0.01)])
@pytest.mark.parametrize("case", ["twenty rows", "two rows", "a class of one", "larger label first"])
def test_probabilities_of_tiny_classes_are_never_inverted(model, case):
    X, y = blobs(2 if case == "two rows" else 20, shift=3)
    y = 1 - y if case == "larger label first" else y
    rows, labels = (np.vstack([X, [0, 9]]), np.r_[y, 2]) if case == "a class of one" else (X, y)
    model = clone(model).set_params(probability=True).fit(rows, labels)
    assert_consistent(model, np.random.default_rng(0).normal(size=(300, 2)) * 4)
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("model", [wm.SVC(), wm.LinearSVC(), wm.SVCCV([1], [0.5])])
def test_class_weights_hold_through_calibration(model):
    X, y = blobs(2000)
    kept = (y == 0) | (np.arange(2000) < 120)
    model = clone(model).set_params(class_weight="balanced", probability=True).fit(X[kept], y[kept])
    assert recall_score(y, model.predict(X), average=None).min() > 0.72


def test_tied_votes_go_to_the_top_score():
    rng = np.random.default_rng(0)
    X, y, probe = rng.normal(size=(80, 2)), rng.integers(4, size=80), rng.normal(size=(3000, 2))
    model, first_wins = wm.SVC().fit(X, y), wm.SVC(break_ties=False).fit(X, y)
    assert_array_equal(model.predict(probe), model.decision_function(probe).argmax(axis=1))
    assert (first_wins.predict(probe) <= model.predict(probe)).all()
    assert (first_wins.predict(probe) < model.predict(probe)).any()


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_labels_probabilities_and_scores_agree(model):
    X, y = clusters(400, 4, 5)
    assert_consistent(clone(model).set_params(probability=True).fit(X, np.array(list("edcba"))[y]), X * 1.5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer, load_digits])
def test_held_out_log_loss_is_no_worse_than_scikit_learns(load):
    X, y = load(return_X_y=True)
    X, y, folds = scale(X)[:900], y[:900], StratifiedKFold(4, shuffle=True, random_state=0)
    ours, theirs = (
        log_loss(y, cross_val_predict(owner(probability=True, random_state=0), X, y, cv=folds, method="predict_proba"))
        for owner in (wm.SVC, sklearn.svm.SVC)
    )
    assert ours <= 1.02 * theirs
