"""A model that is of no use says so, and why. An ordinary one says nothing."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle import blobs, clusters, coefficients, kernel_of, wave

import widemargin as wm

ROWS, WAVE = wave()
NOISE = np.random.default_rng(0).normal(size=(300, 3))
CENTRED, RARE = NOISE - NOISE.mean(axis=0), np.arange(300) % 10 == 0


@pytest.mark.parametrize(
    ("model", "X", "y", "cause"),
    [
        (wm.SVR(), ROWS, WAVE / 1000, "within epsilon=0.1"),
        (wm.SVR(n_components=20), ROWS, WAVE / 1000, "within epsilon=0.1"),
        (wm.LinearSVR(epsilon=5), ROWS, WAVE, "within epsilon=5"),
        (wm.SVRCV([1], [1], [9]), ROWS, WAVE, "within epsilon=9"),
        (wm.SVR(), ROWS, np.c_[WAVE, WAVE / 1000], "for target 1.*epsilon"),
        (wm.SVR(), ROWS, 1e6 * WAVE, "C=1 is too small"),
        (wm.NuSVR(), ROWS, 0 * WAVE, "all equal"),
        (wm.SVC(kernel="linear"), NOISE, RARE, "predicts False for every row"),
        (wm.SVC(kernel="poly", gamma=1), 1e-9 * NOISE, np.arange(300) % 7 % 3, "constant"),
        (wm.LinearSVC("l1", C=1e-4), NOISE, RARE, "C is too small"),
        (wm.OneClassSVM(kernel="linear", nu=0.1), CENTRED, None, "w is 0"),
        (wm.OneClassSVM(kernel="linear", nu=0.1), 1e6 * CENTRED[:100], None, "w is 0"),
        (wm.OneClassSVM(kernel="poly", nu=0.1), np.r_[CENTRED, -CENTRED], None, "w is 0"),
        (wm.OneClassSVM(gamma=5, nu=0.05), NOISE, None, "Only 0.0% .* training_scores_"),
        (wm.OneClassSVM(nu=0.2), np.sign(NOISE), None, "lie exactly on the boundary"),
    ],
    ids=lambda value: repr(value) if hasattr(value, "fit") else "",
)
def test_a_useless_model_names_the_cause(model, X, y, cause):
    with pytest.warns(wm.DegenerateModelWarning, match=cause):
        model.fit(X, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_an_ordinary_model_is_quiet(scale):
    for model in (wm.SVC(), wm.SVC(C=1e6), wm.NuSVC(), wm.OneClassSVM(), wm.OneClassSVM(nu=1e-4)):
        model.fit(scale * blobs()[0], blobs()[1])
    wm.OneClassSVM(kernel="linear").fit(scale * (NOISE + 3))
    wm.SVR(C=scale, epsilon=0.1 * scale).fit(ROWS, scale * WAVE)
    spike = np.zeros(200)
    spike[1] = 1
    wm.SVR(gamma=1e6).fit(ROWS, spike)


@pytest.mark.filterwarnings("ignore::widemargin.DegenerateModelWarning")
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.parametrize("count", [150, 2500])
def test_training_scores_leave_out_each_rows_own_term(kernel, count):
    X, weights = clusters(count, 5, 1)[0] + 2, np.arange(count) % 3
    model = wm.OneClassSVM(kernel=kernel, nu=0.1).fit(X, sample_weight=weights)
    own = coefficients(model, count)[0] * [kernel_of(model, row[None], row[None], np.float64).item() for row in X]
    assert_allclose(model.training_scores_, model.decision_function(X) - own, atol=1e-6 * model.offset_[0])


def test_training_scores_rank_outliers_that_sit_on_the_boundary():
    X = np.r_[NOISE, 30 * np.eye(3), NOISE[:5]]
    with pytest.warns(wm.DegenerateModelWarning, match="training_scores_"):
        model = wm.OneClassSVM(nu=0.02, gamma=0.5)
        assert (model.fit_predict(X) == 1).all()
    assert set(np.argsort(model.training_scores_)[:3]) == {300, 301, 302}
    assert_allclose(model.training_scores_[:5], model.training_scores_[-5:])


def spoil(X):
    if X.format == "coo":
        X.row[5] = 10**9
    elif X.format == "lil":
        X.data[5] += [1] * 10**4
    elif X.format == "dia":
        X.offsets = X.offsets[:1]
    else:
        X.indptr[1] = 10**9
    return X


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("dtype", [bool, int, np.float32, float])
@pytest.mark.parametrize("form", ["csr", "csc", "bsr", "coo", "lil", "dia"])
def test_a_malformed_sparse_matrix_is_refused_before_it_is_converted(form, dtype):
    X, y = scipy.sparse.csr_matrix(NOISE[:40] > 0, dtype=dtype), np.arange(40) % 2
    fitted, automatic = wm.SVC().fit(X.asformat(form), y), wm.AutoSVM(C=1, cv=0).fit(X.asformat(form), y)
    assert_allclose(fitted.decision_function(X), wm.SVC().fit(X.toarray(), y).decision_function(X.toarray()))
    fits = (wm.SVC().fit, wm.LinearSVR().fit, wm.SVCCV().fit, wm.AutoSVM().fit, wm.compare)
    for use in (*fits, fitted.score, automatic.score, lambda *data: wm.regularization_path(wm.SVC(), *data)):
        with pytest.raises(ValueError, match="malformed"):
            use(spoil(X.asformat(form, copy=True)), y)


def test_only_the_model_that_the_user_keeps_is_diagnosed(recwarn):
    warnings.simplefilter("always")
    wm.compare(NOISE[:100], RARE[:100], folds=3, repeats=1, Cs=[1e-6], gammas=[1e-3])
    assert not recwarn.list
    wm.AutoSVM(C=1e-6, probability=False).fit(NOISE, RARE)
    assert [warning.category for warning in recwarn] == [wm.DegenerateModelWarning]
