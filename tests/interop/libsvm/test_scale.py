import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from libsvm_programs import needs_libsvm, sample, theirs, write_libsvm

from widemargin.interop.libsvm import data as libsvm_data
from widemargin.interop.libsvm import scale

DATA = "1 1:2 2:5 4:-1\n3 1:4 2:5\n2.5 1:5 2:5 4:3\n"


def test_a_worked_example(ours):
    Path("data").write_text(DATA)
    assert ours("scale", "-y", 0, 1, "-s", "range", "data").out == "0 1:-1 4:-1 \n1 1:0.333333 4:-0.5 \n0.75 1:1 4:1 \n"
    assert Path("range").read_text() == "y\n0 1\n1 3\nx\n-1 1\n1 2 5\n4 -1 3\n"
    Path("new").write_text("5 1:8 4:1 9:1\n1\n")
    printed = ours("scale", "-l", 0, "-r", "range", "new")
    assert printed.out == "2 1:3 \n0 1:-2.33333 4:-0.5 \n"
    assert "such as 9" in printed.err


@needs_libsvm
@pytest.mark.parametrize("options", ["", "-l 0", "-l -3e7 -u 0.5", "-l 0 -u 0.0001220703125 -y -1 1"])
def test_the_bytes_are_those_of_svm_scale(ours, options, monkeypatch):
    monkeypatch.setattr(scale, "VALUES_PER_WRITE", 100)
    monkeypatch.setitem(libsvm_data.iter_libsvm.__kwdefaults__, "batch_bytes", 1000)
    X, y = sample(rows=500)
    write_libsvm("data", np.c_[X * 10.0 ** np.arange(5), 0 * y, y**0, np.abs(X), np.arange(500) > 400], y / 3)
    write_libsvm("new", np.c_[sample(seed=1)[0], np.ones((120, 12))], y[:120])
    options = options.split()
    assert ours("scale", *options, "-s", "ours", "data").out == theirs("scale", *options, "-s", "theirs", "data")
    assert Path("ours").read_text() == Path("theirs").read_text()
    for more in ([], ["-y", 5, 6]):
        assert ours("scale", *more, "-r", "theirs", "new").out == theirs("scale", *more, "-r", "ours", "new")


def test_the_least_and_the_largest_index(ours):
    Path("data").write_text("1 0:2 2000000000:1\n2 2000000000:3\n")
    assert ours("scale", "-s", "range", "data").out == "1 0:1 2000000000:-1 \n2 0:-1 2000000000:1 \n"
    assert ours("scale", "-r", "range", "data").out == ours("scale", "data").out


def test_rows_without_features(ours):
    Path("data").write_text("1\n2\n")
    assert ours("scale", "-s", "range", "data").out == ours("scale", "-r", "range", "data").out == "1 \n2 \n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-l 1 -u 1 data", "inconsistent"),
        ("-y 1 nan data", "inconsistent"),
        ("-s a -r b data", "-r and -s"),
        ("-r absent data", "absent"),
        ("-r data data", "data, line 1"),
        ("-s range bad", "bad, line 2"),
        ("huge", "not finite"),
    ],
)
def test_refusals(ours, arguments, message):
    files = {"data": DATA, "bad": "1 1:1\n1 1:x\n", "huge": "1 1:-1e308\n1 1:1e308\n1 1:9e307\n", "range": "old"}
    for name, text in files.items():
        Path(name).write_text(text)
    printed = ours("scale", *arguments.split(), fails=True)
    assert message in printed.err
    assert not printed.out and Path("range").read_text() == "old"


@pytest.mark.skipif(not Path("/dev/stdin").exists(), reason="needs /dev/stdin")
def test_a_pipe_is_scaled_without_scikit_learn():
    script = (
        "import sys; from widemargin.cli.main import main; main(['libsvm', 'scale', '/dev/stdin']);"
        "assert not {'sklearn', 'polars'} & sys.modules.keys()"
    )
    result = subprocess.run([sys.executable, "-c", script], input=DATA, capture_output=True, text=True, check=True)
    assert result.stdout == "1 1:-1 4:-1 \n3 1:0.333333 4:-0.5 \n2.5 1:1 4:1 \n"
