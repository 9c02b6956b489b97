"""The lines that svm-train prints for each problem that it solves."""

from collections.abc import Iterator

import numpy as np

from widemargin.estimators.kernel import KernelMachine
from widemargin.interop.libsvm.record import Record, reordered_pairs
from widemargin.kernels.packing import Matrix
from widemargin.model.decision import Decision
from widemargin.model.kernel_model import KernelModel
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job

_AT_BOUND = 1 - 1e-9


def summary(estimator: KernelMachine, record: Record, X: Matrix, y: Array, order: Array) -> Iterator[str]:
    """The lines for an estimator that was fitted to X and y. Its record lists the classes in the given order."""
    model = estimator.fitted()
    if model.decision:
        yield from _pairs(model, model.decision, record, X, y, order)
        yield f"Total nSV = {model.support.size}"
        return
    coefficients, targets = record.coefficients[:, 0], y[model.support]
    score = estimator.decision_function if record.svm_type == "one_class" else estimator.predict
    scores = score(X[model.support]) if coefficients.size else np.empty(0)
    sizes, objective = np.abs(coefficients), coefficients @ (scores + record.rho[0]) / 2
    bounded, notes = sizes >= _AT_BOUND * getattr(estimator, "C", 1.0), []
    if record.svm_type == "epsilon_svr":
        objective += estimator.epsilon * sizes.sum() - targets @ coefficients
        notes = [f"nu = {sizes.sum() / (estimator.C * y.size):f}"]
    elif record.svm_type == "nu_svr":
        objective -= targets @ coefficients
        misses = np.abs(targets - scores)  # A free vector lies on the tube, and a bounded one outside it.
        epsilon = min(misses, default=0) if bounded.all() else misses[~bounded].mean()
        notes = [f"epsilon = {epsilon:f}"]
    yield _problem(model.certificate.steps[0], notes, objective, record.rho[0], bounded)


def _pairs(model: KernelModel, decision: Decision, record: Record, X: Matrix, y: Array, order: Array) -> Iterator[str]:
    weights, counts, energies = model.weights.tocsc(), np.bincount(y), model.margins**-2.0
    if not energies.all() and model.support.size:  # |w|² of an indefinite kernel may be negative, and has no margin
        with Job() as job:
            scores = model.expansion.scores(X[model.support], job, np.transpose) - model.intercepts
        energies = np.asarray(weights.multiply(scores).sum(axis=0)).ravel()
    for problem, rho in zip(reordered_pairs(order)[0], record.rho, strict=True):
        entries = slice(*weights.indptr[problem : problem + 2])
        sizes, labels = np.abs(weights.data[entries]), y[model.support[weights.indices[entries]]]
        sides = [side[problem] for side in decision.scheme.sides]
        bounds, objective = model.bounds[problem] * decision.class_weights, energies[problem] / 2
        if record.svm_type == "nu_svc":
            notes = [f"C = {bounds[0]:f}"]
        else:
            objective -= sizes.sum()
            first, second = bounds[sides]
            notes = [f"nu = {sizes.sum() / (first * counts[sides].sum()):f}"] if first == second > 0 else []
        yield _problem(model.certificate.steps[problem], notes, objective, rho, sizes >= _AT_BOUND * bounds[labels])


def _problem(steps: int, notes: list[str], objective: float, rho: float, bounded: Array) -> str:
    ending = [f"obj = {objective:f}, rho = {rho:f}", f"nSV = {bounded.size}, nBSV = {bounded.sum()}"]
    return "\n".join(["*", f"optimization finished, #iter = {steps}", *notes, *ending])
