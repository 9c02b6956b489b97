import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import customers
from sklearn.base import clone, is_classifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import widemargin
from widemargin import SVC, AutoSVM, TablePreprocessor
from widemargin.auto import nested_score, recipe
from widemargin.auto.recipe import fit_tuned

TRAIN, TEST = customers().drop("spent"), customers(seed=1).drop("spent")


def test_a_table_becomes_a_tuned_model_that_can_be_saved(tmp_path):
    model = AutoSVM().fit(TRAIN, "bought")
    assert is_classifier(model) and set(model.best_params_) == {"C", "gamma"}
    assert model.set_aside_ == {"row": "row numbers", "code": "an identifier or free text", "country": "constant"}
    assert model.cv_score_ > 0.8 and model.score(TEST, "bought") > 0.8
    widemargin.save(model, tmp_path / "model")
    for copy in (widemargin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_proba(TEST.drop("row")[:, ::-1]), model.predict_proba(TEST))
    assert not hasattr(clone(model), "estimator_")


def test_a_quantity_is_regressed_in_its_own_units():
    model = AutoSVM(cv=0).fit(customers().drop("bought"), "spent")
    assert model.task_ == "regression" and not hasattr(model, "predict_proba")
    assert model.score(customers(seed=1), "spent") > 0.8


def test_the_score_is_that_of_a_pipeline_refitted_in_each_fold():
    X, y = TRAIN.select("age", "income", "city"), TRAIN["bought"].to_numpy()
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    predicted = cross_val_predict(make_pipeline(TablePreprocessor(), SVC(C=0.3)), X, y, cv=folds)
    assert AutoSVM(C=0.3, probability=False).fit(X, y).cv_score_ == np.mean(predicted == y)


def test_no_search_sees_the_rows_that_score_it(monkeypatch):
    searched = []

    def spy(estimator, free, X, y, *rest):
        assert free and abs(X.mean()) < 1e-12  # and the scaling saw just these rows too
        searched.append(set(y))
        return fit_tuned(estimator, free, X, y, *rest)

    monkeypatch.setattr(recipe, "fit_tuned", spy)
    X, y = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) / 7
    AutoSVM(kernel="linear", cv=3).fit(X, y)
    assert sorted(value for rows in searched[1:] for value in set(y) - rows) == y.tolist()


def test_a_large_table_is_searched_on_a_sample_and_scored_on_enough_folds(monkeypatch):
    monkeypatch.setattr(recipe, "MOST_SEARCH_ROWS", 40)
    monkeypatch.setattr(nested_score, "ENOUGH_HELD_OUT", 20)
    model = AutoSVM(kernel="linear").fit(TRAIN, "bought")
    assert (model.validation_["folds"], model.validation_["rows"], model.estimator_.shape_fit_[0]) == (2, 32, 80)


def test_a_row_number_in_a_sorted_table_does_not_leak():
    frame = pl.DataFrame({"n": np.arange(100), "noise": np.random.default_rng(0).normal(size=100)})
    y = np.arange(100) >= 50
    assert AutoSVM(C=1).fit(frame, y).cv_score_ < 0.65 < 0.9 < AutoSVM(C=1, keep=["n"]).fit(frame, y).cv_score_


@pytest.mark.parametrize("labels", [[1.2, 1.7], [3, 7], [False, True], ["a", "A"], pd.Categorical([5, 9])])
def test_labels_come_back_as_given(labels):
    y = pd.Series(labels).repeat(10)
    X = pd.DataFrame({"x": np.repeat([0.5, 9.5], 10)})
    predicted = AutoSVM(C=1, cv=0).fit(X, y).predict(X)
    assert [(type(label), label) for label in predicted.tolist()] == [(type(label), label) for label in y.tolist()]


def test_only_what_is_not_given_is_tuned():
    assert AutoSVM(C=2, cv=0).fit(TRAIN, "bought").best_params_ == {}
    model = AutoSVM(C=2, tune=True, cv=0).fit(TRAIN, "bought")
    assert list(model.best_params_) == ["gamma"] and model.estimator_.C == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "linear", "gamma": 1}, "linear kernel has no parameter gamma"),
        ({"model": "nu-svc", "C": 1}, "nu-svc has no parameter C"),
        ({"model": "svr", "task": "classification"}, "is for regression"),
        ({"C": 1, "scoring": "f1"}, "scoring has no effect"),
        ({"drop": ["nothing"]}, "no column is named 'nothing'"),
        ({"cv": 70}, "too few"),
    ],
)
def test_a_setting_that_cannot_apply_is_an_error(settings, message):
    with pytest.raises(ValueError, match=message):
        AutoSVM(**settings).fit(TRAIN, "bought")


def test_a_model_file_of_version_1_still_predicts_the_same():
    model = widemargin.load(Path(__file__).parents[1] / "storage/fixtures/auto-v1.wm")
    rows = {"age": [25, 66, None], "income": [None, 900, 4000.5], "city": ["Bern", "ORLÉANS", "Oslo"]}
    frame = pl.DataFrame(rows | {"joined": ["2020-03-01", None, "2022-01-15"]}, strict=False)
    assert model.predict(frame).tolist() == ["No", "No", "Yes"]
    assert_allclose(model.predict_proba(frame)[:, 1], [0.12196923, 0.32900303, 0.861702729], atol=1e-8)
