"""Support vector machines that fit fast and prove their answer optimal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widemargin import plot as plot
    from widemargin.estimators.auto import AutoSVM as AutoSVM
    from widemargin.estimators.cv import SVCCV as SVCCV
    from widemargin.estimators.cv import SVRCV as SVRCV
    from widemargin.estimators.linear import LinearSVC as LinearSVC
    from widemargin.estimators.linear import LinearSVR as LinearSVR
    from widemargin.estimators.novelty import OneClassSVM as OneClassSVM
    from widemargin.estimators.path import regularization_path as regularization_path
    from widemargin.estimators.preprocessing import TablePreprocessor as TablePreprocessor
    from widemargin.estimators.svc import SVC as SVC
    from widemargin.estimators.svc import MaxMarginClassifier as MaxMarginClassifier
    from widemargin.estimators.svc import NuSVC as NuSVC
    from widemargin.estimators.svr import SVR as SVR
    from widemargin.estimators.svr import NuSVR as NuSVR
    from widemargin.formats.export import export as export
    from widemargin.formats.libsvm_model import read_libsvm_model as read_libsvm_model
    from widemargin.formats.libsvm_model import write_libsvm_model as write_libsvm_model
    from widemargin.formats.model_file import load as load
    from widemargin.formats.model_file import save as save
    from widemargin.report.comparison import compare as compare
    from widemargin.runtime.cluster import ClusterError as ClusterError
    from widemargin.runtime.cluster import on_cluster as on_cluster
    from widemargin.runtime.errors import FileFormatError as FileFormatError
    from widemargin.runtime.errors import IndefiniteKernelWarning as IndefiniteKernelWarning
    from widemargin.runtime.errors import NotSeparableError as NotSeparableError

__version__ = "0.1.0"

# Each name is imported when first used, so that the command line starts without NumPy, Numba or scikit-learn.
_HOMES = {
    "estimators.auto": ("AutoSVM",),
    "estimators.preprocessing": ("TablePreprocessor",),
    "formats.export": ("export",),
    "estimators.cv": ("SVCCV", "SVRCV"),
    "estimators.path": ("regularization_path",),
    "estimators.linear": ("LinearSVC", "LinearSVR"),
    "estimators.novelty": ("OneClassSVM",),
    "estimators.svc": ("SVC", "NuSVC", "MaxMarginClassifier"),
    "estimators.svr": ("SVR", "NuSVR"),
    "formats.libsvm_model": ("read_libsvm_model", "write_libsvm_model"),
    "formats.model_file": ("save", "load"),
    "report.comparison": ("compare",),
    "runtime.cluster": ("ClusterError", "on_cluster"),
    "runtime.errors": ("FileFormatError", "IndefiniteKernelWarning", "NotSeparableError"),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("widemargin.plot")
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"widemargin.{home}"), name))
    raise AttributeError(f"module 'widemargin' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
