"""Opening data files, compressed or not, and saying what is wrong with them."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import chardet

from widemargin.runtime.errors import FileFormatError
from widemargin.runtime.text import quoted
from widemargin.storage.atomic import StrPath, replacing

LONGEST_LINE = 2**26  # This many characters hold a row of two million features.

_COMPRESSIONS: dict[str, tuple[bytes, ModuleType]] = {
    ".gz": (b"\x1f\x8b", gzip),
    ".bz2": (b"BZh", bz2),
    ".xz": (b"\xfd7zXZ", lzma),
}
# A few accents cannot tell one single-byte code page from another, so the others have to be asked for by name.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_BUFFER_BYTES = 2**20


def refusal(path: StrPath, cause: str, place: str = "") -> FileFormatError:
    """The one-line error for a file that cannot be read."""
    return FileFormatError(f"{path}{place and ', '}{place}: {cause}")


@dataclass(frozen=True)
class _Copy:
    """A path that opens a temporary copy, but appears in messages under the original's name."""

    original: str
    copy: Path

    def __fspath__(self) -> str:
        return str(self.copy)

    def __str__(self) -> str:
        return self.original


@contextmanager
def rereadable(path: StrPath) -> Iterator[StrPath]:
    """The path itself; or for a pipe, or "-" for standard input, that of a temporary copy."""
    if str(path) != "-" and not Path(path).is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        source = sys.stdin.buffer if str(path) == "-" else stack.enter_context(Path(path).open("rb"))
        with (copy := Path(folder, "input")).open("wb") as sink:
            shutil.copyfileobj(source, sink)
        yield _Copy("standard input" if str(path) == "-" else str(path), copy)


@contextmanager
def open_bytes(path: StrPath) -> "Iterator[io.BufferedReader[Any]]":
    """A file's contents, decompressed if they begin as gzip, bzip2 or xz does, whatever the file is named."""
    with io.BufferedReader(io.FileIO(os.fspath(path)), _BUFFER_BYTES) as stream:
        module = next((module for magic, module in _COMPRESSIONS.values() if stream.peek().startswith(magic)), None)
        if module is None:
            yield stream
            return
        try:
            with io.BufferedReader(module.open(stream), _BUFFER_BYTES) as unpacked:
                yield unpacked
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise refusal(path, f"the archive is truncated or damaged ({error})") from None


@contextmanager
def decoding(
    stream: io.BufferedReader, path: StrPath, encoding: str | None = None, errors: str = "strict"
) -> Iterator[IO[str]]:
    """The stream as text in which every line ends in a line feed."""
    if not encoding:
        encoding = chardet.detect(stream.peek(), max_bytes=_BUFFER_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise refusal(path, "this is not a text file, or its encoding has to be stated")
    try:
        with io.TextIOWrapper(stream, encoding, errors) as text:
            yield text
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise refusal(path, f"there is no text encoding {quoted(encoding)}") from None
    except UnicodeError:
        raise refusal(path, f"not all of the file is {encoding} text; state its encoding") from None


def whole_lines(stream: IO[str], path: StrPath, size: int) -> Iterator[tuple[int, str]]:
    """Blocks of about `size` characters that end where a line does, each with the number of its first line."""
    line = 1
    while block := stream.read(min(size, LONGEST_LINE)):
        rest = stream.readline(LONGEST_LINE)
        last_line = line + block.count("\n")
        if len(rest) == LONGEST_LINE:
            raise refusal(path, f"the line is longer than {LONGEST_LINE:,} characters", f"line {last_line}")
        yield line, block + rest
        line = last_line + 1


@contextmanager
def open_output(path: StrPath) -> Iterator[IO[bytes]]:
    """Like `replacing`, and compressed if the name ends in .gz, .bz2 or .xz."""
    with replacing(path) as stream, ExitStack() as stack:
        compression = _COMPRESSIONS.get(Path(path).suffix.lower())
        yield stack.enter_context(compression[1].open(stream, "wb")) if compression else stream
