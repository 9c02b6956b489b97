"""LIBSVM's own programs, and small data for them."""

import shutil
import subprocess

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from widemargin.interop.libsvm.text import exact_rows
from widemargin.storage.streams import open_output

needs_libsvm = pytest.mark.skipif(
    not all(map(shutil.which, ["svm-train", "svm-predict", "svm-scale"])), reason="LIBSVM's programs are not installed"
)


def theirs(command, *arguments):
    """What svm-train, svm-predict or svm-scale prints."""
    return subprocess.run([f"svm-{command}", *map(str, arguments)], check=True, capture_output=True, text=True).stdout


def sample(labels=(7, -2, 3, 5), rows=120, seed=0):
    """Overlapping classes that first appear in the order given, with a third of the values zero."""
    rng = np.random.default_rng(seed)
    which = np.arange(rows) % len(labels)
    X = rng.normal(size=(rows, 5)) / 2 + np.eye(5)[which]
    return np.round(X * (rng.random(X.shape) > 1 / 3), 4), np.array(labels)[which]


def write_libsvm(path, X, y, first_index=1):
    """A data file whose numbers read back exactly. It is compressed if its name says so."""
    X = csr_matrix(X, dtype=np.float64)
    X = csr_matrix((X.data, X.indices + first_index, X.indptr), (X.shape[0], X.shape[1] + first_index))
    with open_output(path) as stream:
        stream.writelines(exact_rows(np.asarray(y, np.float64)[:, None], X))


def write_kernel(path, matrix, y):
    """A file for -t 4."""
    with path.open("w") as file:
        for serial, (label, row) in enumerate(zip(y, matrix.tolist(), strict=True), 1):
            print(label, f"0:{serial}", *(f"{index}:{value!r}" for index, value in enumerate(row, 1)), file=file)
