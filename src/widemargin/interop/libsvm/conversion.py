"""From a LIBSVM record to a fitted model. It imports no scikit-learn, so that prediction starts quickly."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_matrix

from widemargin.interop.libsvm.columns import with_columns
from widemargin.interop.libsvm.record import CLASSIFIERS, KERNEL_TYPES, Record
from widemargin.kernels.kernel import Kernel
from widemargin.kernels.packing import Matrix
from widemargin.model.base import Certificate
from widemargin.model.decision import Decision
from widemargin.model.kernel_model import KernelModel
from widemargin.model.multiclass import MOST_CLASSES
from widemargin.runtime.compiler import Array
from widemargin.runtime.memory import require

KERNELS = {name: "poly" if name == "polynomial" else name for name in KERNEL_TYPES}


def model_of(record: Record, features: int, probability: bool = False) -> KernelModel:
    """The model that predicts as the record does. The record's vectors have so many columns, numbered from 0."""
    sign, counts, decision = 1.0, np.array([len(record.coefficients)]), None
    if record.svm_type in CLASSIFIERS:
        if not 2 <= record.label.size <= MOST_CLASSES["ovo"]:
            raise ValueError(f"nr_class is {record.label.size}, and a classifier has 2 to {MOST_CLASSES['ovo']:,}")
        order = np.argsort(record.label)
        record, sign = record.reordered(order), -1.0 if order.size == 2 else 1.0
        counts, decision = record.nr_sv, _decision(record, np.argsort(order), probability)
    table, intercepts = sign * record.coefficients.T, -sign * record.rho
    size, is_formula = table.shape[1], record.kernel_type != "precomputed"
    model = KernelModel(
        kernel=Kernel(KERNELS[record.kernel_type], **record.parameters),
        features=features,
        rows=size if is_formula else features,
        support=(np.arange(size) if is_formula else record.serials - 1).astype(np.int32),
        support_counts=counts.astype(np.int32),
        vectors=record.vectors if is_formula else np.empty((0, 0)),
        coefficients=csr_matrix(table) if is_formula else np.ascontiguousarray(table),
        intercepts=np.nextafter(intercepts, -np.inf) if record.svm_type == "one_class" else intercepts,
        margins=np.full(intercepts.size, np.nan),
        bounds=np.ones(intercepts.size),
        keys=np.zeros(size, np.uint64),
        decision=decision,
        certificate=Certificate("converged", np.zeros(intercepts.size, np.int64), tolerance=1e-3),
    )
    return replace(model, normals=_normals(model)) if record.kernel_type == "linear" else model


def _decision(record: Record, listed: Array, probability: bool) -> Decision:
    """The decision of a record whose labels are sorted. `listed` is their order in the file."""
    labels, sigmoids = record.label, None
    if (labels == np.rint(labels)).all() and np.abs(labels).max() < 2**53:
        labels = labels.astype(np.int64)
    if probability and record.probA is not None and record.probB is not None:
        slopes = np.where(record.probA == 0, 1e-30, -record.probA)  # Prediction divides by them.
        sigmoids = np.column_stack([slopes, record.probB if labels.size == 2 else -record.probB])
    weights = np.ones(labels.size)
    return Decision(labels, "ovo", weights, weights > 0, break_ties=False, sigmoids=sigmoids, listed=listed)


def _normals(model: KernelModel) -> Matrix:
    """Each problem's w. A sparse product needs memory for every column, so take only those in use."""
    vectors, problems = model.vectors, model.intercepts.size
    used, columns = np.unique(vectors.indices, return_inverse=True)
    require(12 * min(used.size * problems, columns.size * model.coefficients.shape[0]), "The model's normal vectors")
    normals = csr_matrix(model.weights.T @ with_columns(vectors, columns, used.size)).sorted_indices()
    return with_columns(normals, used[normals.indices], model.features)
