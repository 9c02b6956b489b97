"""The warning for a fit that stopped short: how far it got, and the likely cause."""

from typing import Any

import numpy as np
import scipy.sparse

from widemargin.kernels.packing import Matrix

UNEVEN = 100  # a ratio of column scales that is worth naming


def shortfall(estimator: Any, X: Matrix | None, reached: str) -> str:
    reached = f"The model is usable, with {reached} against tol={estimator.tol:g}."
    if estimator.stop_reason_ == "precision":
        return f"Float64 cannot reach the tolerance on this problem. {reached} {_cause(estimator, X)}"
    limit = f"{estimator.stop_reason_}={getattr(estimator, estimator.stop_reason_)}"
    advice = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
    return f"Solver terminated early ({limit}).  {advice} {reached}"


def _cause(estimator: Any, X: Matrix | None) -> str:
    general = "C times the kernel's values is too large for this tol: scale the features, lower C, or raise tol."
    if X is None:
        return general
    high, low = X.max(axis=0), X.min(axis=0)
    if scipy.sparse.issparse(X):
        high, low = high.toarray().ravel(), low.toarray().ravel()
    scales = high.astype(float) - low
    if not (varied := np.flatnonzero(scales)).size:
        return general
    widest, narrowest = varied[np.argmax(scales[varied])], varied[np.argmin(scales[varied])]
    if scales[widest] < UNEVEN * scales[narrowest]:
        return f"{general} The features reach {max(high.max(), -low.min()):.3g}."
    names = getattr(estimator, "feature_names_in_", None)
    one, other = (int(column) if names is None else repr(names[column]) for column in (widest, narrowest))
    return (
        f"The feature scales differ widely: column {one} spans {scales[widest]:.3g}, and column {other} "
        f"spans {scales[narrowest]:.3g}. Scale the features, with StandardScaler for example."
    )
