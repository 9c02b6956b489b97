"""Numbers and rows as the text of LIBSVM's files.

svm-scale's output is printed here, because Polars has no ``%g`` and is slower: see benchmarks/libsvm_text.py.
"""

import math
import re
from collections.abc import Generator, Iterator

import numpy as np
from scipy.sparse import csr_matrix

from widemargin.runtime.compiler import Array, compiled
from widemargin.runtime.text import quoted
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import decoding, open_bytes, refusal, whole_lines

BLOCK_CHARACTERS = 2**22
VALUES_PER_WRITE = 2**18
Integer = int | np.int64  # Compiled callers cast to int64, since a literal or another width compiles the callee again.

_NEWLINE, _SPACE, _COLON, _POINT, _PLUS, _MINUS, _ZERO, _SMALL_E = b"\n :.+-0e"
_LONGEST_PAIR = len("2147483646:-1.23456e-308 ")
_FIRST, _LATER = -1, -2  # These stand in place of an index for the numbers that begin a line.


def text_blocks(path: StrPath, size: int | None = None) -> Generator[tuple[int, str], None, None]:
    """A file in blocks of whole lines, each with the number of its first line."""
    # Only a comment may hold characters outside ASCII, so it does no harm to replace those that do not decode.
    with open_bytes(path) as source, decoding(source, path, errors="replace") as stream:
        yield from whole_lines(stream, path, size or BLOCK_CHARACTERS)


def split_lines(first: int, text: str) -> Iterator[tuple[int, list[str], int]]:
    """For each line of a block that is not blank: its number, its words, and where the next line starts."""
    for number, line in enumerate(re.finditer(r".*\n|.+", text), first):
        if words := line[0].split():
            yield number, words, line.end()


def finite_numbers(words: list[str], path: StrPath, line: int) -> list[float]:
    """The words as numbers, or a refusal that names the first word that is not a finite number."""
    numbers = []
    for word in words:
        try:
            numbers.append(float(word))
        except ValueError:
            numbers.append(math.nan)
        if not math.isfinite(numbers[-1]):
            raise refusal(path, f"expected a finite number but found {quoted(word)}", f"line {line}")
    return numbers


def shortest(number: float) -> str:
    """The fewest digits that read back exactly."""
    return repr(float(number) + 0.0).removesuffix(".0")


def exact_rows(leading: Array, X: csr_matrix) -> Iterator[bytes]:
    """Lines of each row's leading numbers and then its ``column:value`` pairs, in digits that read back exactly."""
    import polars as pl  # It formats floats several times faster than Python, but reading should not wait for it.

    count, width = leading.shape
    index, number = pl.col("index"), pl.col("number").cast(pl.String).str.strip_suffix(".0")
    before = pl.when(index == _FIRST).then(pl.lit("\n")).when(index == _LATER).then(pl.lit(" "))
    token = pl.concat_str(before.otherwise(pl.format(" {}:", index)), number)
    step = max(1, VALUES_PER_WRITE * count // (X.nnz + leading.size + 1))
    for start in range(0, count, step):
        block = X[start : start + step]
        places = np.repeat(block.indptr[:-1], width)
        indices = np.insert(block.indices, places, np.tile([_FIRST] + [_LATER] * (width - 1), block.shape[0]))
        numbers = np.insert(block.data, places, leading[start : start + step].ravel())
        text = pl.DataFrame({"index": indices, "number": numbers}).select(token.str.join("")).item()
        yield text[1:].encode() + b"\n"


def six_digits(values: Array) -> tuple[Array, Array]:
    """Each finite value as a signed integer of six digits (or 0), and the power of ten of its first digit."""
    with np.errstate(all="ignore"):
        powers = np.floor(np.log10(np.abs(values), where=values != 0, out=np.zeros_like(values)))
        shifted = values * 10.0 ** (5 - powers)
        digits = np.rint(shifted)
        # Python formats the values that are too near a tie, carry into a seventh digit, or are out of range.
        doubtful = np.flatnonzero(~((np.abs(shifted - digits) < 0.499999) & (np.abs(digits) < 1e6)))
    distinct, which = np.unique(values[doubtful], return_inverse=True)
    settled = np.array([f"{value:.5e}".replace(".", "").split("e") for value in distinct.tolist()], float)
    digits[doubtful], powers[doubtful] = settled.reshape(-1, 2)[which].T
    return digits.astype(np.int32), powers.astype(np.int32)


@compiled
def _put_digits(text: Array, at: Integer, number: Integer, least: Integer, decimals: Integer) -> Integer:
    """Write at least `least` digits, with a point before the last `decimals`. Returns the position after them."""
    count, limit = 1, 10
    while number >= limit or count < least:
        count, limit = count + 1, limit * 10
    end = position = at + count + (decimals > 0)
    for written in range(count):
        if written == decimals > 0:
            position -= 1
            text[position] = _POINT
        position -= 1
        text[position] = _ZERO + number % 10
        number //= 10
    return end


@compiled
def _put_rows(labels: Array, starts: Array, columns: Array, digits: Array, powers: Array, text: Array) -> int:
    at: Integer = np.int64(0)
    read = np.int64(0)
    for row in range(starts.size - 1):
        while True:
            text[at] = labels[read]
            at, read = at + 1, read + 1
            if labels[read - 1] == _SPACE:
                break
        for entry in range(starts[row], starts[row + 1]):
            number, power = np.int64(abs(digits[entry])), np.int64(powers[entry])
            at = _put_digits(text, at, np.int64(columns[entry]), np.int64(1), np.int64(0))
            text[at], text[at + 1] = _COLON, _MINUS
            plain = -4 <= power < 6
            decimals = 5 - power if plain else 5
            while decimals > 0 and number % 10 == 0:
                number, decimals = number // 10, decimals - 1
            at = _put_digits(text, at + 1 + (digits[entry] < 0), number, decimals + 1, decimals)
            if not plain:
                text[at], text[at + 1] = _SMALL_E, _MINUS if power < 0 else _PLUS
                at = _put_digits(text, at + 2, abs(power), np.int64(2), np.int64(0))
            text[at] = _SPACE
            at += 1
        text[at] = _NEWLINE
        at += 1
    return int(at)


def rounded_rows(y: Array, starts: Array, columns: Array, values: Array) -> memoryview:
    """Lines as svm-scale prints them: C's ``%.17g`` for the label, and ``%g`` for the values."""
    labels = np.frombuffer(b"%.17g " * y.size % tuple(y.tolist()), np.uint8)
    text = np.empty(labels.size + y.size + _LONGEST_PAIR * values.size, np.uint8)
    return text[: _put_rows(labels, starts, columns, *six_digits(values), text)].data
