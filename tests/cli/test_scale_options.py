import sys

import numpy as np
import pytest
import scipy.sparse

from widemargin import SVC, LinearSVC, NuSVC, load
from widemargin.auto import time_estimate
from widemargin.cli.main import main


@pytest.fixture
def fit(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 2))
    (tmp_path / "rows").write_text("".join(f"{int(a * b > 0)} 1:{a} 2:{b}\n" for a, b in X))
    return lambda *options: main(["fit", str(tmp_path / "rows"), "-o", str(tmp_path / "model.wm"), "-C", "1", *options])


def test_a_long_fit_is_announced_unless_it_is_on_landmarks(fit, tmp_path, monkeypatch, capsys):
    assert (fit(), capsys.readouterr().err) == (0, "")
    monkeypatch.setattr(time_estimate, "FEATURES_PER_SECOND", 1)
    assert fit() == 0
    assert "--n-components" in capsys.readouterr().err
    assert (fit("--n-components", "30"), capsys.readouterr().err) == (0, "")
    model = load(tmp_path / "model.wm")
    assert model.is_approximate_
    assert model.support_.size <= 30


def test_the_estimate_follows_the_rows_and_the_model():
    X = scipy.sparse.csr_array((1_000_000, 20))
    assert "about 11 min" in time_estimate.long_fit_note(SVC(n_jobs=1), X)
    assert "svc or svr" in time_estimate.long_fit_note(NuSVC(n_jobs=1), X)
    for quick in (LinearSVC(), SVC(kernel="linear"), SVC(max_time=10)):
        assert time_estimate.long_fit_note(quick, X) is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--device", "cuda"], "widemargin[cuda]"),
        (["--scheduler", "unused"], "widemargin[dask]"),
        (["--model", "linear-svc", "--scheduler", "unused"], "does not apply"),
        (["--model", "linear-svc", "--device", "cuda"], "no parameter device"),
    ],
)
def test_what_cannot_be_had_is_one_line(fit, options, cause, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert fit(*options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
