import numpy as np
import pytest
from oracle import blobs

from widemargin import MaxMarginClassifier


def test_the_root_search_holds_the_documented_memory(peak_memory):
    """That is 400 bytes a row, and the working memory."""
    X, y = blobs(40_000, shift=3)
    model = MaxMarginClassifier(300, cache_size=2, n_jobs=1).fit(X, y)  # Compiling takes memory too.
    with peak_memory(below=400 * len(X) + 2**21):
        model.fit(X, y)
    assert model.slack(X, y).sum() * model.margin_ == pytest.approx(300, rel=1e-3)


@pytest.mark.parametrize("code", [999, 1e10])
def test_a_wild_cell_or_weight_does_not_move_the_search(code):
    X, y = blobs(d=3)
    clean, weights = MaxMarginClassifier(100).fit(X, y), np.ones(len(y))
    row = np.argmax(clean.decision_function(X))
    weights[row] = code
    assert MaxMarginClassifier(100).fit(X, y, weights).margin_ == pytest.approx(clean.margin_, rel=1e-3)
    X[[0, row], 0] = -code, code
    assert MaxMarginClassifier(100).fit(X, y).margin_ == pytest.approx(clean.margin_, rel=0.02)
