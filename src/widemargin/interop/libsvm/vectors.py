"""The body of a LIBSVM model file: lines like those of a data file, with several coefficients in place of the label."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from scipy.sparse import csr_matrix, vstack

from widemargin.interop.libsvm.data import parse_rows
from widemargin.interop.libsvm.text import finite_numbers, split_lines
from widemargin.runtime.compiler import Array, compiled
from widemargin.runtime.errors import FileFormatError
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import refusal

_NEWLINE, _SPACE, _TAB = b"\n \t"


@compiled
def _unfold(text: Array, ends: Array, width: int, used: Array) -> None:
    """Put each coefficient at the start of a line, so that it reads as a label. Marks the lines that are not blank."""
    position = 0
    for line in range(ends.size):
        breaks, in_word = width - 1, False
        while position < ends[line] and (breaks > 0 or not used[line]):
            blank = text[position] == _SPACE or text[position] == _TAB
            if blank and in_word:
                text[position] = _NEWLINE
                breaks -= 1
            in_word = not blank
            used[line] |= in_word
            position += 1
        position = ends[line] + 1


def read_vectors(
    path: StrPath, blocks: Iterable[tuple[int, str]], width: int, total: int
) -> tuple[Array, csr_matrix, Array]:
    """The coefficients, the vectors and their line numbers. A false `total` cannot make it allocate more."""
    coefficients, vectors, numbers = [np.empty(0)], [csr_matrix((0, 1))], [np.empty(0, np.int64)]
    count = last = 0
    for first, text in blocks:
        characters = np.frombuffer(bytearray(text, "utf-8"), np.uint8)
        ends = np.flatnonzero(characters == _NEWLINE)
        last, used = first + ends.size - 1, np.zeros(ends.size, np.bool_)
        if text[text.rfind("\n") + 1 :].strip():
            raise refusal(path, "the file seems cut short; if it is whole, end it with a newline", f"line {last + 1}")
        _unfold(characters, ends, width, used)
        numbers.append(lines := first + np.flatnonzero(used))
        if count + lines.size > total:
            raise refusal(path, f"there are more vectors than total_sv, {total}", f"line {lines[total - count]}")
        if not lines.size:
            continue
        count, y = count + lines.size, np.empty(0)
        with suppress(FileFormatError):  # Its line number would be that of the unfolded text.
            X, y = parse_rows(characters.tobytes(), path, first, 0, vectors[-1].shape[1])
        if y.size != width * lines.size:
            raise _fault(path, first, text, width)
        coefficients.append(y)
        vectors.append(csr_matrix((X.data, X.indices, X.indptr[::width].copy()), (lines.size, X.shape[1])))
    if count < total:
        raise refusal(path, f"the file is cut short: it ends after {count} of {total} vectors", f"line {last}")
    for block in vectors:
        block.resize(block.shape[0], vectors[-1].shape[1])
    return np.concatenate(coefficients).reshape(total, width), vstack(vectors, format="csr"), np.concatenate(numbers)


def _fault(path: StrPath, first: int, text: str, width: int) -> Exception:
    """Go through a block that could not be read, to name the line."""
    rows = [""] * (text.count("\n") + 1)
    for number, words, _ in split_lines(first, text):
        if len(words) < width:
            return refusal(path, f"a vector begins with {width} coefficients, not {len(words)}", f"line {number}")
        finite_numbers(words[:width], path, number)
        rows[number - first] = " ".join(["0", *words[width:]])
    parse_rows("\n".join(rows).encode(), path, first, 0, 1)
    place = f"lines {first} to {first + len(rows) - 2}"
    return refusal(path, "the vectors must be plain ASCII numbers, with spaces or tabs between them", place)
