import numpy as np
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import customers

import widemargin as wm

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::widemargin.IndefiniteKernelWarning")

RNG = np.random.default_rng(0)
X, NEW = RNG.random((90, 4)), RNG.random((200, 4)) * (RNG.random((200, 4)) > 0.1)
CLASSES = RNG.integers(4, size=90)  # noise, so that votes often tie
KERNELS = ["linear", "poly", "rbf", "sigmoid", "laplacian", "chi2", "intersection"]


@pytest.fixture
def agrees(tmp_path):
    def check(model, rows=NEW, inputs=None):
        wm.export(model, tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, inputs or {"X": rows}), strict=True))
        for name, method in (("scores", "decision_function"), ("probabilities", "predict_proba")):
            assert (name in outputs) == hasattr(model, method)
            if name in outputs:
                assert_allclose(outputs[name], getattr(model, method)(rows), atol=1e-8)
        (assert_array_equal if "scores" in outputs else assert_allclose)(outputs["prediction"], model.predict(rows))

    return check


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("owner", [wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR, wm.OneClassSVM])
def test_every_estimator_and_kernel(agrees, owner, kernel):
    agrees(owner(kernel=kernel, gamma=0.5, coef0=0.2).fit(X, X[:, 0] > X[:, 1]))


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("classes", [CLASSES % 2 * 1.0, np.array(["é", "b", "c", "a"])[CLASSES]])
@pytest.mark.parametrize("settings", [{}, {"break_ties": False}, {"multi_class": "ovr"}])
def test_votes_and_probabilities(agrees, settings, classes, probability):
    agrees(wm.SVC(C=30, probability=probability, **settings).fit(X, classes))


@pytest.mark.parametrize("strategy", ["ovo", "ovr"])
def test_a_class_without_weight(agrees, strategy):
    agrees(wm.SVC(probability=True, multi_class=strategy, class_weight={1: 0}).fit(X, CLASSES))


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
def test_linear_searched_and_approximate_classifiers(agrees, classes, probability):
    labels = (X[:, 0] * classes).astype(int)
    agrees(wm.LinearSVC(probability=probability).fit(X, labels))
    agrees(wm.LinearSVC("l1", probability=probability).fit(X, labels).sparsify())
    agrees(wm.LinearSVC(multi_class="crammer_singer", probability=probability).fit(X, labels))
    agrees(wm.SVCCV([1, 10], [1], probability=probability).fit(X, labels))
    agrees(wm.SVC(n_components=20, probability=probability).fit(X, labels))


def test_linear_regression(agrees):
    agrees(wm.LinearSVR().fit(X, X[:, 0] * X[:, 1]))


def test_the_other_shapes_of_model(agrees, tmp_path):
    agrees(wm.MaxMarginClassifier().fit(X, X[:, 0] > 0.5))
    agrees(wm.SVR().fit(X, X[:, :2]))
    agrees(wm.SVR(epsilon=9).fit(X, X[:, 0]))
    agrees(wm.SVRCV([1], [1], [0.1]).fit(X, X[:, 0]))
    agrees(wm.SVC(kernel="precomputed").fit(X @ X.T, CLASSES), NEW @ X.T)
    agrees(wm.SVC().fit(X + 1e6, CLASSES % 2), NEW + 1e6)
    agrees(wm.AutoSVM(C=1, cv=0).fit(scipy.sparse.csr_matrix(X * [1, 10, 100, 5]), CLASSES))
    wm.write_libsvm_model(wm.SVC(C=30).fit(X, CLASSES), tmp_path / "libsvm")
    text = (tmp_path / "libsvm").read_text().replace("label 0 1 2 3", "label 2 0 3 1")
    (tmp_path / "libsvm").write_text(text)
    agrees(wm.read_libsvm_model(tmp_path / "libsvm"))


@pytest.mark.parametrize("target", ["bought", "spent"])
def test_the_graph_does_the_preprocessing(agrees, target):
    train = customers()
    model = wm.AutoSVM(C=100, cv=0, drop={"bought", "spent"} - {target}).fit(train, target)
    cities = ["Orléans", "ORLÉANS", "new york", "Oslo", "", "NA", "Bern", "Bern"]
    rows = train[:8].with_columns(city=pl.Series(cities))
    inputs = {name: rows[name].cast(pl.Float64).to_numpy() for name in ("age", "income", "joined")}
    agrees(model, rows, inputs | {"city": np.array(cities, object)})


def test_a_callable_kernel_is_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match="cannot hold a callable kernel"):
        wm.export(wm.SVC(kernel=lambda a, b: a @ b.T).fit(X, CLASSES), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("apart", [1e4, 1e7, 1e12])
def test_tight_clusters_far_apart(agrees, apart):
    rows = X + apart * (np.arange(90) % 2)[:, None]
    agrees(wm.SVC(gamma=0.5).fit(rows, X[:, 0] > 0.5), rows)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("settings", [{}, {"break_ties": False}, {"multi_class": "ovr"}])
def test_scores_of_exactly_zero(agrees, settings, classes):
    model = wm.SVC(kernel="linear", C=100, **settings).fit(X, (X[:, 0] * classes).astype(int))
    model.intercept_ = 0 * model.intercept_
    agrees(model, 0 * NEW)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("model", [wm.SVC(), wm.SVC(multi_class="ovr"), wm.LinearSVC()], ids=repr)
def test_class_weights_are_costs_on_the_label(agrees, model, classes):
    agrees(
        model.set_params(probability=True, class_weight={0: 5}).fit(
            X, (X[:, 0] * classes + X[:, 1]).astype(int) % classes
        )
    )
