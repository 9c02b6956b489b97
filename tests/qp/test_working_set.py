import numpy as np
import pytest

from widemargin import SVC
from widemargin.qp import selection
from widemargin.qp.problem import State
from widemargin.qp.working_set import BY_VIOLATION, EVENLY, WORST, extremes, select


@pytest.mark.parametrize("chances", [WORST, BY_VIOLATION, EVENLY], ids=["worst", "by violation", "evenly"])
@pytest.mark.parametrize("seed", range(20))
def test_a_block_has_no_repeats_and_holds_the_worst_pair_of_each_group(chances, seed):
    rng = np.random.default_rng(seed)
    count, size, groups = rng.integers(70, 3000), rng.integers(16, 300), 1 + seed % 2
    beta, gradient = (
        rng.choice([0, 0.5, 1], count),
        rng.normal(size=count).round(seed % 5) * 10.0 ** rng.integers(-9, 9),
    )
    group = rng.integers(groups, size=count).astype(np.int8)
    state = State(beta, gradient, np.zeros(count), np.ones(count), group)
    highest, lowest, _ = extremes(state, groups)
    members = select(state, highest, lowest, rng.permutation(count)[:size], size, chances)
    assert min(size, count) // 3 <= np.unique(members).size == members.size <= size
    assert np.array_equal(extremes(state.take(members), groups)[:2], (highest, lowest))


def test_overlapping_classes_take_few_rounds(monkeypatch):
    """Blocks of the very worst violators move a few dozen variables each here."""
    rng, rounds = np.random.default_rng(0), []
    X = rng.normal(size=(12_000, 3))
    monkeypatch.setattr(selection, "select", lambda *given: rounds.append(1) or select(*given))
    model = SVC(gamma=0.05).fit(X, X[:, 0] + rng.normal(size=len(X)) > 0)
    assert model.kkt_violation_ <= model.tol
    assert len(rounds) < model.support_.size / 150
