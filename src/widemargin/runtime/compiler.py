"""The one Numba decorator."""

import gc
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

NOTICE = "widemargin: compiling for this processor. This takes a few seconds, and is kept for later runs."


def compiled(function: Function, **options: Any) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk where a folder is writable.

    The disk cache watches only the function's own file, so one that calls into others must be `linked`.
    The exceptions are `runtime.lanes` and `runtime.sums`: after editing them, delete the `__pycache__` folders.
    """
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # nowhere to write
        return cast(Function, numba.njit(**options)(function))


def linked(function: Function) -> Function:
    """As `compiled`, for a function that calls others in its folder: a change there gives its cache a new name."""
    sources = sorted(Path(function.__code__.co_filename).parent.glob("*.py"))
    function.__qualname__ += f"_{zlib.crc32(b''.join(map(Path.read_bytes, sources))):08x}"
    return compiled(function)


def summing(function: Function) -> Function:
    """As `compiled`, with leave to reorder sums so that they vectorise. The order is still the same on every run."""
    return compiled(function, fastmath={"reassoc", "contract"})


def inlined(function: Function) -> Function:
    """A step of a compiled function, built into it."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))


def frozen(array: Array, dtype: Any = None) -> Array:
    """A contiguous, read-only view, so that every caller's array has the same compiled type."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


class _Watcher(event.Listener):  # type: ignore[misc]
    """While our code compiles: tells a person at a terminal why, once, and rests the cycle collector.

    Its searches through everything imported would add a tenth to the time. Numba compiles under one lock.
    """

    announced = False
    resting_for: Any = None

    def on_start(self, happening: Any) -> None:
        if not str(happening.data["dispatcher"].py_func.__module__).startswith("widemargin."):
            return
        if not self.announced and sys.stderr is not None and sys.stderr.isatty():
            self.announced = True
            print(NOTICE, file=sys.stderr, flush=True)
        if gc.isenabled():
            self.resting_for = happening.data
            gc.disable()

    def on_end(self, happening: Any) -> None:
        if happening.data is self.resting_for:
            self.resting_for = None
            gc.enable()


event.register("numba:compile", _Watcher())
