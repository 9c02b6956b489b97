"""The search for `AutoSVM`'s parameters, on a sample of the rows if they are many."""

from collections.abc import Sequence

from sklearn.base import clone, is_classifier

from widemargin.estimators.base import Estimator
from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.selection.folds import FOLDS, make_folds, sample_rows
from widemargin.selection.tuning import tune

MOST_SEARCH_ROWS = 10_000  # The best parameters move little past this, while a search costs the rows squared.


def fit_tuned(
    estimator: Estimator, free: Sequence[str], X: Matrix, y: Array, scoring: str | None, seed: int | None
) -> tuple[Estimator, dict[str, float]]:
    """A copy of the estimator, fitted with the best values of the `free` parameters; and those values."""
    rows = sample_rows(y, is_classifier(estimator), MOST_SEARCH_ROWS, seed) if free else slice(0)
    if not (folds := make_folds(y[rows], is_classifier(estimator), FOLDS, seed)):
        return clone(estimator).fit(X, y), {}
    with Job(estimator.n_jobs, getattr(estimator, "cache_size", None), estimator.max_time) as job:
        tuning = tune(estimator, dict.fromkeys(free), X[rows], y[rows], job, cv=folds, scoring=scoring)
    fitted = tuning.refitted(X, y) if len(y[rows]) == len(y) else tuning.estimator.fit(X, y)
    return fitted, {name: getattr(tuning.best, name) for name in free}
