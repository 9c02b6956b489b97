"""The lines that svm-train prints for each problem that it solves."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from widemargin.interop.libsvm.order import reordered_pairs
from widemargin.interop.libsvm.record import CLASSIFIERS, Record
from widemargin.runtime.compiler import Array

_AT_BOUND = 1 - 1e-9


def summary(model: Any, record: Record, X: Any, y: Array, order: Array) -> Iterator[str]:
    """For a model fitted to X and y, and its record with the classes in this order."""
    if record.svm_type in CLASSIFIERS:
        yield from _pairs(model, record, X, y, order)
        yield f"Total nSV = {model.support_.size}"
        return
    coefficients, targets = record.coefficients[:, 0], y[model.support_]
    score = model.decision_function if record.svm_type == "one_class" else model.predict
    scores = score(X[model.support_]) if coefficients.size else np.empty(0)
    sizes, objective = np.abs(coefficients), coefficients @ (scores + record.rho[0]) / 2
    bounded, notes = sizes >= _AT_BOUND * getattr(model, "C", 1.0), []
    if record.svm_type == "epsilon_svr":
        objective += model.epsilon * sizes.sum() - targets @ coefficients
        notes = [f"nu = {sizes.sum() / (model.C * y.size):f}"]
    elif record.svm_type == "nu_svr":
        objective -= targets @ coefficients
        misses = np.abs(targets - scores)  # a free vector lies on the tube, and a bounded one outside it
        epsilon = min(misses, default=0) if bounded.all() else misses[~bounded].mean()
        notes = [f"epsilon = {epsilon:f}"]
    yield _problem(model.n_iter_, notes, objective, record.rho[0], bounded)


def _pairs(model: Any, record: Record, X: Any, y: Array, order: Array) -> Iterator[str]:
    weights, counts, energies = model._weights().tocsc(), np.bincount(y), model.margin_**-2.0
    if not energies.all() and model.support_.size:  # |w|² of an indefinite kernel may be negative, and has no margin
        scores = model._scores(X[model.support_], np.transpose) - model.intercept_
        energies = np.asarray(weights.multiply(scores).sum(axis=0)).ravel()
    for problem, rho in zip(reordered_pairs(order)[0], record.rho, strict=True):
        entries = slice(*weights.indptr[problem : problem + 2])
        sizes, labels = np.abs(weights.data[entries]), y[model.support_[weights.indices[entries]]]
        sides = [side[problem] for side in model._scheme.sides]
        bounds, objective = model._bounds[problem] * model.class_weight_, energies[problem] / 2
        if record.svm_type == "nu_svc":
            notes = [f"C = {bounds[0]:f}"]
        else:
            objective -= sizes.sum()
            first, second = bounds[sides]
            notes = [f"nu = {sizes.sum() / (first * counts[sides].sum()):f}"] if first == second > 0 else []
        yield _problem(model.n_iter_[problem], notes, objective, rho, sizes >= _AT_BOUND * bounds[labels])


def _problem(steps: int, notes: list[str], objective: float, rho: float, bounded: Array) -> str:
    ending = [f"obj = {objective:f}, rho = {rho:f}", f"nSV = {bounded.size}, nBSV = {bounded.sum()}"]
    return "\n".join(["*", f"optimization finished, #iter = {steps}", *notes, *ending])
