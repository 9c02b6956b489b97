"""Whether a loaded model's parts fit together. Compiled code trusts their shapes and types."""

import math
from typing import Any, get_args

import numpy as np
import scipy.sparse

from widemargin.estimators.parameters import PARAMETERS
from widemargin.estimators.validation import check_shapes
from widemargin.kernels.kernel import NAMES, Kernel
from widemargin.model.multiclass import MOST_CLASSES, Scheme


def _demand(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"its {part} does not fit the rest of the model")


def _check_numbers(array: Any, shape: tuple[int, ...], part: str, may_be_sparse: bool = False) -> None:
    values = array.data if may_be_sparse and scipy.sparse.issparse(array) else array
    _demand(type(values) is np.ndarray and array.shape == shape, part)
    _demand(values.dtype == np.float64 and np.isfinite(values).all(), part)


def _check_counts(array: Any, size: int, below: int, part: str) -> None:
    _demand(type(array) is np.ndarray and array.shape == (size,) and array.dtype.kind == "i", part)
    _demand(((array >= 0) & (array < below)).all(), part)


def check_machine(model: Any, table_height: int | None = None) -> None:
    """For any kernel estimator. `dual_coef_` has a row for each problem, unless another height is given."""
    kernel, features, problems, vectors = (
        model._kernel,
        model.n_features_in_,
        len(model.intercept_),
        len(model.support_),
    )
    _demand(type(kernel) is Kernel and kernel.name in NAMES and kernel.function is None, "kernel")
    _demand(type(kernel.degree) is int and 0 <= kernel.degree < 2**31, "degree")
    _demand(0 <= kernel.gamma < math.inf and math.isfinite(kernel.coef0), "gamma or coef0")
    _demand(type(features) is int and features > 0 and problems > 0, "size")
    _demand(type(model._sparse) is bool and model._all_rows is None and "_memo" not in vars(model), "form")
    for name in ("n_jobs", "cache_size"):  # the parameters that prediction reads
        _demand(PARAMETERS[name][0].accepts(getattr(model, name)), name)
    _demand(model.__sklearn_is_fitted__(), "stop_reason_")
    _check_numbers(model.intercept_, (problems,), "intercept_")
    _check_numbers(model.dual_coef_, (table_height or problems, vectors), "dual_coef_", may_be_sparse=True)
    _check_counts(model.support_, vectors, 2**31 if kernel.is_formula else features, "support_")
    check_shapes([(model._bounds, (problems,)), (model.margin_, (problems,)), (model._support_keys, (vectors,))])
    if kernel.is_formula:
        _check_numbers(model.support_vectors_, (vectors, features), "support_vectors_", may_be_sparse=True)
    if kernel.name == "linear" or model._normals is not None:
        _check_numbers(model._normals, (problems, features), "coef_", may_be_sparse=True)
    if hasattr(model, "feature_names_in_"):
        _demand(model.feature_names_in_.shape == (features,), "feature_names_in_")
    if hasattr(model, "score_samples"):
        _check_numbers(model.offset_, (problems,), "offset_")


def check_linear(model: Any) -> None:
    problems, features = len(model.intercept_), model.n_features_in_
    _demand(PARAMETERS["n_jobs"][0].accepts(model.n_jobs), "n_jobs")
    _check_numbers(model.intercept_, (problems,), "intercept_")
    if hasattr(model, "decision_function"):
        _check_classes(model)
        _check_numbers(model.coef_, (problems, features), "coef_", may_be_sparse=True)
    else:
        _demand(problems == 1, "intercept_")
        _check_numbers(model.coef_, (features,), "coef_")


def check_classifier(model: Any) -> None:
    _check_classes(model)
    classes = len(model.classes_)
    _check_counts(model.n_support_, classes, 2**31, "n_support_")
    _demand(model.n_support_.sum() == len(model.support_), "n_support_")
    check_machine(model, classes - 1 if model._scheme.paired else None)


def _check_classes(model: Any) -> None:
    """The parts that turn scores into classes."""
    scheme, classes, problems = model._scheme, len(model.classes_), len(model.intercept_)
    _demand(isinstance(scheme, Scheme) and type(scheme.classes) is int and scheme.classes == classes, "classes_")
    _demand(model.classes_.shape == (classes,) and 2 <= classes <= MOST_CLASSES[scheme.strategy], "classes_")
    _demand(problems == (math.comb(classes, 2) if scheme.paired or classes == 2 else classes), "intercept_")
    check_shapes([(model._present, (classes,))])
    _demand(model._present.dtype == np.bool_ and model._present.sum() >= 2, "list of classes with weight")
    _demand(type(model._break_ties) is bool and model._tolerance >= 0, "tie rule or tolerance")
    if model._sigmoids is not None:
        _check_numbers(model._sigmoids, (problems, 2), "calibration")


def check_table_model(model: Any) -> None:
    """For `AutoSVM`, whose estimator has been checked by itself."""
    from widemargin.tables.values import Kind  # it needs Polars, which plain estimators do without

    steps, estimator = model.preprocessor_, model.estimator_
    if hasattr(steps, "spreads"):
        _check_numbers(steps.spreads, (estimator.n_features_in_,), "scaling")
    else:
        _demand(len(steps.get_feature_names_out()) == estimator.n_features_in_, "preprocessing")
        _demand({column.name for column in steps.columns_} <= set(steps.feature_names_in_), "list of columns")
        for column in steps.columns_:
            texts = [column.name]
            if column.kind == "category":
                texts += column.categories + column.spellings
                _demand(len(set(column.categories)) == len(column.categories), "list of categories")
            else:
                _check_numbers(np.array([column.fill, column.centre, column.spread], float), (3,), "scaling")
                _demand(column.spread > 0 and math.isfinite(column.fill - column.centre), "scaling")
            _demand(column.kind in get_args(Kind) and all(type(text) is str for text in texts), "list of columns")
    _demand((model.task_ == "classification") == hasattr(estimator, "classes_"), "task_")
    if model.task_ == "classification":
        _demand(model.classes_.shape == estimator.classes_.shape, "classes_")
        _demand((estimator.classes_[1:] > estimator.classes_[:-1]).all(), "classes_")
