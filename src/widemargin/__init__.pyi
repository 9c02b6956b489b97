# The public names. Type checkers read this file, and so does __init__.py, which needs one import on each line.
from widemargin import plot as plot
from widemargin.auto.estimator import AutoSVM as AutoSVM
from widemargin.backends.dask.cluster import ClusterError as ClusterError
from widemargin.backends.dask.cluster import on_cluster as on_cluster
from widemargin.estimators.linear import LinearSVC as LinearSVC
from widemargin.estimators.linear import LinearSVR as LinearSVR
from widemargin.estimators.novelty import OneClassSVM as OneClassSVM
from widemargin.estimators.svc import SVC as SVC
from widemargin.estimators.svc import MaxMarginClassifier as MaxMarginClassifier
from widemargin.estimators.svc import NuSVC as NuSVC
from widemargin.estimators.svr import SVR as SVR
from widemargin.estimators.svr import NuSVR as NuSVR
from widemargin.interop.export import export as export
from widemargin.interop.libsvm.model import read_libsvm_model as read_libsvm_model
from widemargin.interop.libsvm.model import write_libsvm_model as write_libsvm_model
from widemargin.report.comparison import compare as compare
from widemargin.runtime.errors import DegenerateModelWarning as DegenerateModelWarning
from widemargin.runtime.errors import FileFormatError as FileFormatError
from widemargin.runtime.errors import IndefiniteKernelWarning as IndefiniteKernelWarning
from widemargin.runtime.errors import NotSeparableError as NotSeparableError
from widemargin.runtime.errors import PrecisionError as PrecisionError
from widemargin.selection.cv import SVCCV as SVCCV
from widemargin.selection.cv import SVRCV as SVRCV
from widemargin.selection.path import regularization_path as regularization_path
from widemargin.storage.model_file import load as load
from widemargin.storage.model_file import save as save
from widemargin.tables.preprocessing import TablePreprocessor as TablePreprocessor

__version__: str
