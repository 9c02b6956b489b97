"""A fitted model is a plain value, and an estimator's attributes are views of it."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import clusters, dense
from scipy.sparse import csr_matrix
from sklearn.base import clone

import widemargin as wm

X, y = clusters(120, 4, 2)


def scores(model, rows=X):
    return getattr(model, "decision_function", model.predict)(rows)


def test_models_are_trained_and_predict_without_scikit_learn():
    code = """
import sys
import numpy as np
from widemargin.kernels.kernel import Kernel
from widemargin.runtime.job import Job
from widemargin.training.dataset import Dataset
from widemargin.training.fit_kernel import fit_kernel_model
from widemargin.training.formulations import SoftMargin
from widemargin.training.plan import Classes, Plan
from widemargin.training.trainer import Trainer, make_gram
import widemargin.storage.model_file, widemargin.training.fit_linear

X, y, weights, kernel = np.arange(8.0)[:, None], np.arange(8) // 4, np.ones(8), Kernel("rbf")
plan = Plan.of(X, y, weights, Dataset.of(X, y, weights), Classes(np.array(["a", "b"]), np.ones(2), "ovo"))
with Job() as job:
    trainer = Trainer(make_gram(kernel, X, plan.dataset.rows, True, job), job, 1e-3)
    assert (fit_kernel_model(plan, kernel, SoftMargin(1.0), trainer).labels(X, job) == y).all()
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def assign(model):
    model.intercept_ = model.intercept_ + 1


def add_in_place(model):
    model.intercept_[:] += 1


@pytest.mark.parametrize("edit", [assign, add_in_place])
@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize(
    "model", [wm.SVC(), wm.SVC(kernel="linear"), wm.SVR(), wm.OneClassSVM(), wm.LinearSVC(), wm.LinearSVR()], ids=repr
)
def test_an_edited_intercept_always_counts(model, used, edit, tmp_path):
    expected, model = scores(clone(model).fit(X, y)) + 1, clone(model).fit(X, y)
    if used:
        model.predict(X)
    edit(model)
    wm.save(model, tmp_path / "model.wm")
    for copy in (model, pickle.loads(pickle.dumps(model)), wm.load(tmp_path / "model.wm")):
        assert_allclose(scores(copy), expected, atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, csr_matrix])
def test_arrays_that_prediction_copies_change_only_by_assignment(form):
    model = wm.SVR().fit(form(X), y)
    before = model.predict(X) - model.intercept_
    for array in (model.dual_coef_, model.support_vectors_):
        with pytest.raises(ValueError, match="read-only"):
            array *= 2
    model.dual_coef_ = 2 * model.dual_coef_
    assert_allclose(model.predict(X) - model.intercept_, 2 * before, atol=1e-12)
    model.support_vectors_ = model.support_vectors_[1:]
    with pytest.raises(ValueError, match="'vectors' does not fit"):
        model.predict(X)


def test_other_views_can_be_assigned():
    region, line, named = wm.OneClassSVM().fit(X), wm.LinearSVR().fit(X, y), wm.SVC().fit(X, y)
    samples, labels = region.score_samples(X), named.predict(X)
    region.offset_, line.coef_, named.classes_ = 3, [1, 0, 0, 0], ["no", "yes"]
    assert_allclose(region.decision_function(X), samples - 3, atol=1e-12)
    assert_allclose(line.predict(X), X[:, 0] + line.intercept_)
    assert_array_equal(named.predict(X), np.where(labels, "yes", "no"))


def test_an_assigned_value_takes_the_shape_of_the_attribute():
    two, three = wm.LinearSVC().fit(X, y), wm.SVC().fit(X, np.arange(len(X)) % 3)
    two.coef_, two.intercept_, two.n_iter_, three.intercept_, three.n_iter_ = [1, 0, 0, 0], 0, 7, 0.5, 7
    assert_allclose(two.decision_function(X), X[:, 0])
    assert (two.n_iter_, three.n_iter_.tolist(), three.intercept_.tolist()) == (7, [7] * 3, [0.5] * 3)
    assert three.predict(X).shape == y.shape


@pytest.mark.parametrize(("scale", "degree"), [(1e-5, 5), (1e-9, 3), (1e-3, 9)])
def test_labels_follow_the_scores_where_float32_underflows(scale, degree):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2600, 5))
    labels = rows[:, 0] + 0.3 * rng.normal(size=2600) > 0
    model = wm.NuSVC(kernel="poly", degree=degree, gamma="auto").fit(scale * rows[:600], labels[:600])
    assert_array_equal(model.predict(scale * rows), model.decision_function(scale * rows) > 0)


def test_labels_follow_the_scores_on_rows_far_smaller_than_the_training_rows():
    rows, labels = clusters(2600, 5, 2)
    model = wm.SVC(kernel="poly").fit(rows[:900], labels[:900])
    model.intercept_ = [0]
    assert_array_equal(model.predict(1e-15 * rows), model.decision_function(1e-15 * rows) > 0)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "chi2", "poly", "linear"])
@pytest.mark.parametrize("form", [np.asarray, csr_matrix])
def test_unseen_features_count_as_if_training_had_them_at_zero(kernel, form):
    narrow, wide = abs(X[:, :2]), abs(X)
    model = wm.SVR(kernel=kernel, gamma=0.5, tol=1e-9).fit(form(narrow), y)
    padded = clone(model).fit(np.pad(narrow, ((0, 0), (0, 2))), y)
    wider, rows = model.fitted_model_.aligned(csr_matrix(wide))
    assert_allclose(model.with_model(wider).predict(rows), padded.predict(dense(wide)), atol=1e-6)
