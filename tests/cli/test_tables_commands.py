import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from libsvm_programs import write_libsvm
from numpy.testing import assert_allclose
from samples import customers
from sklearn import metrics

import widemargin
from widemargin.auto.catalog import MODELS
from widemargin.cli.main import main

FIT = "fit train.csv -t bought --drop spent -o m.wm -C 1 --cv 0"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command among some data files. Returns its output, or with `fails` its one line of complaint."""
    monkeypatch.chdir(tmp_path)
    customers().write_csv("train.csv")
    customers(seed=1).write_csv("test.csv")

    def command(line, fails=False):
        code = main(line.split())
        output, command.errors = capsys.readouterr()
        assert bool(code) == fails, command.errors
        assert not fails or command.errors.count("\n") == 1
        return command.errors if fails else output

    return command


def table(text):
    return pl.read_csv(io.StringIO(text))


def blobs(width=4, seed=0):
    X = np.random.default_rng(seed).normal(size=(60, width))
    return X, np.where(X[:, 0] + X[:, 1] > 0, 1, -1)


def test_fit_says_what_it_decided_and_evaluate_agrees_with_predict(run):
    said = run("fit train.csv --target bought --drop spent -o m.wm --cv 2")
    assert all(part in said for part in ("classification of bought", "row (row numbers)", "cross-validated"))
    assert run("inspect m.wm") == said
    run("predict m.wm test.csv -o out.csv --probabilities --copy code")
    rows, test = pl.read_csv("out.csv"), customers(seed=1)
    assert rows["code"].equals(test["code"])
    scores, truth = json.loads(run("evaluate m.wm test.csv --json")), test["bought"]
    assert scores["accuracy"] == metrics.accuracy_score(truth, rows["prediction"]) > 0.8
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, rows["prediction"]))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(truth, rows["probability_Yes"]))
    assert scores["confusion_matrix"] == metrics.confusion_matrix(truth, rows["prediction"]).tolist()


def test_regression_metrics(run):
    run("fit train.csv -t spent --drop bought -o m.wm --gamma 0.05")
    errors = table(run("predict m.wm test.csv"))["prediction"] - customers(seed=1)["spent"]
    scores = json.loads(run("evaluate m.wm test.csv --json"))
    assert_allclose([scores["mae"], scores["rmse"] ** 2], [errors.abs().mean(), (errors**2).mean()])
    assert scores["r2"] > 0.7


@pytest.mark.parametrize("name", MODELS)
def test_every_model_is_reached(run, name):
    target = {"classification": "-t bought", "regression": "-t spent", "novelty": ""}[MODELS[name].task]
    facts = json.loads(run(f"fit train.csv {target} --model {name} -o m.wm --cv 0 --json"))
    assert facts["model"] == MODELS[name].estimator and facts["tuned"] == list(MODELS[name].tuned)
    assert len(table(run("predict m.wm test.csv"))) == 80


def test_another_spelling_of_the_files_changes_nothing(run, tmp_path):
    run(FIT)
    expected, scores = table(run("predict m.wm test.csv -p")), run("evaluate m.wm test.csv")
    for name, seed in (("train.csv", 0), ("test.csv", 1)):
        frame = customers(seed=seed).with_columns(pl.col("city", "bought").str.to_uppercase())
        text = frame[:, ::-1].write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y", null_value="n/a")
        (tmp_path / name).write_bytes(("Customers\n" + text).replace("\n", "\r\n").encode("cp1252"))
    assert table(run("predict m.wm test.csv -p")).equals(expected) and run("evaluate m.wm test.csv") == scores
    run(FIT)
    assert table(run("predict m.wm test.csv -p"))["probability_YES"].equals(expected["probability_Yes"])


def test_labels_stay_as_typed(run, tmp_path):
    (tmp_path / "codes.csv").write_text("x,y\n" + "0.5,007\n9.5,+1\n20.5,1.50\n" * 5 + "3,\n")
    run("fit codes.csv -t y -o m.wm -C 10")
    assert "left out 1 of 16 rows" in run.errors
    assert run("predict m.wm codes.csv").split()[:4] == ["prediction", "007", "+1", "1.50"]
    (tmp_path / "data").write_text("1.2 1:1\n1.7 1:5\n+1 1:9\n1 1:9.5\n")
    run("fit data -o m.wm -C 100 --task classification --class-weight 1.20=2")
    assert run("predict m.wm data").split() == ["1.2", "1.7", "1", "1"]
    assert json.loads(run("evaluate m.wm data --json"))["accuracy"] == 1


def test_libsvm_data_with_parameters_gives_the_plain_estimator(run):
    X, y = blobs()
    write_libsvm("data", 5 * X, y, first_index=0)
    assert "cross-validated" not in run("fit data -o m.wm -C 2 --gamma 0.01")
    model = widemargin.load("m.wm")
    assert type(model) is widemargin.SVC and model.first_index_ == 0 and not model.probability
    assert_allclose(
        model.decision_function(X), widemargin.SVC(C=2, gamma=0.01).fit(5 * X, y).decision_function(X), atol=5e-3
    )
    X[:, 0] = 0  # so nothing in this file shows that it counts from 0
    write_libsvm("test", X, y, first_index=0)
    assert_allclose(table(run("predict m.wm test --scores"))["score"], model.decision_function(X), atol=1e-9)
    assert "cross-validated" in run("fit data -o m.wm -C 2 --cv 3")


def test_libsvm_data_without_parameters_is_scaled_and_tuned(run):
    X, y = blobs()
    write_libsvm("data", X * [1, 1, 1000, 1000], y)
    assert json.loads(run("fit data -o m.wm --cv 2 --json"))["validation"]["accuracy"] > 0.8
    assert "cannot hold scaling" in run("export m.wm --format libsvm", fails=True)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "laplacian", "chi2", "intersection"])
@pytest.mark.parametrize("width", [2, 7])
def test_a_file_of_another_width_is_scored_as_if_both_were_padded(run, kernel, width):
    (X, y), (test, _) = blobs(), blobs(width, seed=1)
    model = widemargin.SVC(kernel=kernel, gamma=0.2, tol=1e-9)
    widemargin.save(model.fit(abs(X), y), "m.wm")  # from Python, and dense
    write_libsvm("test", abs(test), y)
    X, test = (np.pad(abs(rows), ((0, 0), (0, 7 - rows.shape[1]))) for rows in (X, test))
    assert_allclose(
        table(run("predict m.wm test --scores"))["score"], model.fit(X, y).decision_function(test), atol=1e-6
    )


@pytest.mark.parametrize("named", [False, True])
def test_a_model_from_python_takes_a_table(run, named):
    X, y = blobs()
    model = widemargin.SVCCV(Cs=[1], gammas=[0.1]).fit(rows := pl.DataFrame(X) if named else X, y)
    widemargin.save(model, "m.wm")
    pl.DataFrame(X).with_columns(y=y).write_parquet("test.parquet")
    assert json.loads(run("evaluate m.wm test.parquet -t y --json"))["accuracy"] == model.score(rows, y)
    assert "SVC(kernel=rbf, C=1, gamma=0.1)" in run("inspect m.wm")


def test_export_to_libsvm_reads_back(run):
    X, y = blobs()
    write_libsvm("data", X, y)
    run("fit data -o m.wm -C 1")
    run("export m.wm --format libsvm")
    assert_allclose(
        widemargin.read_libsvm_model("m.model").decision_function(X), widemargin.load("m.wm").decision_function(X)
    )


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_like_a_file(run):
    run(FIT)
    os.mkfifo("pipe")
    threading.Thread(target=lambda: Path("pipe").write_bytes(Path("test.csv").read_bytes()), daemon=True).start()
    assert run("predict m.wm pipe") == run("predict m.wm test.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit train.csv -o out", "--target"),
        ("fit train.csv -t sold -o out", "no column is named 'sold'"),
        ("fit train.csv -t city --model svr -o out", "line 2, column 'city'"),
        ("fit train.csv -t bought -o out --degree 2", "rbf kernel has no parameter degree"),
        ("fit train.csv -t bought -o out --epsilon 2", "svc has no parameter epsilon"),
        ("fit train.csv -t bought -o out -C -1", "'C' parameter"),
        ("fit train.csv -t bought -o out --class-weight Maybe=2", "'Maybe'"),
        ("fit train.csv -t bought -o out --encoding klingon", "no text encoding"),
        ("fit train.csv -t bought -o train.csv", "would replace an input"),
        ("fit bad -o out", "bad, line 2"),
        ("fit bad -o out --drop x", "--drop does not apply"),
        ("predict m.wm short.csv -o out", "no column is named 'age'"),
        ("predict m.wm absent.csv -o out", "absent.csv: No such file"),
        ("predict train.csv test.csv -o out", "not a widemargin model"),
        ("evaluate m.wm test.csv -t code", "are not the model's"),
        ("export m.wm --format libsvm -o out", "cannot hold a table's preprocessing"),
        ("predict m.wm", "DATA"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_the_output_whole(run, line, message):
    run(FIT)
    customers().drop("age").write_csv("short.csv")
    Path("bad").write_text("1 1:2\n-1 1:x\n")
    Path("out").write_text("kept")
    assert message in run(line, fails=True)
    assert Path("out").read_text() == "kept"


def test_ctrl_c_is_one_line(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(widemargin.AutoSVM, "fit", interrupt)
    assert run(FIT, fails=True) == "interrupted\n" and not Path("m.wm").exists()


def test_names_and_labels_cannot_drive_the_terminal(run):
    Path("odd.csv").write_text("[b]x\x1b[2J,y\n" + "0.5,\x1b[31ma\n9.5,[/b]\n" * 9)
    said = run("fit odd.csv -t y -o m.wm -C 1 --encoding utf-8") + run("evaluate m.wm odd.csv --encoding utf-8")
    assert "\x1b" not in said and "[b]x" in said and "[/b]" in said


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "widemargin", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--gamma" in result.stdout
    assert not any(name in result.stderr for name in ("numpy", "polars", "numba", "sklearn"))
