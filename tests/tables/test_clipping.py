import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix

import widemargin
from widemargin import AutoSVM, TablePreprocessor
from widemargin.tables.clipping import clipped
from widemargin.tables.sparse_scaling import SparseScaler

RNG = np.random.default_rng(0)
ORDINARY = {
    "normal": RNG.normal(50, 10, 1000),
    "years": RNG.integers(2000, 2020, 1000).astype(float),
    "flags": (RNG.random(1000) < 0.05).astype(float),
    "mostly zero": RNG.exponential(20, 1000) * (RNG.random(1000) < 0.03),
    "heavy tail": RNG.lognormal(0, 1.5, 1000),
    "two populations": np.r_[RNG.normal(size=950), RNG.normal(1000, 200, 50)],
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_columns_are_left_alone(name):
    assert_array_equal(clipped(ORDINARY[name]), ORDINARY[name])


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.parametrize("wild", [[99999], [-1e300], [99999, -999999, 1e12]])
def test_wild_values_do_not_flatten_a_column(name, wild):
    values = ORDINARY[name]
    dirty = np.r_[wild, values][:, None]
    assert 0.5 < TablePreprocessor().fit_transform(dirty)[len(wild) :].std() <= 1.01
    scaled = SparseScaler.learn(csr_matrix(dirty), "minmax", True).transform(csr_matrix(dirty)).toarray()
    assert np.ptp(scaled[len(wild) :]) >= 0.249 and np.ptp(scaled) == pytest.approx(1)


def test_a_wild_value_is_found_beside_a_rare_flag():
    assert_array_equal(clipped(np.r_[99999, 1, 1, np.zeros(50)])[:4], [2, 1, 1, 0])


def test_rounding_errors_do_not_make_the_real_variation_wild():
    values = np.repeat([0.3, 0.1 + 0.2, 0.6], [55, 42, 3])
    assert_array_equal(clipped(values), values)


def test_a_frequent_code_is_clipped_but_still_stands_apart():
    values = np.r_[[-999] * 60, ORDINARY["years"] - 2000]
    features = TablePreprocessor().fit_transform(values[:, None])[:, 0]
    assert features[60:].std() > 0.6 and features[:60].max() < features[60:].min() - 1


def test_an_omitted_value_can_be_the_wild_one():
    X = csr_matrix(np.c_[ORDINARY["flags"], np.r_[0, ORDINARY["years"][1:]]])
    scaler = SparseScaler.learn(X, "minmax", True)
    scaled = scaler.transform(X).toarray()
    assert np.ptp(scaled[:, 1]) == pytest.approx(1) and np.ptp(scaled[1:, 1]) > 0.5
    assert_array_equal(scaler.transform(X[:1, :1]).toarray(), scaled[:1])


def test_a_stated_minmax_keeps_its_meaning_and_no_mean_is_wild():
    values = np.r_[99999, np.nan, ORDINARY["normal"]][:, None]
    (column,) = TablePreprocessor("minmax", "mean").fit(values).columns_
    assert column.centre + column.spread == pytest.approx(99999) and abs(column.fill - 50) < 1
    X = csr_matrix(np.nan_to_num(values))
    assert AutoSVM(C=1, cv=0, scale="minmax").fit(X, np.arange(1002) % 2).preprocessor_.spreads == 99999


@pytest.mark.parametrize("form", [pl.DataFrame, csr_matrix])
def test_the_bounds_are_saved_and_exported(tmp_path, form):
    onnxruntime = pytest.importorskip("onnxruntime")
    X = np.c_[ORDINARY["normal"], ORDINARY["years"]][:100]
    y = X[:, 0] / 10 + X[:, 1] / 5
    X[:3, 0], X[3:6, 1] = 99999, 0
    model = AutoSVM(kernel="linear", C=1, cv=0).fit(form(X), y)
    assert np.abs(model.predict(form(X)) - y).max() < 20
    widemargin.save(model, tmp_path / "model")
    assert_array_equal(widemargin.load(tmp_path / "model").predict(form(X)), model.predict(form(X)))
    widemargin.export(model, tmp_path / "graph")
    session = onnxruntime.InferenceSession(tmp_path / "graph")
    inputs = {"X": X} if form is csr_matrix else {name: column.to_numpy() for name, column in form(X).to_dict().items()}
    assert_allclose(session.run(None, inputs)[0].ravel(), model.predict(form(X)))
