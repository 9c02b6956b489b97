"""LIBSVM (SVMlight) data files: a row a line, as ``label index:value index:value ...``."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, vstack

from widemargin.interop.libsvm.scanner import LABEL, LARGEST_INDEX, scan_tokens
from widemargin.interop.libsvm.text import text_blocks
from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import refusal

_TOKEN = re.compile(rb"[^ \t\n#]+")
_NUMBER = re.compile(r"[+-]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[+-]?\d++)?|nan|inf|infinity)", re.ASCII | re.IGNORECASE)
_PAIR = re.compile(r"(qid|[+-]?\d++):(.*)", re.ASCII)
_NEWLINE = b"\n"
_QUERY = -2  # The index given to a `qid:` token, which only ranking uses.


class LibsvmData(NamedTuple):
    """A file's rows and labels, and the index (0 or 1) that its first column has in the file."""

    X: csr_matrix
    y: Array
    first_index: int


def load_libsvm(path: StrPath, n_features: int | None = None, *, first_index: int | None = None) -> LibsvmData:
    """Read a LIBSVM file, plain or compressed, and tell how its features are numbered.

    The rows have at least `n_features` columns. Larger indices are kept, since they still add to an RBF distance.
    By default `first_index` is 0 if the file has an index 0, and otherwise 1. For a test file, pass the training
    file's, because a file that is numbered from 0 need not use that index.
    """
    blocks, labels = zip(*iter_libsvm(path, first_index=first_index or 0), strict=True)
    for block in blocks:
        block.resize(block.shape[0], blocks[-1].shape[1])
    X = vstack(blocks, format="csr")
    width = X.shape[1]
    if first_index is None:
        first_index = int(X.indices.all())
        X.indices -= first_index
        width -= first_index
    X.resize(X.shape[0], max(width, n_features or 1))
    return LibsvmData(X, np.concatenate(labels), first_index)


def read_libsvm(
    path: StrPath, n_features: int | None = None, *, first_index: int | None = None
) -> tuple[csr_matrix, Array]:
    """The rows and labels that `load_libsvm` reads."""
    return load_libsvm(path, n_features, first_index=first_index)[:2]


def iter_libsvm(
    path: StrPath, n_features: int | None = None, *, first_index: int = 1, batch_bytes: int = 2**22
) -> Iterator[tuple[csr_matrix, Array]]:
    """The rows and labels of a file of any size, in batches that are as wide as the file has needed so far."""
    if first_index not in (0, 1):
        raise ValueError(f"first_index must be 0 or 1, not {first_index!r}")
    width, empty = n_features or 1, True
    for first_line, text in text_blocks(path, batch_bytes):
        X, y = parse_rows(text.encode(), path, first_line, first_index, width)
        if len(y):
            width, empty = X.shape[1], False
            yield X, y
    if empty:
        raise refusal(path, "the file has no rows of data")


def parse_rows(text: bytes, path: StrPath, first_line: int, first_index: int, width: int) -> tuple[csr_matrix, Array]:
    """The rows and labels in a block of whole lines."""
    starts, indices, values = scan_tokens(text)

    def refuse(token: int | np.intp, cause: str) -> Exception:
        return refusal(path, cause, f"line {first_line + text.count(_NEWLINE, 0, starts[token])}")

    for token in np.flatnonzero(np.isnan(values)):
        word = next(_TOKEN.finditer(text, starts[token]))[0].decode()
        try:
            indices[token], values[token] = _convert_label(word) if indices[token] == LABEL else _convert_pair(word)
        except ValueError as error:
            raise refuse(token, str(error)) from None
    if first_index == 1 and not indices.all():
        raise refuse(np.argmin(indices != 0), "index 0, but the features (as in training) are numbered from 1")

    labels, features = np.flatnonzero(indices == LABEL), np.flatnonzero(indices >= 0)
    row_starts = np.append(np.searchsorted(features, labels), len(features))
    columns = indices[features] - first_index
    shape = len(labels), max(width, int(columns.max(initial=0)) + 1)
    X = csr_matrix((values[features], columns, row_starts), shape=shape)
    X.sum_duplicates()  # This also sorts the indices.
    if X.nnz < len(features):
        row = np.argmax(X.indptr != row_starts) - 1
        tokens = features[row_starts[row] : row_starts[row + 1]]
        distinct, counts = np.unique(indices[tokens], return_counts=True)
        raise refuse(labels[row], f"index {distinct[counts.argmax()]} appears more than once")
    return X, values[labels]


def _convert_label(word: str) -> tuple[int, float]:
    if _PAIR.fullmatch(word):
        raise ValueError(f"the line begins with {quoted(word)}, and has no label")
    if "," in word or ";" in word:
        raise ValueError(f"the label {quoted(word)} is not one number; is this a CSV file rather than LIBSVM data?")
    return LABEL, _convert_number(word, "the label")


def _convert_pair(word: str) -> tuple[int, float]:
    if not (pair := _PAIR.fullmatch(word)):
        raise ValueError(f"expected index:value but found {quoted(word)}; is this a table rather than LIBSVM data?")
    index, value = pair.groups()
    if index == "qid":
        return _QUERY, _convert_number(value, "the qid")
    if not 0 <= float(index) <= LARGEST_INDEX:
        raise ValueError(f"index {quoted(index)} is not between 0 and {LARGEST_INDEX}")
    return int(float(index)), _convert_number(value, f"feature {index[-10:]}'s value")


def _convert_number(word: str, role: str) -> float:
    if not _NUMBER.fullmatch(word):
        raise ValueError(f"{role} {quoted(word)} is not a number")
    if not math.isfinite(number := float(word)):
        raise ValueError(f"{role} {quoted(word)} is not a finite number")
    return number
