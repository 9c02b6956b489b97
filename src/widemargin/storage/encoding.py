"""Records and their values as JSON plus arrays. Decoding gives only data, and scikit-learn's splitters."""

import math
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse

from widemargin.kernels.sparse import canonical
from widemargin.runtime.compiler import Array
from widemargin.storage.schema import default_parameters, fields_of, is_record

Json = Any

SPLITTERS = (
    *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit", "PredefinedSplit"),
    *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit"),
    *("LeaveOneOut", "LeaveOneGroupOut", "LeavePOut", "LeavePGroupsOut"),
)


def splitter_class(name: str) -> type:
    if name not in SPLITTERS:
        raise ValueError(f"it holds a {name!r}, which this release does not know")
    return getattr(import_module("sklearn.model_selection"), name)  # type: ignore[no-any-return]


def encode(value: object, arrays: list[Array], place: str = "the model") -> Json:
    """The value as JSON, in which anything but a scalar or a list is {kind: content}. Its arrays join `arrays`."""

    def each(values: Iterable[object]) -> list[Json]:
        return [encode(item, arrays, place) for item in values]

    def named(fields: dict[str, object]) -> Json:
        return {key: encode(item, arrays, f"its {key}") for key, item in fields.items()}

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
    if name in SPLITTERS and type(value) is splitter_class(name):
        parameters = {key: getattr(value, key) for key in default_parameters(type(value))}
        return {"splitter": [name, {"fields": named(parameters)}]}
    if not is_record(value):
        raise TypeError(f"A model file holds only data, and {place} is {value!r}. Use pickle for such a model.")
    fields = fields_of(value)
    groups = {group: fields.pop(group, {}) for group in ("parameters", "extras")}
    groups["extras"] = {key: item for key, item in groups["extras"].items() if not key.startswith("_")}
    return {name: {group: {"fields": named(items)} for group, items in groups.items() if items} | named(fields)}


def decode(node: Json, arrays: dict[int, Array]) -> Any:
    """The values that `encode` wrote, with each record as {name: {key: value}}. Any other node raises an exception."""
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "fields" or (kind[:1].isupper() and isinstance(content, dict)):
        fields = {key: decode(item, arrays) for key, item in content.items()}
        return fields if kind == "fields" else {kind: fields}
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
            if content not in arrays:  # Many uses of one array could fill memory with copies.
                raise ValueError(f"it uses array {content} twice, or lacks it")
            return arrays.pop(content)
        case "csr_matrix" | "csr_array":
            return canonical(getattr(scipy.sparse, kind)(tuple(content[:3]), content[3]))
        case "random":
            generator = np.random.RandomState()
            generator.set_state(tuple(content))
            return generator
        case "splitter":
            return splitter_class(content[0])(**content[1])
    raise ValueError(f"it holds a {kind!r}, which this release does not know")
