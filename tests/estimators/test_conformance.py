import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from oracle import clusters, dense
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm

# scikit-learn excuses its own NuSVC from this check too.
UNANSWERABLE = {"check_class_weight_classifiers": "nu gives both classes the same total, whatever their weights"}


@pytest.mark.filterwarnings("ignore:Solver terminated early")  # some checks set max_iter
@parametrize_with_checks(
    [
        wm.SVC(),
        wm.SVC(probability=True, multi_class="ovr"),
        wm.SVC(kernel="precomputed"),
        wm.NuSVC(nu=0.35),
        wm.MaxMarginClassifier(0.5, kernel="laplacian"),
        wm.SVR(),
        wm.NuSVR(),
        wm.OneClassSVM(),
        wm.SVC(n_components=50),
        wm.LinearSVC(),
        wm.LinearSVC(loss="hinge"),
        wm.LinearSVC(penalty="l1"),
        wm.LinearSVC(multi_class="crammer_singer"),
        wm.LinearSVR(),
        wm.LinearSVR(loss="squared_epsilon_insensitive"),
        wm.SVCCV([1, 10], [0.1], cv=2),
        wm.SVRCV([1, 10], [0.1], [0.1], cv=2),
    ],
    expected_failed_checks=lambda estimator: UNANSWERABLE if isinstance(estimator, wm.NuSVC) else {},
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize(("classes", "density"), [(2, 1.0), (4, 0.2)])
def test_the_model_is_scikit_learns(name, kernel, classes, density):
    X, y = clusters(400, 12, classes, density)
    X = X + 1 if density == 1 else scipy.sparse.csr_matrix(abs(X) if name == "OneClassSVM" else X)
    parameters = {"kernel": kernel, "coef0": 1, "tol": 1e-7} | ({"nu": 0.8} if name == "NuSVC" else {})
    if name.endswith("SVC"):
        parameters["decision_function_shape"] = "ovo"
    ours, theirs = (getattr(module, name)(**parameters).fit(X, y) for module in (wm, sklearn.svm))
    output = "predict" if name.endswith("SVR") else "decision_function"
    expected = getattr(theirs, output)(X)
    tolerance = 2e-3 * max(1, np.abs(expected).max())  # LIBSVM keeps its kernel values in float32
    np.testing.assert_allclose(getattr(ours, output)(X), expected, atol=tolerance)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=tolerance)
    if kernel == "linear":
        np.testing.assert_allclose(dense(ours.coef_), dense(theirs.coef_), atol=tolerance)
    elif density == 1 and kernel == "rbf":
        np.testing.assert_array_equal(ours.support_, theirs.support_)
        np.testing.assert_array_equal(ours.n_support_, theirs.n_support_)
        np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-2)


def test_the_layout_for_many_classes_is_scikit_learns():
    X, y = clusters(300, 5, 4)
    ours, theirs = (module.SVC(tol=1e-7, break_ties=False).fit(X, y) for module in (wm, sklearn.svm))
    np.testing.assert_array_equal(ours.support_, theirs.support_)
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-3)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    probe = np.random.default_rng(0).normal(size=(5000, 5))
    assert np.mean(ours.predict(probe) == theirs.predict(probe)) > 0.999
