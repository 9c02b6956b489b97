"""Time widemargin's reader and printer of LIBSVM text beside the fastest ways found to do the same with Polars.

Each figure is the least processor time, in seconds, of three new processes. It includes importing Polars or loading
our compiled code, but not starting Numba, which the commands need in any case. Polars has the easier task: it does not
read comments or tabs, names no line at fault, and does not spell small and large numbers as svm-scale does.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse

from widemargin.interop.libsvm.data import parse_rows
from widemargin.interop.libsvm.text import rounded_rows
from widemargin.kernels.packing import sparse_norms

ROWS, BLOCK_ROWS, ENTRIES = (200, 160_000), 5000, 50


def read_widemargin(text):
    return parse_rows(text, "", 1, 0, 1)


def read_polars(text):
    """With a token on each line, the text is a table of two columns, and a label has no second value."""
    import polars as pl

    tokens, schema = text.replace(b" ", b"\n"), {"index": pl.Float64, "value": pl.Float64}
    table = pl.read_csv(b"index:value\n" + tokens, separator=":", schema=schema, quote_char=None).drop_nulls("index")
    indices, values = table["index"].to_numpy(), table["value"].to_numpy()
    labels = np.flatnonzero(is_label := np.isnan(values))
    starts = np.append(labels - np.arange(labels.size), values.size - labels.size)
    X = scipy.sparse.csr_matrix((values[~is_label], indices[~is_label].astype(np.int32), starts))
    X.sum_duplicates()
    return X, indices[labels]


def print_widemargin(X, y):
    return bytes(rounded_rows(y, X.indptr.astype(np.int64), X.indices, X.data))


def print_polars(X, y):
    import polars as pl

    table = {"index": np.insert(X.indices, X.indptr[:-1], -1), "number": np.insert(X.data, X.indptr[:-1], y)}
    index, number = pl.col("index"), pl.col("number").round_sig_figs(6).cast(pl.String).str.strip_suffix(".0")
    before = pl.when(index < 0).then(pl.lit("\n")).otherwise(pl.format(" {}:", index))
    return pl.DataFrame(table).select(pl.concat_str(before, number).str.join("")).item()[1:].encode() + b"\n"


def sample(rows):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random(rows, 20 * ENTRIES, 1 / 20, "csr", random_state=rng, data_rvs=rng.standard_normal)
    return X, rng.choice([-1.0, 1.0], rows)


def measure(task, library, path, rows):
    """Run in a new process, a block at a time as the commands do."""
    X, y = sample(min(rows, BLOCK_ROWS))
    sparse_norms(X.data, X.indptr)  # This starts Numba.
    function, arguments = globals()[f"{task}_{library}"], (Path(path).read_bytes(),) if task == "read" else (X, y)
    start = time.process_time()
    for _ in range(rows // y.size):
        function(*arguments)
    return time.process_time() - start


def main():
    print("| Task | Text | widemargin | Polars |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for rows in ROWS:
            X, y = sample(min(rows, BLOCK_ROWS))
            (path := Path(folder, "block")).write_bytes(text := print_widemargin(X, y))
            for other in (read_polars(text), read_widemargin(print_polars(X, y))):
                assert abs(other[0] - read_widemargin(text)[0]).max() < 1e-12
            for task in ("read", "print"):
                commands = (
                    [sys.executable, __file__, task, name, path, str(rows)] for name in ("widemargin", "polars")
                )
                times = (min(float(subprocess.check_output(command)) for _ in range(3)) for command in commands)
                print(f"| {task} | {len(text) * rows / y.size / 1e6:.1f} MB |", *(f"{each:.3f} |" for each in times))


if __name__ == "__main__":
    print(measure(*sys.argv[1:4], int(sys.argv[4]))) if sys.argv[1:] else main()
