"""Probabilities are frequencies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import blobs, clusters
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import widemargin as wm
from widemargin.training.sigmoids import HeldOut, calibrated

pytestmark = pytest.mark.filterwarnings("ignore::widemargin.DegenerateModelWarning")

MODELS = [wm.SVC(kernel="linear"), wm.SVC(C=10), wm.SVC(kernel="linear", multi_class="ovr"), wm.LinearSVC()]
SLOWER = [wm.NuSVC(nu=0.1), wm.SVC(n_components=60), wm.SVCCV([1, 10], [0.01])]


@pytest.mark.parametrize("sizes", [(80, 80), (136, 24), (80, 50, 30)])
@pytest.mark.parametrize("model", MODELS + SLOWER, ids=repr)
def test_with_nothing_to_learn_they_stay_near_the_class_shares(model, sizes):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    shares = np.array(sizes) / y.size
    for _ in range(3):
        fitted = clone(model).set_params(probability=True).fit(rng.normal(size=(y.size, 200)), y)
        loss = log_loss(np.tile(y, 3), fitted.predict_proba(rng.normal(size=(3 * y.size, 200))))
        assert loss < 0.06 - shares @ np.log(shares)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.2, 1: 5}])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", [wm.SVC(), *MODELS[2:], *SLOWER[1:]], ids=repr)
def test_class_weights_move_the_label_and_not_the_probability(model, classes, class_weight):
    X, y = clusters(4200, 3, classes)
    X, y = X[kept := (y != 1) | (np.arange(4200) % 7 == 0)], y[kept]
    model = clone(model).set_params(class_weight=class_weight, probability=True).fit(X[:1000], y[:1000])
    probabilities, scores = model.predict_proba(X), model.decision_function(X)
    labels = (probabilities * getattr(model, "best_estimator_", model).class_weight_).argmax(axis=1)
    assert probabilities[:, 1].mean() == pytest.approx(np.mean(y == 1), abs=0.02)
    assert_array_equal(model.predict(X), labels)
    assert_array_equal(scores > 0 if classes == 2 else scores.argmax(axis=1), labels)
    assert (labels == 1).sum() > (probabilities.argmax(axis=1) == 1).sum()


@pytest.mark.parametrize("model", [wm.SVC(), wm.LinearSVC()], ids=repr)
def test_sample_weights_do_move_the_probability(model):
    X, y = blobs(1000, shift=0.3)
    model = clone(model).set_params(probability=True).fit(X, y, np.where(y, 4, 1))
    assert np.average(model.predict_proba(X)[:, 1], weights=np.where(y, 4, 1)) == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("sizes", [[1] * 10, [2] * 10, [2, 3, 5, 8, 20] * 2])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_they_cost_no_accuracy_on_small_classes(model, sizes):
    (X, y), rng, lost = load_digits(return_X_y=True), np.random.default_rng(0), []
    for _ in range(3):
        rows = np.concatenate([rng.choice(np.flatnonzero(y == c), k, replace=False) for c, k in enumerate(sizes)])
        plain, probable = (clone(model).set_params(probability=p).fit(X[rows], y[rows]) for p in (False, True))
        lost.append(plain.score(X[::2], y[::2]) - probable.score(X[::2], y[::2]))
    assert np.mean(lost) < 0.015


@pytest.mark.parametrize("C", [1e-3, 1e-2, 1])
def test_a_small_C_still_calibrates(C):
    X, y = blobs(3000, shift=1.5)
    X, y = X[kept := (y == 0) | (np.arange(3000) % 8 == 1)], y[kept]
    truth = 1 / (1 + 4 * np.exp(-3 * X[:, 0]))
    fitted = wm.SVC(C=C, kernel="linear", probability=True).fit(X[:900], y[:900])
    assert log_loss(y, fitted.predict_proba(X)) < 1.15 * log_loss(y, truth)


def test_one_wild_score_does_not_flatten_the_sigmoid():
    X, y = blobs(600)
    decision, signs = wm.SVC().fit(X, y).fitted_model_.decision, 2.0 * y - 1
    clean, wild = (calibrated(decision, [HeldOut(np.r_[first, X[1:, 0]], signs, np.ones(600))]) for first in (-1, 1e5))
    assert clean.sigmoids[0, 0] == pytest.approx(2, abs=0.3)
    assert_allclose(wild.sigmoids, clean.sigmoids, atol=0.25)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "model", [wm.AutoSVM(cv=0), wm.SVCCV(), wm.SVC(C=1e-3, gamma=1e-5), wm.LinearSVC(C=1e-9)], ids=repr
)
def test_tiny_scores_that_separate_the_classes_give_confident_probabilities(model, classes):
    """On easy classes of equal size every cell is perfect, so a search picks its smallest C and gamma."""
    y = np.arange(600) % classes
    X = 8 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(600, 3))
    fitted = clone(model).set_params(probability=True).fit(X[:60], y[:60])
    assert log_loss(y, fitted.predict_proba(X)) < 0.05
