"""AutoSVM: from a table to a tuned model, with an honest score."""

import warnings
from collections.abc import Callable, Collection, Hashable
from typing import Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from rich.console import Console
from rich.progress import Progress
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.auto.catalog import MODELS, Parameters, stated_task
from widemargin.auto.nested_score import nested_score, outer_folds
from widemargin.auto.recipe import write_recipe
from widemargin.estimators.base import Estimator
from widemargin.estimators.parameters import available_if
from widemargin.model.checks import check_numbers, demand
from widemargin.runtime.compiler import Array
from widemargin.storage.schema import Stored
from widemargin.tables import TaskName
from widemargin.tables.examples import Choices, Examples, gather_examples, listed
from widemargin.tables.frames import TableLike
from widemargin.tables.lone_values import without_lone_values
from widemargin.tables.preprocessing import TablePreprocessor, table_steps
from widemargin.tables.values import Kind


def _estimator_has(method: str) -> Callable[["AutoSVM"], bool]:
    return lambda self: "estimator_" not in vars(self) or hasattr(self.estimator_, method)


class AutoSVM(Stored, BaseEstimator):  # type: ignore[misc]
    """Preprocess a table, choose the task and the parameters, fit, and measure the result on held-out rows.

    Parameters
    ----------
    model : {'svc', 'nu-svc', 'max-margin', 'svr', 'nu-svr', 'one-class', ...}, optional
        By default 'svc' or 'svr', according to the task.
    task : {'classification', 'regression', 'novelty'}, optional
        By default, what the model or else the target's values suggest.
    kernel, C, gamma, class_weight : optional
        As in the model. A parameter that the model or its kernel cannot use is an error. In regression on scaled
        features, a C or epsilon that is neither given nor tuned has its default times the target's standard deviation.
    probability : bool, optional
        By default a classifier is calibrated, so that it has `predict_proba`.
    parameters : dict, optional
        Any other parameters of the model, such as ``{"epsilon": 0.5}``.
    tune : bool, optional
        Whether to search for those of C, gamma, epsilon and nu that are not given. By default, only if none is.
    scoring : str, optional
        The scikit-learn scorer that the search maximises, in place of accuracy or R2.
    cv : int, optional
        The number of outer folds behind `cv_score_`, or 0 for no score. By default there are five, of which a large
        table runs only enough to hold out 2,000 rows.
    scale, impute, max_categories, exact_text : optional
        As in `TablePreprocessor`. A sparse matrix is only scaled. By default, unless it lies in [-1, 1], its wild
        values are clipped and each feature is scaled to a range of 1.
    drop, keep, categorical : collection of str
        Columns to leave out; to use although they look like identifiers; and to treat as categories.
    random_state : int or None, default=0
        Draws the folds.
    n_jobs : int, optional
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    task_, model_ : str
    preprocessor_ : TablePreprocessor or SparseScaler
    estimator_ : estimator
        The fitted model, which takes the preprocessor's output.
    best_params_ : dict
        What the search chose; empty if there was none.
    set_aside_ : dict
        The columns not used, each with the reason.
    cv_score_ : float
        Held-out accuracy or R2, or NaN. Each fold repeats the preprocessing and the search without its held-out rows.
    validation_ : dict
        That score among other metrics, with the numbers of rows and folds.
    classes_ : ndarray
        For classification.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        task: TaskName | None = None,
        kernel: str | None = None,
        C: float | None = None,
        gamma: float | str | None = None,
        class_weight: dict[Hashable, float] | str | None = None,
        probability: bool | None = None,
        parameters: Parameters | None = None,
        tune: bool | None = None,
        scoring: str | None = None,
        cv: int | None = None,
        scale: str | None = None,
        impute: str | None = None,
        max_categories: int | None = None,
        exact_text: bool = False,
        drop: Collection[str] = (),
        keep: Collection[str] = (),
        categorical: Collection[str] = (),
        random_state: int | None = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: TableLike | Examples, y: ArrayLike | str | None = None) -> Self:
        """Fit the model. If this fails or is interrupted, the last fit stands.

        Parameters
        ----------
        X : pandas or Polars frame, array, or sparse matrix
        y : array-like of shape (n_samples,), or str
            The target, or the name of its column in X. Rows where it is missing are left out, with a warning.
        """
        categories: dict[str, Kind] = dict.fromkeys(listed(self.categorical), "category")
        choices = Choices(stated_task(self.model, self.task), self.drop, self.keep, categories, self.exact_text)
        examples = gather_examples(X, y, choices)
        recipe = write_recipe(dict(vars(self)), examples)
        folds = outer_folds(examples, self.cv, self.random_state)
        if recipe.clip and examples.task != "novelty":  # A novelty detector is there to find such values.
            examples = without_lone_values(examples)
        with Progress(console=Console(stderr=True), transient=True, disable=not self.verbose) as bar:
            work = bar.add_task("Tuning" if recipe.free else "Fitting", total=1 + len(folds))
            fitted = recipe.fit(examples)
            if recipe.free and not fitted.chosen:
                warnings.warn("There are too few rows to tune on, so the parameters have their defaults.", stacklevel=2)
            bar.update(work, advance=1, description="Cross-validating")
            validation = nested_score(recipe, examples, folds, lambda: bar.advance(work))

        # Nothing below can fail, so the last fit is never half replaced.
        self.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.task_, self.model_, self.target_name_ = examples.task, recipe.model, examples.target_name
        self.preprocessor_, self.estimator_, self.best_params_ = fitted
        self.validation_, self.n_features_in_ = validation, len(examples.names) or examples.X.shape[1]
        used = steps.kinds_ if (steps := table_steps(self)) else {}
        self.set_aside_ = examples.set_aside | {name: "constant" for name in examples.kinds if name not in used}
        if examples.named:
            self.feature_names_in_ = np.array(examples.names, object)
        if examples.classes is not None:
            self.classes_ = examples.classes
        # A model from a file remembers how to read the next one.
        if examples.origin and steps:
            self.file_kinds_, self.file_decimal_ = used, examples.origin.decimal
        elif examples.origin:
            self.first_index_ = examples.origin.first_index
        return self

    def _call(self, method: str, X: TableLike) -> Array:
        check_is_fitted(self)
        estimator, X = self.estimator_, self.preprocessor_.transform(X)
        if scipy.sparse.issparse(X):
            estimator, X = estimator.aligned(X)
        return np.asarray(getattr(estimator, method)(X))

    def predict(self, X: TableLike) -> Array:
        """The label or value of each row; for novelty detection, -1 for an outlier and otherwise +1."""
        predicted = self._call("predict", X)
        if self.task_ != "classification":
            return predicted
        return np.asarray(self.classes_[np.searchsorted(self.estimator_.classes_, predicted)])

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: TableLike) -> Array:
        """The probability of each class, in the order of `classes_`."""
        return self._call("predict_proba", X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: TableLike) -> Array:
        """The decision function of `estimator_`."""
        return self._call("decision_function", X)

    def score(self, X: TableLike, y: ArrayLike | str) -> float:
        """Accuracy, or for regression R2. `y` may be the name of a column of X."""
        predicted = self.predict(X)
        truth = np.asarray(X[y] if isinstance(y, str) else y).reshape(-1)  # type: ignore[index, call-overload]
        return float(r2_score(truth, predicted) if self.task_ == "regression" else np.mean(truth == predicted))

    @property
    def cv_score_(self) -> float:
        score = self.validation_.get("accuracy", self.validation_.get("r2"))
        return np.nan if score is None else float(score)

    def _check_loaded(self) -> None:
        steps, estimator = self.preprocessor_, self.estimator_
        demand(isinstance(estimator, Estimator), "estimator")
        if isinstance(steps, TablePreprocessor):
            demand(len(steps.get_feature_names_out()) == estimator.n_features_in_, "preprocessor")
        else:
            check_numbers(steps.spreads, (estimator.n_features_in_,), "spreads")
            demand(steps.bounds is None or steps.bounds.astype(float).shape == (2, steps.spreads.size), "bounds")
        demand((self.task_ == "classification") == hasattr(estimator, "classes_"), "task")
        if self.task_ == "classification":
            classes = estimator.classes_
            demand(self.classes_.shape == classes.shape and (classes[1:] > classes[:-1]).all(), "classes")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        task = vars(self).get("task_", self.task or (MODELS[self.model].task if self.model in MODELS else None))
        tags.input_tags = TablePreprocessor().__sklearn_tags__().input_tags
        tags.input_tags.sparse, tags.target_tags.required = True, task != "novelty"
        if task == "classification":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        elif task == "regression":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags
