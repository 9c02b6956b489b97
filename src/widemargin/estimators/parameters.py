"""What each parameter may be, and its documentation: both once, for all the estimators."""

import inspect
import math
import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils import metaestimators

from widemargin.kernels.kernel import NAMES
from widemargin.runtime.compiler import Function
from widemargin.storage.schema import Stored

Class = TypeVar("Class", bound=type[Stored])


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value."""


@dataclass(frozen=True)
class Rule:
    kind: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.kind} or {other.kind}", lambda value: self.accepts(value) or other.accepts(value))


def number(kind: str, test: Callable[[Any], bool], base: type = Real) -> Rule:
    return Rule(kind, lambda value: isinstance(value, base) and test(value))


def one_of(*options: str) -> Rule:
    return Rule("{" + ", ".join(map(repr, options)) + "}", lambda value: isinstance(value, str) and value in options)


NONE = Rule("None", lambda value: value is None)
FLAG = Rule("bool", lambda value: isinstance(value, bool | np.bool_))
POSITIVE = number("float > 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = number("float >= 0", lambda value: 0 <= value < math.inf)


def grid(each: Rule) -> Rule:
    def accepts(values: Any) -> bool:
        listed = isinstance(values, list | tuple | range | np.ndarray)
        return listed and np.ndim(values) == 1 and len(values) > 0 and all(map(each.accepts, values))

    return Rule(f"a list of {each.kind}", accepts) | NONE


PARAMETERS: dict[str, tuple[Rule, str]] = {
    "C": (
        number("float > 0", lambda value: value > 0),
        "The price of a unit of slack. A smaller C regularises more; `inf` allows no slack at all.",
    ),
    "nu": (
        number("float in (0, 1]", lambda value: 0 < value <= 1),
        "At most this share of the rows are margin errors, and at least this share are support vectors.",
    ),
    "budget": (NOT_NEGATIVE, "The total slack allowed, as distance in feature space. 0 is the hard margin."),
    "epsilon": (NOT_NEGATIVE, "Half the width of the tube within which errors cost nothing."),
    "Cs": (grid(POSITIVE), "The values of C to try. None searches a range that the data suggests."),
    "gammas": (grid(NOT_NEGATIVE), "The values of gamma to try. None searches a range that the data suggests."),
    "epsilons": (grid(NOT_NEGATIVE), "The values of epsilon to try. None searches a range that the targets suggest."),
    "cv": (Rule("int, splitter or iterable of splits", lambda value: True), "The folds, as for `GridSearchCV`."),
    "scoring": (
        Rule("str", lambda value: isinstance(value, str)) | Rule("callable", callable) | NONE,
        "A scikit-learn scorer or its name. None is accuracy, or R² for regression.",
    ),
    "kernel": (
        one_of(*NAMES) | Rule("callable", callable),
        "A callable takes two sets of rows and returns their block of kernel values.",
    ),
    "degree": (number("int >= 0", lambda value: 0 <= value < 2**31, Integral), "Of the polynomial kernel."),
    "gamma": (
        one_of("scale", "auto") | NOT_NEGATIVE,
        "The kernel's coefficient. 'scale' is 1 / (n_features * X.var()), without a few wild values that "
        "inflate that variance a thousandfold. 'auto' is 1 / n_features.",
    ),
    "coef0": (number("float", math.isfinite), "The constant of the polynomial and sigmoid kernels."),
    "shrinking": (FLAG, "Whether to set aside rows that have settled. It changes the time, not the answer."),
    "probability": (
        FLAG,
        "Whether to calibrate probabilities. The label is then the class with the greatest weight times probability.",
    ),
    "tol": (POSITIVE, "The largest violation of the optimality conditions to accept."),
    "cache_size": (POSITIVE | NONE, "A bound on working memory, in MB. None follows the memory available."),
    "class_weight": (
        Rule("dict", lambda value: isinstance(value, dict)) | one_of("balanced") | NONE,
        "The cost of an error on each class. 'balanced' gives every class the same total.",
    ),
    "verbose": (FLAG | number("int", lambda value: value >= 0, Integral), "Whether to show a progress bar."),
    "max_iter": (
        number("int >= -1", lambda value: value >= -1, Integral),
        "The most solver steps for each problem, or -1 for no limit.",
    ),
    "max_time": (POSITIVE | NONE, "Seconds after which to stop improving, and certify the model reached."),
    "decision_function_shape": (one_of("ovr", "ovo"), "One score for each class, or one for each pair."),
    "break_ties": (
        FLAG,
        "Whether tied votes go to the top score. False gives them to the first class, as LIBSVM does.",
    ),
    "multi_class": (one_of("ovo", "ovr"), "Train each pair of classes, or each class against the rest."),
    "random_state": (
        number("int", lambda value: 0 <= value < 2**32, Integral)
        | Rule("RandomState", lambda value: isinstance(value, np.random.RandomState))
        | NONE,
        "Draws the folds that calibrate probabilities, and any landmarks; nothing else is random. None fixes them.",
    ),
    "n_components": (
        number("int >= 1", lambda value: value >= 1, Integral) | NONE,
        "Train an approximate model on this many landmarks. `tol` then bounds its duality gap, as a share of its "
        "objective, and `kkt_violation_` reports that share. None is exact.",
    ),
    "device": (
        one_of("cpu", "cuda"),
        "Where kernel values are computed. A fit on 'cuda' needs a GPU; its model predicts on one if there is one.",
    ),
    "warm_start": (FLAG, "Whether to start from the last fit's solution, matching rows by their content."),
    "n_jobs": (
        number("int other than 0", lambda value: value != 0, Integral) | NONE,
        "Threads. None means every core that the process, joblib and threadpoolctl allow.",
    ),
}


def available_if(check: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """scikit-learn's decorator for a method that only some settings offer, with its type."""
    return cast(Callable[[Function], Function], metaestimators.available_if(check))


def _rules(owner: type) -> dict[str, tuple[Rule, str]]:
    """The rule and description of each parameter. Those in a class's `_own_parameters` replace the usual ones."""
    return PARAMETERS | getattr(owner, "_own_parameters", {})


def check_parameters(estimator: Stored, only: Collection[str] = ()) -> None:
    rules = _rules(type(estimator))
    for name, default in estimator._defaults.items():
        value = getattr(estimator, name, default)
        if value is not default and (not only or name in only) and not (rule := rules[name][0]).accepts(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {rule.kind}. Got {value!r} instead."
            )


def documented(owner: Class) -> Class:
    """Put the Parameters section, and the attributes that the base classes list, in a class's docstring."""
    lines = ["Parameters", "----------"]
    for name, default in owner._defaults.items():
        rule, text = _rules(owner)[name]
        lines += [f"{name} : {rule.kind}, default={default!r}", textwrap.indent(textwrap.fill(text, 100), "    ")]
    summary, heading = inspect.cleandoc(owner.__doc__ or ""), "\n\nAttributes\n----------\n"
    inherited = (
        inspect.cleandoc(base.__doc__ or "") for base in owner.__mro__ if base.__module__.startswith("widemargin")
    )
    attributes = "\n".join(text.partition(heading)[2] for text in inherited if heading in text)
    owner.__doc__ = summary.partition(heading)[0] + "\n\n" + "\n".join(lines) + heading + attributes
    return owner
