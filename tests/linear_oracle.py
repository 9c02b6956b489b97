"""An independent judge of linear models: their primal problems, solved by Clarabel."""

import clarabel
import numpy as np
import scipy.sparse

from widemargin import LinearSVC, LinearSVR

KINDS = [
    (LinearSVC, {}),
    (LinearSVC, {"loss": "hinge"}),
    (LinearSVC, {"penalty": "l1"}),
    (LinearSVC, {"multi_class": "crammer_singer"}),
    (LinearSVR, {}),
    (LinearSVR, {"epsilon": 0.3}),
    (LinearSVR, {"epsilon": 0.1, "loss": "squared_epsilon_insensitive"}),
]


def pieces(model, X, y):
    """The loss of row i is max(0, offsets - matrix @ parameters) over the pieces that it owns."""
    G, rows = np.column_stack([X, np.full(len(X), float(model.fit_intercept))]), np.arange(len(X))
    if isinstance(model, LinearSVR):
        return np.vstack([G, -G]), np.concatenate([y, -y]) - model.epsilon, np.tile(rows, 2)
    if model.multi_class == "ovr":
        return G * (2 * y - 1)[:, None], np.ones(len(X)), rows
    classes = np.eye(y.max() + 1)
    owners, rivals = np.nonzero(1 - classes[y])
    matrix = (classes[y[owners]] - classes[rivals])[:, :, None] * G[owners, None]
    return matrix.reshape(owners.size, -1), np.ones(owners.size), owners


def parameters_of(model):
    return np.column_stack([np.atleast_2d(model.coef_), model.intercept_]).ravel()


def mean_loss(model, w, X, y):
    """The mean loss, not squared, of the parameters w on these rows."""
    (matrix, offsets, owners), slack = pieces(model, X, y), np.zeros(len(X))
    np.maximum.at(slack, owners, offsets - matrix @ w)
    return slack.mean()


def judge(model, X, y, weights):
    """The model's objective, and that of Clarabel's solution."""
    exact, objective = exact_solution(model, X, y, weights)
    return objective(parameters_of(model)), objective(exact)


def exact_solution(model, X, y, weights):
    """Clarabel's solution to the primal problem, and the function that gives any solution's objective."""
    matrix, offsets, owners = pieces(model, X, y)
    n, size, costs = len(X), matrix.shape[1], model.C * weights
    l1 = getattr(model, "penalty", "") == "l1"
    squared = model.loss.startswith("squared") and getattr(model, "multi_class", "ovr") == "ovr"
    factor = 0 if model.intercept_scaling is None else model.intercept_scaling ** (-1 if l1 else -2)
    factors = np.resize(np.append(np.ones(X.shape[1]), factor), size)

    def objective(w):
        slack = np.zeros(n)
        np.maximum.at(slack, owners, offsets - matrix @ w)
        return factors @ (abs(w) if l1 else w**2 / 2) + costs @ slack ** (1 + squared)

    eye = scipy.sparse.eye  # the variables are w, the slacks, and bounds on |w|
    rows = [[-matrix, -eye(n).tocsr()[owners], None], [None, -eye(n), None]]
    A = scipy.sparse.bmat([*rows, [eye(size), None, -eye(size)], [-eye(size), None, -eye(size)]], "csc")
    P = scipy.sparse.diags(np.concatenate([factors * (not l1), 2.0 * squared * costs, np.zeros(size)]), format="csc")
    q = np.concatenate([np.zeros(size), costs * (not squared), factors * l1 + 1e-12])
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    b, cones = np.concatenate([-offsets, np.zeros(n + 2 * size)]), [clarabel.NonnegativeConeT(A.shape[0])]
    exact = np.array(clarabel.DefaultSolver(P, q, A, b, cones, settings).solve().x[:size])
    return exact, objective
