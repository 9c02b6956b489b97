"""From version 1 of the model file, which held each object's attributes under their own names, to version 2."""

import math
from typing import Any

import numpy as np

from widemargin.storage.encoding import SPLITTERS, splitter_class
from widemargin.storage.schema import ESTIMATORS, Fields, class_named, default_parameters, keys_of

_HOLD_OBJECTS = ("cv", "best_estimator_", "estimator_", "preprocessor_")
_NOW_DERIVED = ("shape_fit_", "fit_status_", "offset_", "C_")


def from_version_1(node: dict[str, Fields]) -> Any:
    ((name, state),) = node.items()
    if name in SPLITTERS:
        splitter = splitter_class(name)
        return splitter(**{key: state[key] for key in default_parameters(splitter) if key in state})
    if name not in ESTIMATORS:  # Columns and scalers are as they were.
        return node
    old = {
        key: from_version_1(item) if key in _HOLD_OBJECTS and isinstance(item, dict) else item
        for key, item in state.items()
    }
    if "intercept_" in old:
        old["fitted_model_"] = _kernel_model(old) if "_kernel" in old else _linear_model(old)
    parameters = {key: old.pop(key) for key in class_named(name)._defaults if key in old}
    fields = {key: old.pop(attribute) for key, attribute in keys_of(name).items() if attribute in old}
    extras = {key: item for key, item in old.items() if key not in _NOW_DERIVED and not key.startswith("_")}
    return {name: {"parameters": parameters, "extras": extras, **fields}}


def _kernel_model(old: Fields) -> Fields:
    names = {"kernel": "_kernel", "support": "support_", "vectors": "support_vectors_", "coefficients": "dual_coef_"}
    names |= {"bounds": "_bounds", "keys": "_support_keys", "normals": "_normals"}
    fields = {key: old.pop(attribute) for key, attribute in names.items()}
    fields |= {"rows": old["shape_fit_"][0], "is_approximate": old.pop("is_approximate_", False)}
    return {"KernelModel": fields | _shared(old)}


def _linear_model(old: Fields) -> Fields:
    normals = old.pop("coef_")
    return {"LinearModel": {"normals": normals[None] if normals.ndim == 1 else normals} | _shared(old)}


def _shared(old: Fields) -> Fields:
    certificate = {
        "stop": old.pop("stop_reason_"),
        "steps": np.atleast_1d(old.pop("n_iter_")),
        "tolerance": old.get("_tolerance", 0.0),
        "gap": old.pop("duality_gap_"),
        "violation": old.pop("kkt_violation_", math.nan),
        "objective": old.pop("objective_", math.nan),
    }
    fields = {"features": old["n_features_in_"], "intercepts": old.pop("intercept_"), "margins": old.pop("margin_")}
    fields |= {"support_counts": old.pop("n_support_"), "certificate": {"Certificate": certificate}}
    if "_scheme" not in old:
        return fields
    (scheme,) = old["_scheme"].values()
    # The sigmoids of version 1 already include the class weights, so the model has no costs.
    decision = {
        "classes": old.pop("classes_"),
        "strategy": scheme["strategy"],
        "class_weights": old.pop("class_weight_"),
        "present": old["_present"],
        "break_ties": old["_break_ties"],
        "sigmoids": old["_sigmoids"],
        "listed": np.array(scheme["order"]) if "order" in scheme else None,
    }
    return fields | {"decision": {"Decision": decision}}
