import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import customers
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from widemargin import TablePreprocessor
from widemargin.tables.frames import typed
from widemargin.tables.roles import identifiers, task_of

TABLE = customers().select("age", "income", "city", "joined", "country")


@pytest.mark.parametrize(("scale", "scaler"), [("standard", StandardScaler()), ("minmax", MinMaxScaler())])
@pytest.mark.parametrize("impute", ["median", "mean"])
def test_numbers_are_as_from_scikit_learn(scale, scaler, impute):
    train, test = (customers(seed=seed).select("age", "income") for seed in (0, 1))
    expected = make_pipeline(SimpleImputer(strategy=impute), scaler).fit(train.to_numpy()).transform(test.to_numpy())
    assert_allclose(TablePreprocessor(scale, impute).fit(train).transform(test), expected, atol=1e-12)


@pytest.mark.parametrize("convert", [lambda frame: frame, pd.DataFrame.convert_dtypes, lambda f: f.astype(object)])
def test_pandas_gives_what_polars_does(convert):
    frame = convert(pd.read_csv(io.StringIO(TABLE.write_csv())))
    before = frame.copy()
    assert_allclose(TablePreprocessor().fit_transform(frame), TablePreprocessor().fit_transform(TABLE))
    pd.testing.assert_frame_equal(frame, before)


def test_categories_ignore_case_and_new_ones_are_all_zero():
    steps = TablePreprocessor().fit(pl.DataFrame({"a": ["normal", "NORMAL", "fixed", "NA"]}))
    assert steps.get_feature_names_out().tolist() == ["a=", "a=fixed", "a=normal"]
    rows = steps.transform(pl.DataFrame({"A": [" Normal. ", "new", None]}))
    assert_array_equal(rows, [[0, 0, 1], [0, 0, 0], [1, 0, 0]])
    assert TablePreprocessor(exact_text=True).fit_transform(pl.DataFrame({"a": ["Aa", "aa", "AA"]})).shape == (3, 3)


def test_numbered_categories_match_whatever_their_type():
    steps = TablePreprocessor(max_categories=2).fit(pd.DataFrame({"a": pd.Categorical([1, 1, 2, 2, 3])}))
    assert_array_equal(steps.transform(pd.DataFrame({"a": [2.0, 3.0, np.nan]})), [[0, 1], [0, 0], [0, 0]])


def test_a_column_of_ticks_and_blanks_is_kept():
    ticks = pl.DataFrame({"a": [1, None, 1], "b": [None, 0, 0], "same": [2, 2, 2]})
    assert_array_equal(TablePreprocessor("none").fit_transform(ticks), [[1, 1], [0, 0], [1, 0]])


def test_errors_name_the_column():
    steps = TablePreprocessor().fit(TABLE)
    with pytest.raises(ValueError, match="no column is named 'age'"):
        steps.transform(TABLE.drop("age"))
    with pytest.raises(ValueError, match="Row 0, column 'age': 'old' is not"):
        steps.transform(TABLE.with_columns(age=pl.lit("old")))


def test_identifiers_are_told_from_measurements():
    rng = np.random.default_rng(0)
    columns = {
        "shuffled": rng.permutation(70)[:60],
        "customerId": rng.integers(10**9, size=60),
        "name": [f"n{row}" for row in range(60)],
        "year": np.arange(1960, 2020),
        "price": rng.permutation(10**5)[:60],
        "store_id": rng.integers(4, size=60),
        "paid": rng.permutation(10**5)[:60],
    }
    frame, _ = typed(pl.DataFrame(columns), {})
    assert list(identifiers(frame)) == ["shuffled", "customerId", "name"]
    assert not identifiers(frame.select("shuffled"))


def test_the_task_follows_the_values():
    rng = np.random.default_rng(0)
    for classes in ([1.2, 1.7], np.arange(600) % 3, np.arange(600) % 26 + 1):
        assert task_of(np.asarray(classes, float)) == "classification"
    for quantities in (rng.normal(size=50), rng.poisson(30, 600), np.arange(12)):
        assert task_of(np.asarray(quantities, float)) == "regression"
