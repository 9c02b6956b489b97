import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle import clusters, kernel_of, svc_violation
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from widemargin.model.expansion import TiledExpansion

X, y = clusters(150, 6, 3, density=0.5)
X = np.round(4 * X)
X[:3] = 0
MODELS = [wm.SVC(tol=1e-8), wm.SVC(kernel="linear", tol=1e-8), wm.SVR(tol=1e-8), wm.LinearSVC(tol=1e-12)]


def scores(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


def odd_csr(kind):
    matrix = scipy.sparse.csr_array(X)
    data, indices, starts = matrix.data, matrix.indices, matrix.indptr
    if kind == "duplicates":
        data, indices, starts = np.repeat(data / 2, 2), np.repeat(indices, 2), 2 * starts
    elif kind == "unsorted":
        flipped = scipy.sparse.csr_array(X[:, ::-1])
        data, indices = flipped.data, X.shape[1] - 1 - flipped.indices
    elif kind == "long":
        indices, starts = indices.astype(np.int64), starts.astype(np.int64)
    for part in (data, indices, starts):
        part.flags.writeable = False
    return scipy.sparse.csr_array((data, indices, starts), X.shape)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", ["duplicates", "unsorted", "long", "read-only"])
def test_an_odd_sparse_matrix_gives_the_dense_result_and_is_untouched(model, kind):
    matrix = odd_csr(kind)
    before = pickle.dumps((matrix.data, matrix.indices, matrix.indptr))
    assert_allclose(scores(clone(model).fit(matrix, y), matrix), scores(clone(model).fit(X, y), X), atol=1e-5)
    assert pickle.dumps((matrix.data, matrix.indices, matrix.indptr)) == before


@pytest.mark.parametrize("model", [wm.SVC(), wm.LinearSVC()])
def test_a_falling_indptr_is_refused(model):
    matrix = scipy.sparse.csr_matrix(X)
    matrix.indptr[-1] = 0
    with pytest.raises(ValueError, match="out of order"):
        model.fit(matrix, y)


@pytest.mark.parametrize("model", MODELS)
def test_every_layout_and_type_of_array(model, tmp_path):
    np.save(tmp_path / "X.npy", X)
    weights = np.repeat(1.0 + y, 2)[::2]
    mapped, strided = np.load(tmp_path / "X.npy", mmap_mode="r"), np.repeat(X, 2, axis=1)[:, ::2]
    for odd in (np.asfortranarray(X), mapped, strided, X.astype(int), X.astype("f4"), X.astype(">f8"), X > 0):
        plain = np.array(odd, float, order="C")
        expected = scores(clone(model).fit(plain, y, weights.copy()), plain)
        assert_allclose(scores(clone(model).fit(odd, y, weights), odd), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (wm.SVC(), {"kernel": "precomputed", "gamma": 9, "C": 9, "multi_class": "ovr", "break_ties": False}),
        (wm.SVC(kernel="poly", probability=True), {"degree": 1, "coef0": 3, "probability": False}),
        (wm.SVR(kernel="linear"), {"kernel": "chi2", "epsilon": 3}),
        (wm.OneClassSVM(), {"kernel": np.dot, "nu": 0.1}),
        (wm.LinearSVC(), {"fit_intercept": False, "multi_class": "crammer_singer", "probability": True}),
        (wm.SVCCV([1], [0.1]), {"kernel": "linear", "gammas": [5]}),
    ],
)
def test_set_params_leaves_a_fitted_model_alone(model, changes):
    twin = pickle.loads(pickle.dumps(model.fit(X, y))).set_params(**changes)
    assert_array_equal(scores(twin, X), scores(model, X))
    assert_array_equal(twin.predict(X), model.predict(X))


@pytest.mark.parametrize("model", [wm.SVC(), wm.SVC(probability=True), wm.SVR(), wm.OneClassSVM(), wm.LinearSVC()])
def test_a_row_alone_and_in_a_batch(model):
    rows, labels = clusters(1500, 30, 4)
    together = scores(model.fit(rows, labels), rows)[::100], model.predict(rows)[::100]
    for row, expected, label in zip(rows[::100, None], *together, strict=True):
        assert_allclose(scores(model, row)[0], expected, atol=1e-9)
        assert model.predict(row)[0] == pytest.approx(label)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian"])
def test_labels_at_the_boundary_are_those_of_float64(kernel, monkeypatch):
    rows, labels = clusters(1500, 10, 2)
    model = wm.SVC(kernel=kernel).fit(rows, labels)
    low, high = (rows[model.predict(rows) == side][:300] for side in (0, 1))
    for _ in range(28):  # to within 1e-8 of the boundary, which float32 cannot resolve
        above = model.decision_function(middle := (low + high) / 2)[:, None] > 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    probe, types, multiply = np.vstack([low, high, rows]), set(), TiledExpansion._multiply
    monkeypatch.setattr(TiledExpansion, "_multiply", lambda *given: types.add(given[2]) or multiply(*given))
    truth = kernel_of(model, probe, model.support_vectors_, np.float64) @ model.dual_coef_[0] + model.intercept_
    clear = abs(truth) > 1e-12
    assert_array_equal(model.predict(probe)[clear], truth[clear] > 0)
    assert types == {np.float32, np.float64}


@pytest.mark.parametrize("limit", [{"max_iter": 40}, {"max_time": 1e-9}])
def test_a_stopped_fit_tells_the_truth_and_resumes(limit):
    rows, labels = clusters(1200, 5, 2)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = wm.SVC(warm_start=True, **limit).fit(rows, labels)
    assert (model.stop_reason_, model.fit_status_) == (next(iter(limit)), 1)
    assert model.kkt_violation_ == pytest.approx(svc_violation(model, rows, labels))
    assert np.isfinite(model.decision_function(rows)).all()
    assert svc_violation(model.set_params(max_iter=-1, max_time=None).fit(rows, labels), rows, labels) <= 1e-3
