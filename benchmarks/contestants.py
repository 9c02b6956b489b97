"""One contestant's run of one workload: its times, and a float64 check of its answer."""

import pickle
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import accuracy_score, pairwise_kernels, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from workloads import materialise

MODULES = {"widemargin": "widemargin", "scikit-learn": "sklearn.svm", "intel": "sklearnex.svm"}
PATIENCE = 0.1  # seconds: a quicker call is repeated for this long, and its best time counts
CHECKED_ROWS, CHECKED_PAIRS = 1000, 6


class NoCounterpartError(Exception):
    """The contestant has nothing that does this workload."""


def best_time(call):
    """The first call of all may compile or load code, so one that is not very long is always made again."""
    times = []
    while sum(times[1:]) < PATIENCE and sum(times) < 20:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def intersection(A, B):
    return sum(np.minimum.outer(a, b) for a, b in zip(A.T, B.T, strict=True))


def kernel_function(name, **parameters):
    if name == "intersection":
        return intersection
    return name if callable(name) else partial(pairwise_kernels, metric=name, filter_params=True, **parameters)


def build(contestant, workload):
    """The estimator; for a peer that lacks a feature, what its users put together in its place."""
    module, name, parameters = import_module(MODULES[contestant]), workload.estimator, dict(workload.parameters)
    if contestant == "widemargin":
        return getattr(module, name)(**parameters)
    if name.endswith("CV"):
        grid = {key.removesuffix("s"): values for key, values in parameters.items()}
        return GridSearchCV(getattr(module, name.removesuffix("CV"))(), grid, n_jobs=-1)
    if name == "AutoSVM":
        return make_pipeline(StandardScaler(), module.SVC(C=parameters["C"], gamma=parameters["gamma"]))
    if not hasattr(module, "LinearSVC" if "n_components" in parameters else name):
        raise NoCounterpartError
    if "n_components" in parameters:
        return make_pipeline(Nystroem(random_state=0, **parameters), module.LinearSVC(loss="hinge"))
    if parameters.get("multi_class") == "ovr":
        return OneVsRestClassifier(module.SVC())
    if parameters.get("kernel") in ("laplacian", "chi2", "intersection"):
        parameters["kernel"] = kernel_function(parameters["kernel"], gamma=parameters["gamma"])
    return getattr(module, name)(**parameters)


def _dense(array):
    return np.asarray(array.toarray() if scipy.sparse.issparse(array) else array, np.float64)


def violation(model, workload, X, y):
    """How far an SVC or SVR is from its optimality conditions, on a sample of rows and pairs, in float64."""
    given = workload.parameters
    if workload.estimator not in ("SVC", "SVR") or given.keys() & {"multi_class", "n_components"}:
        return None
    X, name = X.astype(np.float64) if scipy.sparse.issparse(X) else _dense(X), given.get("kernel", "rbf")
    variance = X.multiply(X).mean() - X.mean() ** 2 if scipy.sparse.issparse(X) else X.var()
    function = kernel_function(name, gamma=given.get("gamma", 1 / (X.shape[1] * variance)), coef0=0)
    table = np.zeros((model.dual_coef_.shape[0], len(y)))
    table[:, model.support_] = _dense(model.dual_coef_)

    def worst(rows, beta, targets, lower, upper, tube):
        vectors, weights = rows[beta != 0], beta[beta != 0]
        sample = slice(None, None, -(-rows.size // CHECKED_ROWS))
        values = X[np.ix_(rows[sample], vectors)] if name == "precomputed" else function(X[rows[sample]], X[vectors])
        misses, beta = targets[sample] - values @ weights, beta[sample]
        rising = (misses - np.where(beta >= 0, tube, -tube))[beta < upper[sample] - 1e-6]
        falling = (misses - np.where(beta > 0, tube, -tube))[beta > lower[sample] + 1e-6]
        return max(0.0, float(rising.max(initial=-np.inf) - falling.min(initial=np.inf)))

    if workload.estimator == "SVR":
        return worst(np.arange(len(y)), table[0], y, np.full(len(y), -model.C), np.full(len(y), model.C), model.epsilon)
    labels, found = np.searchsorted(model.classes_, y), []
    for first, second in list(combinations(range(len(model.classes_)), 2))[:CHECKED_PAIRS]:
        rows = np.flatnonzero((labels == first) | (labels == second))
        signs = np.where(labels[rows] == first, 1.0, -1.0)
        beta = signs * abs(np.where(signs > 0, table[second - 1, rows], table[first, rows]))
        found.append(worst(rows, beta, signs, np.minimum(signs, 0) * model.C, np.maximum(signs, 0) * model.C, 0))
    return max(found)


def quality(workload, truth, predicted):
    """Held-out accuracy or R²; for novelty detection, how near the share of outliers is to nu."""
    predicted = np.asarray(predicted, np.float64)
    if workload.estimator == "OneClassSVM":
        return 1 - abs(float(np.mean(predicted < 0)) - workload.parameters["nu"])
    return float((accuracy_score if workload.classes else r2_score)(truth, predicted))


def measure(contestant, workload):
    """Seconds for each step, the held-out quality, and the violation where there is a check of it."""
    warnings.simplefilter("ignore")
    workload, train, (X, y) = materialise(workload)
    with tempfile.TemporaryDirectory() as folder:
        if workload.job.endswith("commands"):
            run = _libsvm_commands if workload.job == "libsvm-commands" else _table_commands
            seconds, predicted = run(contestant, Path(folder), train, (X, y))
            return {"seconds": seconds, "quality": quality(workload, y, predicted), "violation": None}
        model, seconds = build(contestant, workload), {}
        if workload.job == "fit":
            predict = "predict_proba" if workload.parameters.get("probability") else "predict"
            seconds["fit"] = best_time(lambda: model.fit(*train))[0]
            seconds["predict"] = best_time(lambda: getattr(model, predict)(X))[0]
        elif workload.job == "one-row":
            seconds["predict"] = best_time(partial(model.fit(*train).predict, X[:1]))[0]
        else:
            seconds, model = _files(contestant, model.fit(*train), Path(folder) / "model")
    checked = violation(model, workload, *train)
    return {"seconds": seconds, "quality": quality(workload, y, model.predict(X)), "violation": checked}


def _files(contestant, model, path):
    if contestant == "widemargin":
        from widemargin import load, save
    else:
        save, load = (
            lambda model, path: path.write_bytes(pickle.dumps(model)),
            lambda path: pickle.loads(path.read_bytes()),
        )
    saving = best_time(lambda: save(model, path))[0]
    loading, model = best_time(lambda: load(path))
    return {"save": saving, "load": loading}, model


def _run_all(commands, folder):
    """Whole processes, start-up included."""
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    return {name: best_time(partial(run, command))[0] for name, command in commands.items()}


def _libsvm_commands(contestant, folder, train, test):
    """scikit-learn's column shows the LIBSVM programs, whose solver it wraps."""
    if contestant != "widemargin" and not (contestant == "scikit-learn" and shutil.which("svm-train")):
        raise NoCounterpartError
    for name, data in (("train", train), ("test", test)):
        dump_svmlight_file(*data, str(folder / name), zero_based=False)
    steps = {"scale": ["train"], "train": ["train", "model"], "predict": ["test", "model", "labels"]}
    ours = [sys.executable, "-m", "widemargin", "libsvm"]
    commands = {
        step: ([*ours, step] if contestant == "widemargin" else [f"svm-{step}"]) + steps[step] for step in steps
    }
    return _run_all(commands, folder), np.loadtxt(folder / "labels")


def _table_commands(contestant, folder, train, test):
    if contestant != "widemargin":
        raise NoCounterpartError
    from widemargin import load

    for name, (X, y) in (("train.csv", train), ("test.csv", test)):
        X.with_columns(label=y).write_csv(folder / name)
    lines = [
        "fit train.csv --target label -C 1 -o model.wm",
        "predict model.wm test.csv -o labels.csv",
        "evaluate model.wm test.csv",
        "inspect model.wm",
        "compare train.csv --target label --folds 3 --repeats 1 -C 1 --gamma 0.05",
        *["export model.wm --format onnx"] * bool(find_spec("onnx")),
    ]
    seconds = _run_all({line.split()[0]: [sys.executable, "-m", "widemargin", *line.split()] for line in lines}, folder)
    return seconds, load(folder / "model.wm").predict(test[0])
