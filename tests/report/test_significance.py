import numpy as np
import pytest
from scipy.stats import t, ttest_1samp

from widemargin.report.significance import Estimate, paired_p_values
from widemargin.selection.folds import make_folds


def test_the_interval_is_nadeau_and_bengios():
    estimate = Estimate.of(np.array([0.1, 0.2, 0.3, 0.4, 0.5]), folds=5, rows=1000)
    error = np.sqrt(0.025 * (1 / 5 + 200 / 800))
    assert estimate.uncertainty == pytest.approx(2.776445 * error)
    assert estimate.p_value == pytest.approx(2 * t.sf(0.3 / error, 4))


def test_folds_that_agree_do_not_give_certainty():
    assert Estimate.of(np.ones(15), folds=5, rows=100).uncertainty == pytest.approx(3 / 100, abs=0.005)


def test_equally_good_models_are_seldom_told_apart():
    """Two thresholds on two equally useful features. The uncorrected test fails this badly."""
    rng, y = np.random.default_rng(0), np.arange(100) % 2
    folds, corrected, naive = make_folds(y, True, 5, 0, 10), [], []
    for _ in range(200):
        X = rng.normal(size=(100, 2)) + y[:, None]
        scores = np.array([((X[test] > X[train].mean(axis=0)) == y[test, None]).mean(axis=0) for train, test in folds])
        corrected.append(Estimate.of(scores[:, 0] - scores[:, 1], 5, 100).p_value)
        naive.append(ttest_1samp(scores[:, 0] - scores[:, 1], 0).pvalue)
    assert np.mean(np.less(corrected, 0.05)) < 0.09
    assert np.mean(np.less(naive, 0.05)) > 0.4


def test_the_smallest_p_value_pays_for_every_pair():
    rng = np.random.default_rng(0)
    scores = {name: mean + rng.normal(0, 0.02, 10) for name, mean in zip("abc", [0.9, 0.85, 0.5], strict=True)}
    adjusted = paired_p_values(scores, 5, 1000)
    raw = {
        frozenset(pair): Estimate.of(scores[pair[0]] - scores[pair[1]], 5, 1000).p_value for pair in ["ab", "ac", "bc"]
    }
    assert [adjusted[pair] / raw[pair] for pair in sorted(raw, key=raw.get)] == pytest.approx([3, 2, 1])
