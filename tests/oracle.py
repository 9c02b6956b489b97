"""Independent judges: naive kernels in extended precision, the optimality conditions, and a general QP solver."""

from itertools import combinations

import clarabel
import numpy as np
import scipy.sparse


def blobs(n=200, d=2, shift=1):
    y = np.arange(n) % 2
    X = np.random.default_rng(0).normal(size=(n, d))
    X[:, 0] += shift * (2 * y - 1)
    return X, y


def wave(n=200):
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (n, 1))
    return X, np.sin(X[:, 0]) + 0.1 * rng.normal(size=n)


def clusters(n, d, classes, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % classes
    X = rng.normal(size=(n, d)) + rng.normal(size=(classes, d))[y] * 2 / np.sqrt(d * density)
    return X * (rng.random((n, d)) < density), y


def dense(array):
    return array.toarray() if scipy.sparse.issparse(array) else np.asarray(array)


def naive_kernel(name, A, B, gamma=1.0, coef0=0.0, degree=3, dtype=np.longdouble):
    A, B = dense(A).astype(dtype), dense(B).astype(dtype)
    if name in ("linear", "poly", "sigmoid"):
        product = A @ B.T
        return {
            "linear": lambda: product,
            "poly": lambda: (gamma * product + coef0) ** degree,
            "sigmoid": lambda: np.tanh(gamma * product + coef0),
        }[name]()
    pairing = {
        "rbf": lambda x, z: (x - z) ** 2,
        "laplacian": lambda x, z: np.abs(x - z),
        "chi2": lambda x, z: (x - z) ** 2 / np.where(x + z == 0, 1, x + z),
        "intersection": np.minimum,
    }[name]
    total = sum(pairing(x[:, None], z[None]) for x, z in zip(A.T, B.T, strict=True))
    return total if name == "intersection" else np.exp(-gamma * total)


def kernel_of(model, A, B, dtype=np.longdouble):
    return naive_kernel(model.kernel, A, B, model.gamma_, model.coef0, model.degree, dtype)


def coefficients(model, n):
    """`dual_coef_` with a column for every training row."""
    full = np.zeros((model.dual_coef_.shape[0], n))
    full[:, model.support_] = dense(model.dual_coef_)
    return full


def widest_difference(beta, lower, upper, rising, falling):
    room = 1e-11 * np.minimum(upper - lower, np.abs(beta).max())
    assert (beta <= upper + room).all()
    assert (beta >= lower - room).all()
    return float(rising[beta < upper - room].max(initial=-np.inf) - falling[beta > lower + room].min(initial=np.inf))


def svc_violation(model, X, y, weights=1.0):
    """The worst KKT violation over the pairs of a one-vs-one SVC or NuSVC, in float64."""
    full, labels, worst = coefficients(model, len(y)), np.searchsorted(model.classes_, y), 0.0
    bounds = getattr(model, "C", 1) * weights * model.class_weight_[labels]
    for first, second in combinations(range(len(model.classes_)), 2):
        rows = np.flatnonzero((labels == first) | (labels == second))
        signs = np.where(labels[rows] == first, 1.0, -1.0)
        beta = signs * np.abs(np.where(signs > 0, full[second - 1, rows], full[first, rows]))
        assert abs(beta.sum()) <= 1e-9 * np.abs(beta).sum()
        gradient = signs - kernel_of(model, X[rows], X[rows[beta != 0]], np.float64) @ beta[beta != 0]
        limits = signs * bounds[rows]
        if hasattr(model, "nu"):  # The coefficients add up to nu times their bounds, or less if class weights lower nu.
            limits *= max(np.abs(beta).sum() / (model.nu * bounds[rows].sum()), (beta / limits).max())
        worst = max(worst, widest_difference(beta, np.minimum(limits, 0), np.maximum(limits, 0), gradient, gradient))
    return worst


def primal_objective(model, X, y):
    """½|w|² + C Σ slack of a two-class model, from its own scores."""
    slack = np.maximum(0, 1 - np.where(y == model.classes_[1], 1, -1) * model.decision_function(X))
    if model.kernel == "linear":
        return (model.coef_**2).sum() / 2 + model.C * slack.sum()
    beta = model.dual_coef_[0]
    return float(
        beta @ kernel_of(model, model.support_vectors_, model.support_vectors_) @ beta / 2 + model.C * slack.sum()
    )


def exact_qp(P, q, lower, upper, A, b):
    """argmin ½ xᵀPx + qᵀx with lower ≤ x ≤ upper and A x = b, by Clarabel."""
    return np.clip(_clarabel(P, q, lower, upper, A, b).x, lower, upper)


def _clarabel(P, q, lower, upper, A, b):
    n, settings = len(q), clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    constraints = scipy.sparse.vstack([scipy.sparse.csc_matrix(A), scipy.sparse.eye(n), -scipy.sparse.eye(n)], "csc")
    cones = [clarabel.ZeroConeT(len(b)), clarabel.NonnegativeConeT(2 * n)]
    P = scipy.sparse.triu(np.asarray(P, float), format="csc")
    return clarabel.DefaultSolver(P, q, constraints, np.concatenate([b, upper, -lower]), cones, settings).solve()


def exact_model(name, K, y, weights, C=1.0, nu=0.5, epsilon=0.1):
    """An estimator's coefficients and intercept, by Clarabel on its textbook dual; None if Clarabel fails.

    For Clarabel's sake each variable is scaled by its row's length, and huge bounds are cut if they do not bind.
    """
    if name in ("NuSVC", "OneClassSVM"):  # Only the weights' proportions matter.
        total, weights = weights.mean(), weights / weights.mean()
    else:
        total, weights = 1, np.minimum(weights, 1e4)
    n, size = len(y), np.median(K.diagonal())
    signs = np.ones(n) if name == "OneClassSVM" else 2.0 * y - 1
    rows, gains, bounds, half = np.arange(n), np.zeros(n), weights, nu * weights.sum() / 2
    if name.endswith("SVR"):
        rows, signs, half = np.tile(rows, 2), np.repeat([1.0, -1], n), C * half
        gains, bounds = signs * y[rows] - epsilon * (name == "SVR"), C * weights[rows]
    elif name == "SVC":
        gains, bounds = np.ones(n), C * weights
    A, b = (np.stack([signs > 0, signs < 0]) * 1.0, [half, half]) if name.startswith("Nu") else (signs[None], [0.0])
    if name == "OneClassSVM":
        b = [2 * half]
    unit = 1.0 if gains.any() else float(size)  # Without a linear term, the kernel's size is arbitrary.
    scale = np.sqrt(np.maximum(K.diagonal() / size, 1))[rows]
    P = K[rows][:, rows] * np.outer(signs / scale, signs / scale) / unit
    upper = np.minimum(bounds * scale, max(1e5, *b)).astype(float)
    solution = _clarabel(P, (-gains / scale).astype(float), 0 * upper, upper, (A / scale).astype(float), np.array(b))
    alpha, z = np.clip(solution.x, 0, upper), unit * np.array(solution.z[: len(b)])
    if "Solved" not in str(solution.status) or (alpha > 0.9 * upper)[2 * upper < bounds * scale].any():
        return None
    beta = np.zeros(n, np.longdouble)
    np.add.at(beta, rows, signs * alpha / scale)
    if (abs(beta) > 0.1 * C * weights)[weights == 1e4].any():
        return None
    intercept, width = (z[0] - z[-1]) / 2 if len(z) == 2 else z[0], -z.mean() if name == "NuSVC" else 1 / total
    return (beta / width, intercept / width) if width > 1e-7 * unit or name != "NuSVC" else None
