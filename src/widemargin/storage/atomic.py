"""Writing a file so that it is either whole and new, or untouched."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Open a stream whose bytes replace `path` only if the block ends without an exception.

    An existing file keeps its permissions, and a symbolic link is written through. What cannot be renamed over, such
    as a pipe or ``/dev/stdout``, is written directly.
    An `OSError` names `path`, never the temporary file.
    """
    try:
        existing = Path(path).stat()
    except FileNotFoundError:
        existing = None
    if existing is not None and (direct := _open_directly(path, existing)):
        with direct:
            yield direct
        return

    target = Path(path).resolve()
    temporary = target.with_name(f".widemargin-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as stream:
            if existing is not None:
                if not os.access(target, os.W_OK):  # A rename would ignore the file's own protection.
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
                temporary.chmod(stat.S_IMODE(existing.st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def _open_directly(path: StrPath, existing: os.stat_result) -> BinaryIO | None:
    """A stream onto a standard output, pipe or device; None for an ordinary file."""
    for descriptor in (1, 2):
        with suppress(OSError):  # The descriptor may be closed.
            if os.path.samestat(existing, os.fstat(descriptor)):
                # Sharing the descriptor keeps its position, so that a shell's `>>` still appends.
                return os.fdopen(os.dup(descriptor), "wb")
    return None if stat.S_ISREG(existing.st_mode) else Path(path).open("wb")
