"""A model as JSON plus arrays. Only the classes named here can be rebuilt, and only from data."""

import dataclasses
import math
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse

from widemargin.estimators.validation import canonical
from widemargin.runtime.compiler import Array

# The name in the file -> the module that has the class today. These names, and the attributes of their
# instances, are the file format: to rename one, raise the version and add a migration in `model_file`.
CLASSES = {
    "Kernel": "widemargin.kernels.kernel",
    "Scheme": "widemargin.model.multiclass",
    "ListedScheme": "widemargin.interop.libsvm.order",
    **dict.fromkeys(("SVC", "NuSVC", "MaxMarginClassifier"), "widemargin.estimators.svc"),
    **dict.fromkeys(("SVR", "NuSVR"), "widemargin.estimators.svr"),
    **dict.fromkeys(("SVCCV", "SVRCV"), "widemargin.selection.cv"),
    "AutoSVM": "widemargin.auto.estimator",
    "SparseScaler": "widemargin.tables.sparse_scaling",
    **dict.fromkeys(("TablePreprocessor", "NumberColumn", "CategoryColumn"), "widemargin.tables.preprocessing"),
    **dict.fromkeys(("LinearSVC", "LinearSVR"), "widemargin.estimators.linear"),
    "OneClassSVM": "widemargin.estimators.novelty",
}
SPLITTERS = "sklearn.model_selection"
_SPLITTER_NAMES = ("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit", "ShuffleSplit")
CLASSES |= dict.fromkeys((*_SPLITTER_NAMES, "StratifiedShuffleSplit", "LeaveOneOut", "LeaveOneGroupOut"), SPLITTERS)
CLASSES |= dict.fromkeys(("GroupShuffleSplit", "PredefinedSplit", "LeavePOut", "LeavePGroupsOut"), SPLITTERS)


def _class(name: str) -> Any:
    return getattr(import_module(CLASSES[name]), name)


def encode(value: Any, arrays: list[Array], place: str = "the model") -> Any:
    """The value as JSON, in which anything but a scalar or a list is {kind: content}. Its arrays join `arrays`."""

    def each(values: Any) -> list[Any]:
        return [encode(item, arrays, place) for item in values]

    match value:
        case np.generic() if value.dtype.kind in "biufU":
            return encode(value.item(), arrays, place)
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else {"float": repr(value)}
        case list() | range():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case dict():
            return {"dict": [each(pair) for pair in value.items()]}
        case np.ma.MaskedArray():
            return {"masked": each((np.asarray(value.data), np.ma.getmaskarray(value)))}
        case np.ndarray() if value.dtype == object:
            return {"objects": [value.shape, each(value.reshape(-1))]}
        case np.ndarray():
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case scipy.sparse.csr_matrix() | scipy.sparse.csr_array():
            return {type(value).__name__: each((value.data, value.indices, value.indptr, value.shape))}
        case np.random.RandomState():
            return {"random": each(value.get_state())}
    name = type(value).__name__
    if name not in CLASSES or type(value) is not _class(name):
        raise TypeError(f"A model file holds only data, and {place} is {value!r}. Use pickle for such a model.")
    if dataclasses.is_dataclass(value):
        state = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        state = {key: item for key, item in (value.__getstate__() or {}).items() if key != "_sklearn_version"}
    return {name: {key: encode(item, arrays, f"its {key}") for key, item in state.items()}}


def decode(node: Any, arrays: list[Array]) -> Any:
    """The inverse of `encode`. A node that it could not have written raises some exception."""
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind in CLASSES:
        return _rebuild(_class(kind), {key: decode(item, arrays) for key, item in content.items()})
    content = decode(content, arrays)
    match kind:
        case "float":
            return float(content)
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
        case "masked":
            return np.ma.MaskedArray(*content)
        case "objects":
            return np.fromiter(content[1], object).reshape(content[0])
        case "array":
            return arrays[content]
        case "csr_matrix" | "csr_array":
            return canonical(getattr(scipy.sparse, kind)(tuple(content[:3]), content[3]))
        case "random":
            generator = np.random.RandomState()
            generator.set_state(tuple(content))
            return generator
    raise ValueError(f"it holds a {kind!r}, which this release does not know")


def _rebuild(owner: Any, state: dict[str, Any]) -> Any:
    if dataclasses.is_dataclass(owner):
        return owner(**state)  # type: ignore[operator]
    if not hasattr(owner, "_check_state"):
        instance = owner.__new__(owner)
        vars(instance).update(state)
        return instance
    estimator = owner()  # so that a parameter added since the file was written has its default
    vars(estimator).update(state)
    estimator._check_state()
    return estimator
