import re
from base64 import b64decode
from html import unescape
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from widemargin.cli.main import main

QUICK = ["--folds", "3", "--repeats", "1", "-C", "1", "--gamma", "0.5"]


def compare(*arguments):
    return main(["compare", *map(str, arguments), *QUICK])


def words_in_pictures(page):
    pictures = [ElementTree.fromstring(b64decode(data)) for data in re.findall(r'base64,([^"]+)', page)]
    return {text.text for picture in pictures for text in picture.iterfind(".//{*}text")}


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    path = tmp_path / "a.csv"
    pl.DataFrame({"x": rng.normal(size=60), "price": rng.normal(size=60), "y": ["p", "q"] * 30}).write_csv(path)
    return path


def test_names_and_labels_stay_text(tmp_path, capsys):
    rng, labels, target = np.random.default_rng(0), [r"$\no{$", "<b>[/red]&", "_心臓"], "</title><i>"
    columns = {name: rng.normal(size=60) for name in ["$a$", "<i>b", "c\x1b[2J"]}
    pl.DataFrame({**columns, target: labels * 20, "\x1b[31m[/x] id": range(60)}).write_csv(tmp_path / "a.csv")
    assert compare(tmp_path / "a.csv", "-t", target, "-o", tmp_path / "a.html") == 0
    printed, page = capsys.readouterr(), (tmp_path / "a.html").read_text(encoding="utf-8")
    assert not printed.err
    assert "\x1b" not in printed.out + page
    assert "[/x] id" in printed.out
    assert not re.search(r'<i>|<b>|<script|<link|href=|src="(?!data:)', page)
    assert f"Predicting {target} in a.csv" in unescape(page)
    assert {*labels, "$a$", "<i>b", r"c\x1b[2J"} <= words_in_pictures(page)
    assert page.count("<img") == 11
    assert all(cell in page for cell in re.findall(r"\d\.\d+ ± \d\.\d+", printed.out))


def test_libsvm_features_are_numbered_as_in_the_file(tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 2))
    (tmp_path / "a").write_text("".join(f"{1 if a > 0 else -1} 1:{a} 7:{b}\n" for a, b in rows))
    assert compare(tmp_path / "a", "-o", tmp_path / "a.html") == 0
    assert {"x1", "x7", "-1", "1"} <= words_in_pictures((tmp_path / "a.html").read_text(encoding="utf-8"))


def test_the_seed_decides_the_result(table, capsys):
    printed = [(compare(table, "-t", "y", "--seed", seed), capsys.readouterr().out) for seed in (1, 1, 2)]
    assert printed[0] == printed[1] != printed[2]


def test_a_numeric_target_is_refused_and_the_old_report_kept(table, capsys):
    (report := table.with_suffix(".html")).write_text("old")
    assert compare(table, "-t", "price", "-o", report) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "'price' is a quantity" in line
    assert report.read_text() == "old"


def test_the_report_does_not_replace_the_data(table):
    before = table.read_bytes()
    assert compare(table, "-t", "y", "-o", table) != 0
    assert table.read_bytes() == before
