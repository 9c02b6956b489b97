"""By default, one wild cell or target leaves the held-out result nearly as it is on the clean table."""

import json

import numpy as np
import polars as pl
import pytest
from libsvm_programs import write_libsvm
from scipy.sparse import csr_matrix

from widemargin import AutoSVM, compare
from widemargin.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:Values far beyond")


def table(rows, seed, classes=False):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, rows))
    y = 2 * a + np.sin(b) + 0.2 * rng.normal(size=rows)
    return pl.DataFrame({"a": 50 + 10 * a, "b": b, "c": c, "y": (y > 0).astype(int) if classes else 100 * y})


def spoiled(frame, column, value):
    return frame.with_columns(frame[column].clone().scatter(7, value))


@pytest.mark.parametrize(
    ("classes", "settings"), [(True, {}), (False, {}), (False, {"tune": False}), (False, {"model": "linear-svr"})]
)
def test_auto_svm(classes, settings):
    train, test = table(100, 0, classes), table(1000, 1, classes)
    frames = [train, spoiled(train, "a", -1e12), *([] if classes else [spoiled(train, "y", 1e10)])]
    clean, *dirty = (AutoSVM(cv=0, **settings).fit(frame, "y").score(test, "y") for frame in frames)
    assert min(dirty) > clean - 0.02 > 0.85


@pytest.mark.parametrize(("libsvm", "classes", "column"), [(False, False, "y"), (False, True, "a"), (True, True, "a")])
def test_the_command_line(tmp_path, monkeypatch, capsys, libsvm, classes, column):
    monkeypatch.chdir(tmp_path)
    train = table(100, 0, classes)
    for name, frame in {"clean": train, "dirty": spoiled(train, column, 1e9), "test": table(1000, 1, classes)}.items():
        write_libsvm(name, frame.drop("y").to_numpy(), frame["y"].to_numpy()) if libsvm else frame.write_csv(name)
    scores = []
    for name in ("clean", "dirty"):
        assert main(["fit", name, "-o", "model", "--cv", "0", *([] if libsvm else ["-t", "y"])]) == 0
        capsys.readouterr()
        assert main(["evaluate", "model", "test", "--json"]) == 0
        scores.append(json.loads(capsys.readouterr().out)["accuracy" if classes else "r2"])
    assert scores[1] > scores[0] - 0.02 > 0.85


@pytest.mark.parametrize("form", [pl.DataFrame, csr_matrix])
def test_a_lone_value_is_missing_but_a_rare_class_of_them_is_learned(form):
    X, y = table(300, 0).drop("y").to_numpy(writable=True), np.arange(300) < 5
    X[y, 0], X[9, 1] = 9000 + 100 * np.arange(5), 99999
    with pytest.warns(UserWarning, match=r"treated as missing: 99999.0 in [^,]*$"):
        model = AutoSVM(C=10, cv=0, probability=False).fit(form(X), y)
    assert X[9, 1] == 99999 and np.array_equal(np.delete(model.predict(form(X)), 9), np.delete(y, 9))


def test_a_novelty_detector_finds_the_wild_row_and_the_others_still_count():
    frame = table(300, 0).drop("y")
    model = AutoSVM("one-class", parameters={"nu": 0.2}).fit(spoiled(frame, "a", 99999))
    assert model.predict(pl.DataFrame({"a": [50, 85, 99999], "b": [0] * 3, "c": [0] * 3})).tolist() == [1, -1, -1]


def test_a_score_that_one_row_dominates_is_also_given_without_it():
    with pytest.warns(UserWarning, match=r"1 of 150 scored rows.*target is 1e\+10.*Without them R2 is 0\.[89]"):
        assert AutoSVM(tune=False).fit(spoiled(table(150, 0), "y", 1e10), "y").cv_score_ < 0.01


def test_a_comparison_keeps_its_grid_and_its_scores():
    frame = table(120, 0, classes=True)
    clean, dirty = (
        compare(rows.drop("y"), rows["y"], folds=3, repeats=1, Cs=[1]) for rows in (frame, spoiled(frame, "a", 99999))
    )
    assert dirty.search["params"] == clean.search["params"]
    assert all(dirty.estimate(name).mean > clean.estimate(name).mean - 0.04 for name in clean.ranking)
