"""Machine code kept on disk, in place of Numba's own cache.

Numba's cache watches only a function's own file, so a change to a callee leaves old code running, and it trusts what
it reads. Here each function and signature has one file, which starts with a checksum of its contents and of all that
the code was built from. A file that is stale or damaged fails the check, and is compiled and written again.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import llvmlite
import numba
import numpy as np
from numba.core.base import BaseContext
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

NOTICE = "widemargin: compiling for this processor. This takes a few seconds, and is kept for later runs."
HAS_COMPILED_CODE = re.compile(rb"\n(?:@compiled|@summing|@inlined|from numba|import numba)\b")
CHECKSUM_BYTES = 32


def _compiled_sources() -> dict[Path, bytes]:
    """Every file in the package that has compiled code, with its text. There are none if the source cannot be read."""
    with suppress(OSError):
        texts = ((path, path.read_bytes()) for path in sorted(Path(__file__).parents[1].rglob("*.py")))
        return {path: text for path, text in texts if HAS_COMPILED_CODE.search(text)}
    return {}


SOURCES = _compiled_sources()
STAMP = hashlib.sha256(b"".join(SOURCES.values())).hexdigest()[:16]


def _names(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return [*code.co_names, *inner]


def _constants(value: object, seen: set[object]) -> Iterator[object]:
    """The values that Numba freezes into a function and its callees. They may come from files with no compiled code."""
    value = getattr(value, "py_func", value)
    if isinstance(value, FunctionType) and value.__module__.startswith("widemargin.") and value not in seen:
        seen.add(value)
        names, scope = _names(value.__code__), value.__globals__
        used = [scope[name] for name in names if name in scope]
        modules = [vars(item) for item in used if isinstance(item, ModuleType) and "widemargin" in item.__name__]
        used += [module[name] for module in modules for name in names if name in module]
        yield value.__code__.co_code
        yield from _constants((*used, value.__defaults__), seen)
    elif isinstance(value, tuple | numba.types.BaseTuple):
        yield getattr(value, "fields", None)  # the type of a named tuple does not show the order of its fields
        for item in value:
            yield from _constants(item, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    else:
        yield value if isinstance(value, int | float | str | bytes | np.generic) else getattr(value, "_fields", None)


@cache
def _store() -> CompileResultCacheImpl:
    """Numba's choice of a writable folder, and its serialiser. Raises RuntimeError if no folder is writable."""
    return CompileResultCacheImpl(_compiled_sources)


@cache
def _announce() -> None:
    """Tell a person at a terminal, once, why there is a wait."""
    if sys.stderr is not None and sys.stderr.isatty():
        print(NOTICE, file=sys.stderr, flush=True)


class CodeCache(NullCache):  # type: ignore[misc]
    """The cache of one function. Whatever goes wrong with it costs a compilation, and nothing else."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def load_overload(self, signature: tuple[object, ...], context: BaseContext) -> CompileResult | None:
        context.refresh()
        with suppress(Exception):
            stored = self._path(signature, context).read_bytes()
            if stored[:CHECKSUM_BYTES] == self._checksum(signature, code := stored[CHECKSUM_BYTES:]):
                return _store().rebuild(context, pickle.loads(code))
        _announce()
        return None

    def save_overload(self, signature: tuple[object, ...], result: CompileResult) -> None:
        with suppress(OSError, RuntimeError):
            # If the source has changed since it was imported, this code may belong to neither version.
            unchanged = SOURCES and all(path.read_bytes() == text for path, text in SOURCES.items())
            if unchanged and _store().check_cachable(result):
                path, code = self._path(signature, result.target_context), dumps(_store().reduce(result))
                path.parent.mkdir(parents=True, exist_ok=True)
                for old in path.parent.glob("*.nb[ci]"):
                    if old == path or not old.name.startswith(STAMP):
                        with suppress(OSError):
                            old.unlink()
                path.write_bytes(self._checksum(signature, code) + code)

    def _path(self, signature: tuple[object, ...], context: BaseContext) -> Path:
        """Several processors and versions of Python may share the folder, so each has files of its own."""
        module, name = self._function.__module__, self._function.__qualname__
        variant = repr((module, name, signature, context.codegen().magic_tuple(), sys.implementation.cache_tag))
        digest = hashlib.sha256(variant.encode()).hexdigest()[:16]
        return Path(_store().locator.get_cache_path(), f"{STAMP}-{name.rpartition('.')[2]}-{digest}.nbc")

    def _checksum(self, signature: tuple[object, ...], code: bytes) -> bytes:
        inputs = STAMP, numba.__version__, llvmlite.__version__, *_constants((self._function, signature), set())
        return hashlib.sha256(repr((signature, inputs)).encode() + code).digest()
