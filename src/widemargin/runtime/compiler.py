"""The decorators that compile our functions with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import PassManager
from numba.extending import register_jitable
from numpy.typing import DTypeLike, NDArray

from widemargin.runtime.code_cache import CodeCache

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., object])

# Our compiled code is plain loops. It has no closures, comprehensions, `with` blocks or array expressions, and LLVM
# does its inlining. So these of Numba's passes would find nothing to do, and they take a fifteenth of a compilation.
UNUSED_PASSES = {
    "annotate_types",
    "inline_closure_likes",
    "inline_inlinables",
    "inline_overloads",
    "literal_unroll",
    "make_function_op_code_to_jit_function",
    "nopython_rewrites",
    "with_lifting",
}


class _ShortPipeline(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[PassManager]:
        [pipeline] = super().define_pipelines()
        pipeline.passes = [entry for entry in pipeline.passes if entry[0].name() not in UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]


# Division by zero gives inf, as in NumPy. Nothing calls our functions through a C pointer, so no wrapper is built.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _ShortPipeline}


def compiled(function: Function, **options: object) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk where a folder is writable."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    dispatcher._cache = CodeCache(function)
    return cast(Function, dispatcher)


def summing(function: Function) -> Function:
    """As `compiled`, but sums may be reordered so that they vectorise. The order is still the same on every run."""
    return compiled(function, fastmath={"reassoc", "contract"})


def inlined(function: Function) -> Function:
    """A helper of compiled functions, which is built into each of its callers."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def frozen(array: Array, dtype: DTypeLike | None = None) -> Array:
    """A contiguous, read-only view, so that every caller's array has the same compiled type."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
