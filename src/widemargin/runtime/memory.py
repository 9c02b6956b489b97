"""How much memory a job may use, and arrays laid out for SIMD."""

import ctypes
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
import psutil
from numpy.typing import DTypeLike

from widemargin.runtime.compiler import Array

MEGABYTE = 2**20
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's control group and of every group above it, in cgroup versions 2 and 1."""
    groups: dict[str, str] = {}
    with suppress(OSError, ValueError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path)
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        group = PurePosixPath(groups.get(controller, "").lstrip("/"))
        for folder in (group, *group.parents):  # A container may see its own group as the root.
            with suppress(OSError, ValueError):  # The file is missing, or says "max".
                yield int((CGROUP_ROOT / controller / folder / name).read_text())


def available_bytes() -> int:
    """What this process can still allocate, within the machine's memory and any cgroup or address limit."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, *(limit - used.rss for limit in _cgroup_limits())]
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room.append(limit - used.vms)
    return max(MEGABYTE, int(min(room)))


def default_budget() -> int:
    """A quarter to a half of what is available. It is a power of two, so that it seldom differs between runs."""
    return 1 << (available_bytes().bit_length() - 2)


def require(size: float, purpose: str) -> None:
    """Raise MemoryError, before anything is allocated, if so many bytes cannot fit."""
    if size > 64 * MEGABYTE and size > (room := available_bytes()):
        raise MemoryError(f"{purpose} needs {size / 2**30:,.2f} GiB, and {room / 2**30:,.2f} GiB is available.")


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array that starts on a cache line."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64)
