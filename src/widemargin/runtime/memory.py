"""How much memory a job may use, and arrays laid out for SIMD."""

import ctypes
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from widemargin.runtime.compiler import Array

MEGABYTE = 2**20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    """What this process can still allocate, within the machine's memory and any container or address limit."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no such limit, or "max"
            room.append(int(Path(path).read_text()) - used.rss)
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room.append(limit - used.vms)
    return max(MEGABYTE, int(min(room)))


def default_budget() -> int:
    """A quarter to a half of what is available. A power of two, so that it seldom differs between runs."""
    return 1 << (available_bytes().bit_length() - 2)


def require(size: float, purpose: str) -> None:
    """Refuse, before allocating, what cannot fit."""
    if size > 64 * MEGABYTE and size > (room := available_bytes()):
        raise MemoryError(f"{purpose} needs {size / 2**30:,.2f} GiB, and {room / 2**30:,.2f} GiB is available.")


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array that starts on a cache line."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64)
