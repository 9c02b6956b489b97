import numpy as np
import pytest
import scipy.linalg
from oracle import exact_qp, widest_difference

from widemargin import SVC
from widemargin.kernels.stored import PrecomputedGram
from widemargin.qp.problem import Problem
from widemargin.qp.solver import Solver
from widemargin.runtime.job import Job, Stop


def random_problem(seed):
    """Bounds, sums and ranks that no estimator would choose."""
    rng = np.random.default_rng(seed)
    count, layers, groups = int(rng.choice([5, 40, 280], p=[0.3, 0.6, 0.1])), 1 + seed % 2, 1 + seed // 2 % 2
    factor = rng.normal(size=(count, int(rng.choice([1, 4, count]))))
    lower = rng.uniform(-2, 0.5, (layers, count))
    upper = lower + rng.uniform(0.1, 3, lower.shape)
    group = (np.arange(lower.size) % groups).astype(np.int8).reshape(lower.shape)
    sums = tuple(np.bincount(group.ravel(), rng.uniform(lower, upper).ravel()))
    return Problem(np.arange(count), -rng.normal(size=lower.shape), lower, upper, group, sums), factor @ factor.T


def objective(problem, K, beta):
    return beta.sum(axis=0) @ K @ beta.sum(axis=0) / 2 - (problem.linear * beta).sum()


def optimum(problem, K):
    layers, groups = len(problem.linear), problem.group.ravel() == np.arange(len(problem.sums))[:, None]
    flat = (part.ravel() for part in (-problem.linear, problem.lower, problem.upper))
    beta = exact_qp(np.tile(K, (layers, layers)), *flat, groups * 1.0, np.array(problem.sums))
    return objective(problem, K, beta.reshape(layers, -1))


@pytest.mark.parametrize("most_steps", [np.inf, 2])
@pytest.mark.parametrize("seed", range(24))
def test_the_certificate_is_true_of_the_exact_optimum(seed, most_steps):
    problem, K = random_problem(seed)
    with Job(1) as job:
        solution = Solver(problem, PrecomputedGram(K, problem.rows, job), job, most_steps).start().solve(1e-6)
    beta, violations = solution.beta, []
    gradient = problem.linear - K @ solution.coefficients
    for group, total in enumerate(problem.sums):
        its = problem.group == group
        assert beta[its].sum() == pytest.approx(total)
        violations.append(widest_difference(beta[its], problem.lower[its], problem.upper[its], *[gradient[its]] * 2))
    assert solution.violation == pytest.approx(max(0, *violations), abs=1e-8)
    assert (solution.stop is Stop.CONVERGED) == (solution.violation <= 1e-6)
    assert solution.stop is Stop.CONVERGED or most_steps == 2
    assert -1e-6 <= objective(problem, K, beta) - optimum(problem, K) <= solution.gap + 1e-6


def test_a_failed_factorisation_does_not_end_the_fit(monkeypatch):
    def fail_once(*_, **__):
        monkeypatch.undo()
        raise np.linalg.LinAlgError("SVD did not converge")

    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 6)) * np.geomspace(1, 1e4, 6)
    monkeypatch.setattr(scipy.linalg, "svd", fail_once)
    model = SVC(kernel="linear", C=1e3).fit(X, X[:, 0] + rng.normal(size=400) > 0)
    assert scipy.linalg.svd is not fail_once
    assert model.kkt_violation_ <= model.tol
