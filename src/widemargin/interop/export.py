"""Writing a model for other programs."""

from typing import Literal

from sklearn.base import BaseEstimator

from widemargin.estimators.base import plain_estimator
from widemargin.interop.libsvm.model import write_libsvm_model
from widemargin.storage.atomic import StrPath, replacing
from widemargin.tables.preprocessing import table_steps


def export(model: BaseEstimator, path: StrPath, format: Literal["onnx", "libsvm"] = "onnx") -> None:
    """Write a fitted model as an ONNX graph, preprocessing included, or as a LIBSVM model file.

    Raises
    ------
    ValueError
        If the format cannot hold some part of the model, which the message names.
    ImportError
        For ONNX, without the extra ``widemargin[onnx]``.
    """
    if format == "libsvm":
        if table_steps(model) or getattr(getattr(model, "preprocessor_", None), "scale", "none") != "none":
            part = "a table's preprocessing; use ONNX" if table_steps(model) else "scaling; fit with --scale none"
            raise ValueError(f"a LIBSVM model file cannot hold {part}")
        plain = plain_estimator(model)
        if hasattr(model, "classes_") and (model.classes_ != plain.classes_).any():
            raise ValueError("a LIBSVM model file cannot hold labels other than integers")
        return write_libsvm_model(plain, path, first_index=getattr(model, "first_index_", 1))
    if format != "onnx":
        raise ValueError(f"format must be 'onnx' or 'libsvm', not {format!r}")
    try:
        from widemargin.interop.onnx.model import onnx_model
    except ModuleNotFoundError as error:
        raise ImportError("export to ONNX needs: pip install 'widemargin[onnx]'") from error
    content = onnx_model(model).SerializeToString()
    with replacing(path) as stream:
        stream.write(content)
    return None
