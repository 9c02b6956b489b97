import numpy as np
import pytest
from oracle import coefficients, widest_difference
from sklearn.metrics.pairwise import rbf_kernel

from widemargin import SVC, SVR
from widemargin.qp import neighbourhood


@pytest.mark.parametrize("model", [SVC(C=10, gamma=60), SVR(C=3, gamma=60, epsilon=0.2)], ids=["SVC", "SVR"])
def test_blocks_of_neighbours_reach_the_optimum(model, monkeypatch):
    rng, runs, worst_run = np.random.default_rng(0), [], neighbourhood._worst_run
    monkeypatch.setattr(neighbourhood, "_worst_run", lambda *given: runs.append(1) or worst_run(*given))
    X = rng.random((9000, 4))
    y, tube = np.sin(12 * X).sum(axis=1) + 0.3 * rng.normal(size=len(X)), getattr(model, "epsilon", 0)
    y, lower, upper = (y, -1, 1) if tube else (np.sign(y), -1.0 * (y < 0), 1.0 * (y > 0))
    beta = coefficients(model.fit(X, y), len(y))[0]
    scores = [rbf_kernel(part, model.support_vectors_, gamma=60) @ model.dual_coef_[0] for part in np.split(X, 9)]
    misses = y - np.concatenate(scores)
    slopes = (misses - np.where(beta >= 0, tube, -tube), misses - np.where(beta > 0, tube, -tube))
    assert widest_difference(beta, model.C * lower, model.C * upper, *slopes) <= model.kkt_violation_ + 1e-9 <= 1e-3
    assert runs
