"""A rough idea of how long an exact fit will take, before it starts."""

import polars as pl
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator

from widemargin.runtime import thresholds
from widemargin.runtime.threads import thread_count

PASSES = 4  # Easy data needs less than one pass over the kernel matrix, and hard data more than ten.
FEATURES_PER_SECOND = 1e11  # The speed of a dense float32 product on a typical core.
LONG_SECONDS = 60


def long_fit_note(estimator: BaseEstimator, X: pl.DataFrame | csr_matrix) -> str | None:
    """A sentence for the command line, if an exact kernel fit on this machine's processor looks long."""
    parameters, rows = estimator.get_params(), X.shape[0]
    if parameters.get("kernel", "linear") == "linear" or parameters.get("n_components") or estimator.device != "cpu":
        return None
    cost = thresholds.OUTER_COST + (X.width if isinstance(X, pl.DataFrame) else X.nnz / max(1, rows))
    seconds = PASSES * rows**2 * cost / (FEATURES_PER_SECOND * thread_count(estimator.n_jobs))
    if min(seconds, estimator.max_time or seconds) < LONG_SECONDS:
        return None
    length = f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"
    option = "--n-components 2000" + ("" if "n_components" in parameters else ", with the model svc or svr,")
    return (
        f"each exact fit on {rows:,} rows may take about {length}, give or take a factor of five; "
        f"{option} trains an approximate model in time that grows only in step with the rows"
    )
