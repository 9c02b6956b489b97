"""The schema that model files and pickles share: the records that there are, and the keys of each.

A record is written as {name: {key: value}}. The names and keys below are the format, which docs/model-file.md explains.
To rename an attribute, write its entry as "key=attribute", and no file changes. A new key needs a default, under which
earlier files predict as they did. Any other change needs a new version and a migration.
"""

import inspect
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

VERSION = 2

Fields = dict[str, Any]

_MODEL = "features intercepts margins certificate decision support_counts normals"
_INPUT = "n_features_in feature_names_in"
_SOURCE = "first_index validation best_params"  # what `widemargin fit` notes about its file and its search
_ESTIMATOR = f"model=fitted_model {_INPUT} {_SOURCE}"
_SEARCH = "estimator=best_estimator best_params best_score best_index cv_results held_out_scores n_splits"

# Plain records, each with its module. A key that is absent has the field's default.
RECORDS = {
    "KernelModel": (
        "model.kernel_model",
        f"{_MODEL} kernel rows support vectors coefficients bounds keys is_approximate "
        "training_scores outlier_share all_rows",
    ),
    "LinearModel": ("model.linear_model", _MODEL),
    "Kernel": ("kernels.kernel", "name gamma coef0 degree function"),
    "Certificate": ("model.base", "stop steps tolerance gap violation objective"),
    "Decision": ("model.decision", "classes strategy class_weights present break_ties sigmoids costs listed"),
    "NumberColumn": ("tables.preprocessing", "name kind fill centre spread low high"),
    "CategoryColumn": ("tables.preprocessing", "name kind categories exact spellings"),
    "SparseScaler": ("tables.sparse_scaling", "scale spreads bounds"),
}
# The public classes. Each also has its `parameters`. The attribute for a key ends in an underscore, and may be absent.
ESTIMATORS = {
    **dict.fromkeys(("SVC", "NuSVC", "MaxMarginClassifier", "SVR", "NuSVR", "OneClassSVM"), _ESTIMATOR),
    **dict.fromkeys(("LinearSVC", "LinearSVR"), _ESTIMATOR),
    **dict.fromkeys(("SVCCV", "SVRCV"), _SEARCH),
    "TablePreprocessor": f"columns {_INPUT}",
    "AutoSVM": f"task model_name=model target_name classes preprocessor estimator set_aside {_INPUT} {_SOURCE} "
    "file_kinds file_decimal",
}
_HOLD_RECORDS = ("model", "kernel", "certificate", "decision", "estimator", "preprocessor", "columns")


@cache
def keys_of(name: str) -> dict[str, str]:
    """Each key of a record, and the attribute that has its value."""
    entries, suffix = (RECORDS[name][1], "") if name in RECORDS else (ESTIMATORS[name], "_")
    return {entry.partition("=")[0]: entry.rpartition("=")[2] + suffix for entry in entries.split()}


def class_named(name: str) -> Any:
    if name not in RECORDS and name not in ESTIMATORS:
        raise ValueError(f"it holds a {name!r}, which this release does not know")
    return getattr(import_module(f"widemargin.{RECORDS[name][0]}" if name in RECORDS else "widemargin"), name)


def default_parameters(owner: type) -> Fields:
    return {name: parameter.default for name, parameter in inspect.signature(owner).parameters.items()}


def is_record(value: object) -> bool:
    name = type(value).__name__
    return (name in RECORDS or name in ESTIMATORS) and type(value) is class_named(name)


def fields_of(record: object) -> Fields:
    """A record's values by key. An estimator's attributes that the schema does not name are its `extras`."""
    if not isinstance(record, Stored):
        values = {key: getattr(record, attribute) for key, attribute in keys_of(type(record).__name__).items()}
        return {key: value for key, value in values.items() if value is not None}
    rest, keys = dict(vars(record)), record._keys
    fields: Fields = {"parameters": {name: rest.pop(name) for name in record._defaults if name in rest}}
    fields |= {key: rest.pop(attribute) for key, attribute in keys.items() if attribute in rest}
    return fields | ({"extras": rest} if rest else {})


def build(node: Mapping[str, Fields]) -> Any:
    """The record that a model file describes. An estimator is checked as a whole before it is returned."""
    ((name, fields),) = node.items()
    owner = class_named(name)
    if name in RECORDS:
        return owner(**_attributes(fields, keys_of(name)))
    if any(hasattr(owner, extra) or extra.startswith("_") for extra in fields.get("extras", ())):
        raise ValueError("its extras would replace a part of the estimator")
    estimator = owner.__new__(owner)
    estimator.__setstate__({"version": VERSION, **fields})
    estimator._check_loaded()
    return estimator


def _attributes(fields: Fields, keys: Mapping[str, str]) -> Fields:
    _refuse_unknown(fields, keys)
    return {keys[key]: _built(value) if key in _HOLD_RECORDS else value for key, value in fields.items()}


def _refuse_unknown(names: Mapping[str, object], known: Mapping[str, object]) -> None:
    if unknown := sorted(names.keys() - known.keys()):
        raise ValueError(f"it has a part {unknown[0]!r}, which this release does not know. Upgrade.")


def _built(value: object) -> object:
    return [*map(_built, value)] if isinstance(value, list) else build(value) if isinstance(value, dict) else value


def _plain(value: object) -> object:
    """Plain records as dictionaries, so that a pickle names none of their classes."""
    if isinstance(value, list):
        return [*map(_plain, value)]
    if type(value).__name__ not in RECORDS or not is_record(value):
        return value
    return {type(value).__name__: _plain_fields(value)}


def _plain_fields(record: object) -> Fields:
    return {key: _plain(value) if key in _HOLD_RECORDS else value for key, value in fields_of(record).items()}


class Stored:
    """A base for the classes in ESTIMATORS, which makes them pickle by the schema and under their public names."""

    _keys: Mapping[str, str] = {}
    _defaults: Mapping[str, object] = {}  # The public class's parameters. A user's subclass may list other ones.

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if cls.__name__ in ESTIMATORS and cls.__module__.startswith("widemargin."):
            cls.__module__, cls._keys, cls._defaults = "widemargin", keys_of(cls.__name__), default_parameters(cls)

    def _keep(self, parameters: Mapping[str, object]) -> None:
        """Store a constructor's `locals()`. scikit-learn wants each class to spell out its own signature."""
        vars(self).update({name: value for name, value in parameters.items() if name != "self"})

    def _check_loaded(self) -> None:
        """Raise ValueError unless the parts that came from a file fit together."""

    def __getstate__(self) -> Fields:
        return {"version": VERSION, **_plain_fields(self)}

    def __setstate__(self, state: Fields) -> None:
        fields, defaults = dict(state), dict(self._defaults)
        if (version := fields.pop("version", 1)) != VERSION:
            raise ValueError(
                f"This pickle has format version {version}, and this release reads {VERSION}. Unpickle it with the "
                "release that made it, and move it over with widemargin.save and widemargin.load."
            )
        parameters, extras = fields.pop("parameters"), fields.pop("extras", {})
        _refuse_unknown(parameters, defaults)
        vars(self).update(extras | defaults | parameters | _attributes(fields, self._keys))
