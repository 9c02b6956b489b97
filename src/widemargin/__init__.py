"""Support vector machines that fit fast and prove their answer optimal."""

import re
from importlib import import_module
from pathlib import Path

__version__ = "0.1.0"

# The stub beside this file lists the public names. Each is imported when it is first used, so that the command line
# starts without NumPy, Numba or scikit-learn.
_STUB = Path(__file__).with_suffix(".pyi").read_text()
_HOMES = {name: module for module, name in re.findall(r"from (widemargin\.\S+) import (\w+)", _STUB)}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name == "plot":
        return import_module("widemargin.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'widemargin' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(_HOMES[name]), name))


def __dir__() -> list[str]:
    return __all__
