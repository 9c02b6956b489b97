import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numba
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import clusters
from sklearn.base import clone
from threadpoolctl import threadpool_info, threadpool_limits

import widemargin as wm
from widemargin.runtime.code_cache import NOTICE
from widemargin.runtime.threads import Workers, thread_count

X, y = clusters(3000, 20, 3)
MODELS = [wm.SVC(n_jobs=2), wm.LinearSVC(n_jobs=2), wm.SVC(n_components=100, n_jobs=2)]
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork or a pseudo-terminal")


def scores(model):
    return clone(model).fit(X, y).decision_function(X[:50])


def native_limits():
    return [pool["num_threads"] for pool in threadpool_info()]


@pytest.mark.parametrize(
    ("model", "method"),
    [
        *((model, "fit") for model in MODELS),
        (wm.SVR(n_jobs=2), "fit"),
        (wm.SVC(probability=True, multi_class="ovr", n_jobs=2), "fit"),
        (wm.LinearSVC(loss="hinge", n_jobs=2), "fit"),
        (wm.LinearSVR(n_jobs=2), "fit"),
        (wm.SVCCV(n_jobs=2), "fit"),
        (wm.SVC(n_jobs=2), "predict"),
    ],
)
def test_ctrl_c_leaves_no_threads_and_the_last_fit(model, method, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    model = clone(model).fit(X[:150], y[:150])
    before, threads, limits = model.predict(X[:300]), threading.enumerate(), native_limits()
    check, sent = Workers.check, threading.Lock()

    def interrupt_once_threads_run(workers):
        if len(threading.enumerate()) > len(threads) and sent.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
        check(workers)

    monkeypatch.setattr(Workers, "check", interrupt_once_threads_run)
    many, labels = clusters(120_000 if method == "predict" or "Linear" in repr(model) else 8000, 20, 3)
    with pytest.raises(KeyboardInterrupt):
        model.fit(many, labels) if method == "fit" else model.predict(many)
    assert threading.enumerate() == threads
    assert native_limits() == limits
    assert_array_equal(model.predict(X[:300]), before)


@pytest.mark.parametrize("model", MODELS)
def test_four_threads_at_once(model):
    limits = native_limits()
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(scores, [model] * 4)), [scores(model)] * 4, rtol=0, atol=1e-10)
    assert native_limits() == limits


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_fork():
    alone = list(map(scores, MODELS))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.map_async(scores, MODELS).get(120), alone)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_under_joblib(backend):
    with joblib.Parallel(2, backend=backend) as parallel:
        models = parallel(joblib.delayed(model.fit)(X, y) for model in (wm.SVC(), wm.LinearSVC()))
        counts = parallel(joblib.delayed(thread_count)(None) for _ in range(2))
    assert max(counts) <= max(1, joblib.cpu_count() // 2)
    for model in models:
        assert_allclose(model.decision_function(X[:50]), scores(model), atol=1e-9)


@pytest.mark.parametrize("limit", [lambda: threadpool_limits(1), lambda: joblib.parallel_config(n_jobs=1)])
def test_others_limits_start_no_thread(limit, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda thread: pytest.fail("a thread was started"))
    with limit():
        wm.SVC().fit(X, y).predict(X)
        wm.LinearSVC().fit(X, y)
        assert thread_count(3) == 3


@pytest.mark.parametrize(
    "model", [wm.SVC(), wm.SVC(multi_class="ovr"), wm.SVR(), wm.SVCCV([0.1, 1], [0.05], cv=2), wm.NuSVC()]
)
def test_cache_size_bounds_the_working_memory(model):
    rows, labels = clusters(6000, 10, 3)
    model = clone(model).set_params(cache_size=8).fit(rows[:400], labels[:400])
    tracemalloc.start()
    try:
        model.fit(rows, labels).predict(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 2**20 + 3 * 400 * len(rows)  # beside it, each problem has its arrays over the rows


@pytest.mark.parametrize("model", [wm.SVC(), wm.LinearSVC(), wm.SVCCV([1], [0.1])])
def test_only_verbose_shows_a_bar(model, capfd):
    model.fit(X[:200], y[:200])
    assert capfd.readouterr() == ("", "")
    clone(model).set_params(verbose=True).fit(X[:200], y[:200])
    output, bar = capfd.readouterr()
    assert not output
    assert "100%" in bar


def test_compiling_leaves_the_cycle_collector_as_it_was():
    def double(value):
        return 2 * value

    double.__module__ = "widemargin.runtime.compiler"
    try:
        for enabled in (False, True):
            (gc.enable if enabled else gc.disable)()
            assert numba.njit(double)(1) == 2
            assert gc.isenabled() is enabled
    finally:
        gc.enable()


def test_others_can_compile_a_function_with_no_module():
    scope = {}
    exec("def successor(value): return value + 1", scope)
    assert numba.njit(scope["successor"])(1) == 2


@posix
def test_with_nowhere_to_cache_it_compiles_and_tells_a_terminal():
    script = """
import numba.core.caching
def refuse(locator):
    raise PermissionError("read-only")
numba.core.caching._CacheLocator.ensure_cache_path = refuse  # real permissions would not bind a root user
import widemargin
print(widemargin.LinearSVC().fit([[0.0], [1.0]], [0, 1]).predict([[2.0]]))
"""
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb") as errors:
        result = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=errors, check=True)
        os.write(terminal, b"end")
        assert shown.read(4096).decode().count(NOTICE) == 1
    assert result.stdout.strip() == b"[1]"
