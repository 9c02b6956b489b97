"""Checks that the parts of a loaded or edited model fit together. Compiled code trusts their shapes and types."""

import numpy as np
import scipy.sparse

from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array


def demand(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"The model's part {part!r} does not fit the rest of it.")


def check_numbers(array: Matrix, shape: tuple[int, ...], part: str, may_be_sparse: bool = False) -> None:
    values = array.data if may_be_sparse and scipy.sparse.issparse(array) else array
    demand(isinstance(values, np.ndarray) and array.shape == shape, part)
    demand(values.dtype == np.float64 and np.isfinite(values).all(), part)


def check_counts(array: Array, size: int, below: int, part: str) -> None:
    demand(isinstance(array, np.ndarray) and array.shape == (size,) and array.dtype.kind == "i", part)
    demand(not size or 0 <= array.min() <= array.max() < below, part)
