"""What is measured: generated data and a user's files, and the model or command to run on them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.datasets import load_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import maxabs_scale


@dataclass(frozen=True)
class Workload:
    estimator: str = "SVC"
    parameters: dict = field(default_factory=dict)
    rows: int = 2000  # to train on; half as many again are held out
    features: int = 20
    classes: int = 2  # 0 for regression
    density: float = 1.0
    form: str = "dense"  # or float32, csr, frame, precomputed, callable
    job: str = "fit"  # or one-row, files, libsvm-commands, table-commands
    path: Path | None = None


GRID = {"Cs": [0.25, 1, 4, 16], "gammas": [0.01, 0.04, 0.16]}
SMALL = {
    "svc": Workload(),
    "nu-svc": Workload("NuSVC"),
    "max-margin": Workload("MaxMarginClassifier", {"budget": 5.0, "kernel": "rbf"}, rows=1000),
    "svr": Workload("SVR", classes=0),
    "nu-svr": Workload("NuSVR", classes=0),
    "one-class": Workload("OneClassSVM", {"nu": 0.1}),
    "landmarks": Workload(parameters={"n_components": 200}),
    "svc-cv": Workload("SVCCV", GRID, rows=600),
    "svr-cv": Workload("SVRCV", GRID | {"epsilons": [0.1]}, rows=600, classes=0),
    "auto": Workload("AutoSVM", {"C": 1.0, "gamma": 0.05, "cv": 0}, form="frame"),
    "linear-svc": Workload("LinearSVC", rows=20_000),
    "linear-hinge": Workload("LinearSVC", {"loss": "hinge"}, rows=20_000),
    "linear-l1": Workload("LinearSVC", {"penalty": "l1"}, rows=20_000),
    "linear-joint": Workload("LinearSVC", {"multi_class": "crammer_singer"}, rows=1000, classes=3),
    "linear-wide": Workload("LinearSVC", rows=5000, features=20_000, classes=5, density=0.005, form="csr"),
    "linear-svr": Workload("LinearSVR", rows=20_000, classes=0),
    **{f"kernel-{name}": Workload(parameters={"kernel": name}) for name in ("linear", "poly")},
    "kernel-sigmoid": Workload(parameters={"kernel": "sigmoid", "gamma": 0.005}),
    **{
        f"kernel-{name}": Workload(parameters={"kernel": name, "gamma": 0.1}, rows=1000)
        for name in ("laplacian", "chi2", "intersection")
    },
    **{f"input-{form}": Workload(form=form) for form in ("float32", "frame")},
    "input-csr": Workload(features=200, density=0.1, form="csr"),
    **{f"input-{form}": Workload(rows=1000, form=form) for form in ("precomputed", "callable")},
    "probabilities": Workload(parameters={"probability": True}, classes=3),
    "one-vs-rest": Workload(parameters={"multi_class": "ovr"}, classes=10),
    "200-classes": Workload(rows=1000, classes=200),
    "20000-features": Workload(rows=600, features=20_000, density=0.005, form="csr"),
    "20000-dense-features": Workload(rows=150, features=20_000),
    "tiny": Workload(rows=150, features=4, classes=3),
    "one-row": Workload(rows=500, job="one-row"),
    "save-load": Workload(job="files"),
    "libsvm-commands": Workload(job="libsvm-commands"),
    "table-commands": Workload(rows=200, form="frame", job="table-commands"),
}


def generated(size):
    """The workloads by name, at "small" or at "large", which has ten times the rows."""
    if size == "small":
        return SMALL
    return {f"{name}-x10": replace(workload, rows=10 * workload.rows) for name, workload in SMALL.items()}


def from_folder(folder):
    """A workload for each file. Labels that are not integers make it regression."""
    return {path.name: Workload(path=path) for path in sorted(folder.iterdir()) if path.is_file()}


def kernel(A, B):
    return rbf_kernel(A, B, gamma=0.05)


def materialise(workload):
    """The workload as its data settles it, and (X, y) for training and for testing."""
    rng = np.random.default_rng(0)
    if workload.path:
        X, y = load_svmlight_file(workload.path)
        order = rng.permutation(len(y))
        X, y, dense = maxabs_scale(X[order]), y[order], X.nnz > 0.3 * np.prod(X.shape)
        workload = replace(workload, rows=2 * len(y) // 3, form="dense" if dense else "csr")
        if (y != np.rint(y)).any():
            workload, y = replace(workload, estimator="SVR", classes=0), (y - y.mean()) / y.std()
    else:
        X, y = _draw(workload, rng)
    if workload.form == "csr":
        X = scipy.sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    elif scipy.sparse.issparse(X):
        X = X.toarray()
    if workload.parameters.get("kernel") in ("chi2", "intersection"):
        X = X - X.min()
    if workload.form == "float32":
        X = X.astype(np.float32)
    elif workload.form == "precomputed":
        workload, X = replace(workload, parameters={"kernel": "precomputed"}), kernel(X, X[: workload.rows])
    elif workload.form == "callable":
        workload = replace(workload, parameters={"kernel": kernel})
    elif workload.form == "frame":
        import polars

        X = polars.DataFrame(X)
    return workload, (X[: workload.rows], y[: workload.rows]), (X[workload.rows :], y[workload.rows :])


def _draw(workload, rng):
    """A noisy, curved function of a few directions, cut into equal classes or left as a quantity."""
    shape = (workload.rows * 3 // 2, workload.features)
    if workload.density < 1:
        X = scipy.sparse.random(*shape, workload.density, "csr", random_state=rng)
    else:
        X = rng.normal(size=shape)
    hidden = X @ rng.normal(size=(workload.features, 3))
    hidden = (hidden - hidden.mean(axis=0)) / hidden.std(axis=0)
    y = hidden[:, 0] + 0.5 * hidden[:, 1] * hidden[:, 2] + 0.3 * rng.normal(size=shape[0])
    return X, y.argsort().argsort() * workload.classes // len(y) if workload.classes else y
