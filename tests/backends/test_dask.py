"""Fits on a real cluster of worker processes, on loopback."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest
import scipy.sparse
from oracle import svc_violation
from sklearn.base import clone
from sklearn.datasets import make_classification

from widemargin import SVC, SVCCV, SVR, ClusterError, MaxMarginClassifier, NotSeparableError, load, on_cluster
from widemargin.backends.dask import trainer as on_workers
from widemargin.backends.dask.gram import ShardedGram
from widemargin.backends.dask.shards import Shards
from widemargin.cli.main import main
from widemargin.runtime import thresholds
from widemargin.training.trainer import Trainer

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def data(rows=1500, classes=2):
    return make_classification(rows, 8, n_informative=5, n_classes=classes, random_state=0)


def assert_same(model, local, X):
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    assert model.kkt_violation_ <= model.tol
    np.testing.assert_allclose(getattr(model, method)(X), getattr(local, method)(X), atol=30 * model.tol)


def forbid_local_solving(monkeypatch):
    monkeypatch.setattr(Trainer, "solver", lambda *_, **__: pytest.fail("solved on the client"))


@pytest.mark.parametrize("form", ["dense", "mostly zero", "far clusters", "repeated"])
def test_a_dask_array_gives_the_local_model(client, form):
    X, y = data(classes=3)
    if form == "mostly zero":
        X = X * (X > 1)
    elif form == "far clusters":
        X = X + 1e7 * (np.arange(len(X)) % 2)[:, None]
    elif form == "repeated":
        X, y = np.vstack([X, X[:300]]), np.concatenate([y, y[:300]])
    model = SVC(tol=1e-5, gamma=0.2 if form == "far clusters" else "scale", cache_size=0.5 if form == "dense" else None)
    local = clone(model).fit(X, y)
    model.fit(da.from_array(X, (400, 5)), da.from_array(y, 400))
    assert model.gamma_ == pytest.approx(local.gamma_, rel=1e-12)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    assert_same(model, local, X)


def test_a_client_with_threads_fetches_wide_rows_soundly(client):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 1500))
    y = X[:, :20].sum(axis=1) > 0
    model = SVC(n_jobs=2).fit(da.from_array(X, 500), y)
    assert svc_violation(model, X, y) <= model.tol


def test_only_the_working_set_travels(client, monkeypatch):
    X = np.random.default_rng(0).normal(size=(30_000, 3)).astype(np.float32)
    y, fetched, fetch = np.tanh(X[:, 0]), [], Shards._fetch
    monkeypatch.setattr(Shards, "_fetch", lambda self, rows: fetched.append(rows.size) or fetch(self, rows))
    model = SVR(tol=1e-4).fit(da.from_array(X, 7000), y)
    assert 0 < sum(fetched) < len(X) / 4
    assert_same(model, SVR(tol=1e-4).fit(X, y), X[:500])


def test_workers_skip_negligible_entries_within_the_certificate(client, monkeypatch):
    rng, skips, send = np.random.default_rng(0), [], ShardedGram._send_space
    X = rng.uniform(size=(17_000, 2))
    y = np.sin(9 * X[:, 0]) > 2 * X[:, 1] - 1
    monkeypatch.setattr(ShardedGram, "_send_space", lambda self: skips.append(send(self)) or skips[-1])
    model = SVC(gamma=400, tol=1e-4).fit(da.from_array(X, 5000), y)
    assert skips == [True]
    assert_same(model, SVC(gamma=400, tol=1e-4).fit(X, y), X)


def test_an_address_serves_and_the_workers_are_left_empty(cluster):
    X, y = data(400)
    with on_cluster(cluster.scheduler_address) as client:
        model = SVC().fit(da.from_array(X, 100), y)
        for _ in range(200):
            if not (held := any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values())):
                break
            time.sleep(0.05)
    assert not held
    assert_same(model, SVC().fit(X, y), X)


def test_the_workers_follow_a_change_to_direct_differences(client, monkeypatch):
    X, y = data(300)
    X, forms, send = X + 35 * (np.arange(300) % 2)[:, None], [], ShardedGram._send_space
    monkeypatch.setattr(ShardedGram, "_send_space", lambda self: forms.append(self.space.direct) or send(self))
    model = SVC(C=100, gamma=0.2, tol=1e-10).fit(da.from_array(X, 100), y)
    assert set(forms) == {False, True}
    assert_same(model, SVC(C=100, gamma=0.2, tol=1e-10).fit(X, y), X)


def test_a_search_takes_a_dask_array(client):
    X, y = data(300)
    search = SVCCV([1, 10], [0.1], cv=3, tol=1e-5)
    assert_same(clone(search).fit(da.from_array(X, 100), y).best_estimator_, search.fit(X, y).best_estimator_, X)


def test_bad_dask_arrays_are_refused(client):
    X, y = data(50)
    with pytest.raises(ValueError, match=r"X\.compute"):
        SVC(kernel="linear").fit(da.from_array(X), y)
    with pytest.raises(ValueError, match="2D"):
        SVC().fit(da.from_array(X[:, 0]), y)
    X[33, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 33, column 2"):
        SVC().fit(da.from_array(X), y)


def test_a_client_alone_moves_nothing(client, monkeypatch):
    monkeypatch.setattr(distributed.Client, "scatter", lambda *_, **__: pytest.fail("used the cluster"))
    assert SVC().fit(*data(300, classes=3)).fit_status_ == 0


def test_one_large_problem_in_memory_is_split_by_rows(client, monkeypatch):
    X, y = data()
    X, asked, ask = scipy.sparse.csr_array(X * (X > 1)), [], Shards.ask
    monkeypatch.setattr(thresholds, "SPLIT_ROWS", 1000)
    monkeypatch.setattr(Shards, "ask", lambda *arguments: asked.append(1) or ask(*arguments))
    with on_cluster(client):
        model = SVC(tol=1e-5).fit(X, y)
    assert asked
    assert_same(model, SVC(tol=1e-5).fit(X, y), X)


def test_class_pairs_run_on_the_workers(client, monkeypatch):
    X, y = data(classes=4)
    local = SVC(tol=1e-5, probability=True).fit(X, y)
    forbid_local_solving(monkeypatch)
    with on_cluster(client):
        model = clone(local).fit(X, y)
        with pytest.raises(NotSeparableError):
            MaxMarginClassifier().fit(X[:200], y[:200])
    np.testing.assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=1e-3)


def test_a_search_runs_on_the_workers_and_sends_the_data_once(client, monkeypatch):
    X, y = data(600, classes=3)
    local, sent, scatter = SVCCV([1, 10], [0.03, 0.3], cv=3, tol=1e-5).fit(X, y), [], distributed.Client.scatter
    forbid_local_solving(monkeypatch)
    monkeypatch.setattr(
        distributed.Client, "scatter", lambda *given, **named: sent.append(1) or scatter(*given, **named)
    )
    with on_cluster(client):
        search = clone(local).fit(X, y)
    assert len(sent) == 2  # for the search, and for the refit
    assert search.best_params_ == local.best_params_
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])


def test_the_command_line_takes_a_scheduler(cluster, tmp_path, monkeypatch):
    X, y = data(200, classes=3)
    np.savetxt(tmp_path / "rows.csv", np.column_stack([X, y]), "%g", ",", header="a,b,c,d,e,f,g,h,y", comments="")
    forbid_local_solving(monkeypatch)
    options = ["-t", "y", "--task", "classification", "-C", "1", "--scheduler", cluster.scheduler_address]
    assert main(["fit", str(tmp_path / "rows.csv"), "-o", str(tmp_path / "model.wm"), *options]) == 0
    assert load(tmp_path / "model.wm").cv_score_ > 0.6


def test_a_local_fit_imports_neither_dask_nor_cupy():
    script = """
import sys
asked = set()
class Recorder:  # it also sees an attempt to import a package that is not installed
    def find_spec(name, *_):
        asked.add(name)
sys.meta_path.insert(0, Recorder)
import numpy, widemargin
X, y = numpy.random.default_rng(0).normal(size=(60, 3)), numpy.arange(60) % 3
for model in widemargin.SVC(), widemargin.SVCCV([1], [0.1], cv=2), widemargin.LinearSVC():
    model.fit(X, y).predict(X)
assert "numba" in asked and not {"dask", "distributed", "cupy"} & asked
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_search_outlives_the_only_worker_that_kept_the_data(client, monkeypatch):
    X, y = data(200)
    local, run, killed = SVCCV(cv=2, tol=1e-5).fit(X, y), on_workers.ClusterTrainer.run, []

    def holders(trainer):
        return client.who_has([trainer.data.sent])[trainer.data.sent.key]

    def run_and_kill(trainer, works):
        results = run(trainer, works)
        if not killed:
            while len(holders(trainer)) > 1:  # what Dask's memory manager does after a few idle seconds
                client.amm.run_once()
            killed.append(client.run(os.getpid)[holders(trainer)[0]])
            os.kill(killed[0], 9)
        return results

    monkeypatch.setattr(on_workers.ClusterTrainer, "run", run_and_kill)
    with on_cluster(client):
        search = clone(local).fit(X, y)
    assert killed
    assert search.best_params_ == local.best_params_
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])


def test_a_killed_worker_s_problems_are_redone(client, tmp_path):
    X, y = data(900, classes=3)
    home, mark = os.getpid(), tmp_path / "killed"

    def kernel(left, right):
        if os.getpid() != home:
            with suppress(FileExistsError):  # only one worker can make the mark, however close their turns
                mark.touch(exist_ok=False)
                os._exit(1)
        return (1 + left @ right.T / 50) ** 2

    with on_cluster(client):
        model = SVC(kernel=kernel, tol=1e-5).fit(X, y)
    assert mark.exists()
    assert_same(model, SVC(kernel=kernel, tol=1e-5).fit(X, y), X)


def test_losing_a_worker_s_rows_fails_clearly(client, monkeypatch):
    X, y = data(4000)
    asked, ask, victim = [], Shards.ask, next(iter(client.run(os.getpid).values()))

    def ask_and_kill(shards, function, arguments):
        asked.append(function.__name__)
        if asked[-1] == "_multiply" and asked.count("_multiply") == 3:
            os.kill(victim, 9)
        return ask(shards, function, arguments)

    monkeypatch.setattr(Shards, "ask", ask_and_kill)
    model = SVC(C=10)
    with pytest.raises(ClusterError, match="lost"):
        model.fit(da.from_array(X, 400), y)
    assert not hasattr(model, "support_")
