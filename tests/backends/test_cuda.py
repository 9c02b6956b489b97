"""The GPU's code, run on NumPy."""

import sys

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel

from widemargin import SVC, SVCCV, SVR, NuSVC, OneClassSVM, load, save
from widemargin.backends import cuda as device
from widemargin.kernels.computed import Space, TiledGram
from widemargin.kernels.kernel import Kernel
from widemargin.runtime.job import Job


class Resident(np.ndarray):
    """As strict as a CuPy array: it does not mix with arrays that were never uploaded."""

    def __array_ufunc__(self, ufunc, method, *inputs, out=None, **options):
        assert not any(type(item) is np.ndarray and item.ndim for item in (*inputs, *(out or ())))
        if out:
            options["out"] = tuple(map(np.asarray, out))
        return np.asarray(getattr(ufunc, method)(*map(np.asarray, inputs), **options)).view(Resident)


class Namespace:
    float64 = np.float64

    def __getattr__(self, name):
        return lambda *arguments, **options: getattr(np, name)(*arguments, **options).view(Resident)


STAND_IN = device.Device(Namespace(), np.asarray, lambda: 2**25)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(device, "cuda", lambda: STAND_IN)


def data(rows=500, features=6, classes=2):
    X, y = make_classification(rows, features, n_informative=4, n_classes=classes, random_state=0)
    return np.maximum(X, 0), y


def assert_like_the_processor(model, X, y, monkeypatch):
    method = "predict" if isinstance(model, SVR) else "decision_function"
    expected = getattr(clone(model).fit(X, y), method)(X)
    monkeypatch.setattr(Space, "sweep", lambda *_: pytest.fail("a kernel value was computed on the host"))
    model.set_params(device="cuda").fit(X, y)
    assert model.kkt_violation_ <= model.tol
    np.testing.assert_allclose(getattr(model, method)(X), expected, atol=100 * model.tol)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", "chi2", "intersection"])
def test_each_kernel(gpu, kernel, monkeypatch):
    assert_like_the_processor(SVC(kernel=kernel, coef0=1, tol=1e-6), *data(classes=3), monkeypatch)


@pytest.mark.parametrize("model", [NuSVC(nu=0.5, tol=1e-6), SVR(tol=1e-6), OneClassSVM(tol=1e-6)], ids=repr)
def test_each_formulation_on_sparse_rows(gpu, model, monkeypatch):
    X, y = data()
    assert_like_the_processor(model, scipy.sparse.csr_array(X), y, monkeypatch)


def test_tight_clusters_far_apart(gpu, monkeypatch):
    X, y = data()
    assert_like_the_processor(SVC(gamma=0.5, tol=1e-6), X + 1e7 * (np.arange(500) % 2)[:, None], y, monkeypatch)


def test_more_rows_than_a_block_or_the_cache_holds(gpu, monkeypatch):
    assert_like_the_processor(SVC(tol=1e-6), *data(2500, 64), monkeypatch)


def test_sigmoid_blocks_match_the_tiles():
    X, rows = data()[0], np.arange(500)
    host = TiledGram(Space.of(Kernel("sigmoid", 0.1, -0.5), X, rows), Job(1))
    blocks = [gram.block(rows[:40], rows, np.float64)[:, :500] for gram in (host, device.DeviceGram(host, STAND_IN))]
    np.testing.assert_allclose(*blocks, atol=1e-13)


def test_products_mix_cached_and_fresh_rows():
    X, rows, rng = data(features=64)[0], np.arange(500), np.random.default_rng(0)
    host = TiledGram(Space.of(Kernel("rbf", 0.02), X, rows), Job(1, cache_size=1))
    gram, targets = device.DeviceGram(host, STAND_IN), rng.permutation(500)[:300]
    for count in (60, 200, 200):
        sources, weights = rng.integers(500, size=count), rng.normal(size=count)
        expected = rbf_kernel(X[targets], X[sources], gamma=0.02) @ weights
        np.testing.assert_allclose(gram.product(sources, weights, targets), expected, atol=1e-12)
    assert 60 < gram._used == len(gram._cache) < 200


def test_a_search_and_landmarks(gpu):
    X, y = data(features=64)
    for model in (SVCCV([1, 10], [0.005, 0.05], cv=3, tol=1e-6), SVC(n_components=40, tol=1e-8)):
        on_device = clone(model).set_params(device="cuda").fit(X, y)
        np.testing.assert_allclose(on_device.decision_function(X), model.fit(X, y).decision_function(X), atol=1e-3)


def test_without_a_gpu_a_fit_is_refused_but_a_model_predicts(monkeypatch, tmp_path):
    X, y = data()
    with monkeypatch.context() as patch:
        patch.setattr(device, "cuda", lambda: STAND_IN)
        model = SVC(device="cuda").fit(X, y)
        expected = model.decision_function(X)
        save(model, tmp_path / "model.wm")
    monkeypatch.setitem(sys.modules, "cupy", None)
    np.testing.assert_allclose(load(tmp_path / "model.wm").decision_function(X), expected, atol=1e-10)
    with pytest.raises(OSError, match=r"widemargin\[cuda\]"):
        model.fit(X, y)


def test_what_the_device_cannot_do_is_refused(gpu):
    with pytest.raises(ValueError, match="no linear"):
        SVC(kernel="linear", device="cuda").fit(*data())
    with pytest.raises(MemoryError, match="the GPU has"):
        SVC(device="cuda").fit(scipy.sparse.eye_array(3000, format="csr"), np.arange(3000) % 2)
