import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, make_circles
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from widemargin import compare
from widemargin.selection.folds import make_folds
from widemargin.tables.preprocessing import TablePreprocessor

QUICK = {"folds": 3, "repeats": 1, "Cs": [1], "gammas": [0.5]}


@pytest.fixture(scope="module")
def rings():
    X, y = make_circles(150, noise=0.15, factor=0.4, random_state=0)
    rng, order = np.random.default_rng(0), np.argsort(y)
    frame = pd.DataFrame(
        {"id": range(150), "a": 100 * X[order, 0], "b": X[order, 1], "c": rng.choice(list("pqr"), 150)}
    )
    frame.loc[::17, "a"] = np.nan
    return frame, y[order]


@pytest.fixture(scope="module")
def result(rings):
    return compare(*rings, repeats=1)


def test_kernels_beat_lines_on_rings_and_the_row_number_is_no_help(result):
    assert set(result.ranking[:2]) == {"RBF SVM", "Polynomial SVM"}
    assert result.estimate("RBF SVM").mean > 0.95
    assert result.estimate("LDA").mean < 0.65
    assert result.p_values["LDA"] < 0.05 < result.p_values[result.ranking[1]]
    assert result.verdict.endswith(f"within noise over {result.ranking[1]}.")
    assert "'id' (row numbers)" in str(result)


def test_the_pictures_data(result):
    means = {name: falls.mean() for name, falls in result.importances.items()}
    assert means.keys() == {"a", "b", "c"}
    assert min(means["a"], means["b"]) > 0.1 > 0.02 > abs(means["c"])
    assert result.confusion("LDA").sum(axis=1).tolist() == [75, 75]
    assert result.path.margin[0] > result.path.margin[-1]
    assert np.isfinite(result.search["mean_test_score"]).sum() == 35


def test_each_folds_score_is_that_of_a_scikit_learn_pipeline(rings):
    X, y = rings[0].drop(columns="id"), rings[1]
    result = compare(X, y, **QUICK)
    peers = {
        "LDA": LinearDiscriminantAnalysis(),
        "Logistic regression": LogisticRegression(),
        "RBF SVM": SVC(gamma=0.5),
    }
    for name, peer in peers.items():
        expected = cross_val_score(
            make_pipeline(TablePreprocessor(), peer), X, y, cv=make_folds(y, True, 3, 0, 1), scoring="roc_auc"
        )
        np.testing.assert_allclose(result.scores(name), expected, atol=0.002 if "SVM" in name else 1e-12)


def test_tuning_finds_nothing_in_noise():
    rng = np.random.default_rng(0)
    result = compare(rng.normal(size=(100, 120)), np.arange(100) % 2, repeats=1, Cs=[0.01, 10])
    assert result.scores("Linear SVM", "training_auc").mean() > 0.9
    assert result.estimate(result.ranking[0]).mean < 0.65  # chance is 0.5, with a standard error of 0.06
    assert "its lead is within noise" in result.verdict
    assert len(result.importances) == 100


def test_a_small_C_does_not_leave_a_model_predicting_the_majority():
    y = (np.arange(200) % 5 == 0).astype(int)
    X = np.random.default_rng(0).normal(size=(200, 2)) + 2.5 * y[:, None]
    result = compare(X, y, **QUICK | {"Cs": [1e-4]})
    assert all(result.estimate(name, "balanced_accuracy").mean > 0.85 for name in result.ranking)


def test_many_classes_with_tiny_ones_keep_every_row():
    X, y = load_iris(return_X_y=True)
    y = y.astype(str).astype(object)
    y[0], y[[60, 61]] = "10", "9"
    result = compare(X, y, **QUICK)
    assert (result.classes, result.measure) == (["0", "1", "2", "9", "10"], "accuracy")
    for name in result.ranking:
        assert result.confusion(name).sum(axis=1).tolist() == [49, 48, 50, 2, 1]
        assert result.estimate(name).mean > 0.85
    assert "'9' (2), '10' (1)" in result.notes[0]


@pytest.mark.parametrize("X", [np.random.default_rng(0).normal(size=(6, 2)), [["a"], ["b"]] * 3], ids=["noise", "copy"])
def test_three_rows_of_each_class_are_enough(X):
    result = compare(X, [True, False] * 3, Cs=[1], repeats=1)
    assert result.folds == 3
    assert "nan" not in str(result)


def test_lda_uses_a_column_that_is_constant_within_the_classes():
    y = np.arange(30) % 2
    X = np.column_stack([y, np.random.default_rng(0).normal(size=30)])
    assert compare(X, y, **QUICK).estimate("LDA", "accuracy").mean == 1


def test_a_long_table_is_sampled_and_a_rare_class_spared():
    y = np.arange(20_000) < 30
    result = compare(np.random.default_rng(0).normal(size=(y.size, 2)), y, max_rows=100, **QUICK)
    assert result.confusion("LDA").sum(axis=1).tolist() == [100, 20]
    assert "120 of the 20,000 rows" in result.notes[0]


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        (np.linspace(0, 1, 120), {}, "looks like a quantity"),
        (["a"] * 118 + ["b"] * 2, {}, "'b', has 2"),
        (["a"] * 120, {}, "greater than one"),
        ([f"c{row % 60}" for row in range(120)], {}, "60 classes"),
        (["a", "b", None] * 40, {}, "missing label, at row 2"),
        ([0, 1] * 5, {}, "120"),
        ([0, 1] * 60, {"folds": 2}, "folds must be"),
        ([0, 1] * 60, {"Cs": [0]}, "values of C"),
    ],
)
def test_refusals(y, options, cause):
    with pytest.raises(ValueError, match=cause):
        compare(np.random.default_rng(0).normal(size=(120, 2)), y, **options)
