"""The models that `AutoSVM` and the command line know by name. No library is imported until a model is built."""

import inspect
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from widemargin.tables import TaskName

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

Parameters = dict[str, Any]  # An estimator's parameters, by name.


class Entry(NamedTuple):
    """A model, whose class is given by its public name."""

    estimator: str
    task: TaskName
    tuned: tuple[str, ...] = ()  # The parameters that a search chooses.


MODELS = {  # The first model of each task is its default.
    "svc": Entry("SVC", "classification", ("C", "gamma")),
    "nu-svc": Entry("NuSVC", "classification", ("nu", "gamma")),
    "max-margin": Entry("MaxMarginClassifier", "classification"),
    "linear-svc": Entry("LinearSVC", "classification", ("C",)),
    "svr": Entry("SVR", "regression", ("C", "gamma", "epsilon")),
    "nu-svr": Entry("NuSVR", "regression", ("C", "gamma")),
    "linear-svr": Entry("LinearSVR", "regression", ("C",)),
    "one-class": Entry("OneClassSVM", "novelty"),
}


def stated_task(model: str | None, task: TaskName | None) -> TaskName | None:
    """The task that was stated, or that the stated model implies; None if the target must decide."""
    if model is not None and model not in MODELS:
        raise ValueError(f"There is no model {model!r}; choose from {', '.join(MODELS)}.")
    if task is not None and task not in {entry.task for entry in MODELS.values()}:
        raise ValueError(f"The task must be 'classification', 'regression' or 'novelty', not {task!r}.")
    if model is not None and task not in (None, MODELS[model].task):
        raise ValueError(f"The model {model} is for {MODELS[model].task}, not {task}.")
    return task if model is None else MODELS[model].task


def default_model(task: TaskName) -> str:
    return next(name for name, entry in MODELS.items() if entry.task == task)


def usable_parameters(estimator: "BaseEstimator") -> Parameters:
    """An estimator's parameters, without those that its kernel has no use for."""
    from widemargin.kernels.kernel import WITH_GAMMA

    users = {"gamma": WITH_GAMMA, "degree": ("poly",), "coef0": ("poly", "sigmoid")}
    parameters = estimator.get_params(deep=False)
    return {name: value for name, value in parameters.items() if name not in users or estimator.kernel in users[name]}


def build(model: str, parameters: Parameters) -> "BaseEstimator":
    """The unfitted estimator. A parameter that it would ignore is an error."""
    from widemargin.estimators.parameters import check_parameters

    owner = getattr(import_module("widemargin"), MODELS[model].estimator)
    if unknown := sorted(parameters.keys() - inspect.signature(owner).parameters.keys()):
        raise ValueError(f"The model {model} has no parameter {unknown[0]}.")
    check_parameters(estimator := owner(**parameters))
    if parameters.get("kernel") == "precomputed":
        raise ValueError("A precomputed kernel needs SVC or SVR itself, or `widemargin libsvm train -t 4`.")
    if idle := sorted(parameters.keys() - usable_parameters(estimator).keys()):
        raise ValueError(f"The {estimator.kernel} kernel has no parameter {idle[0]}.")
    return estimator
