"""A data file, which is a table or LIBSVM data, and the training examples in it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.interop.libsvm.data import load_libsvm
from widemargin.runtime.errors import FileFormatError
from widemargin.runtime.text import quoted
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import decoding, open_bytes, refusal, rereadable
from widemargin.tables.delimited import SAMPLE_CHARACTERS, SAMPLE_ROWS
from widemargin.tables.examples import Choices, Examples, Origin, gather_examples
from widemargin.tables.files import DETECT, Table, read_table
from widemargin.tables.roles import task_of
from widemargin.tables.sources import TableOptions
from widemargin.tables.targets import label_text, without_gaps

_WITH_PAIR = re.compile(r"(?:[^\s,;]++\s++|[\d,]++\s++)?(?:qid|[+-]?\d++):[^\s:;]*+(?:$|\s++[^\s:]*+:|\s++\S++$)")
_TWO_PAIRS = re.compile(r"[-+.\deE]++(?: ++\d++:[-+.\deE]++){2}")
_LABEL_ALONE = re.compile(r"[-+.\deE]++$")


class DataFile(NamedTuple):
    """A file that can be read more than once, its format, and what the user stated about it."""

    path: StrPath
    is_libsvm: bool
    options: TableOptions
    first_index: int | None


@contextmanager
def open_data(path: StrPath, options: TableOptions = DETECT, first_index: int | None = None) -> Iterator[DataFile]:
    """Tell a file's format. A pipe is first copied to a temporary file, which lasts until the block ends."""
    with rereadable(path) as path:
        yield DataFile(path, is_libsvm(path, options), options, first_index)


def read_examples(file: DataFile, target: str | None, choices: Choices) -> Examples:
    """Read the whole file for training. `target` names a table's column to predict."""
    task = choices.task
    if file.is_libsvm:
        X, y, first_index = load_libsvm(file.path, first_index=file.first_index)
        task = task or task_of(y)
        if task == "classification" and (y != np.rint(y)).any():  # A plain estimator can hold such labels only as text.
            y = label_text(y).to_numpy()
        return gather_examples(X, y, replace(choices, task=task), Origin(str(file.path), first_index=first_index))

    table = _read_training_table(file, target, choices)
    frame = table.frame
    if target is not None:
        task = "regression" if table.kinds[target] == "number" else "classification"
        if task == "classification" and not choices.exact_text:
            frame = frame.with_columns(without_gaps(frame[target]))
    origin = Origin(str(file.path), table.kinds, table.decimal)
    try:
        return gather_examples(frame, target, replace(choices, task=task), origin)
    except FileFormatError:
        raise
    except ValueError as error:
        raise refusal(file.path, str(error)) from None


def _read_training_table(file: DataFile, target: str | None, choices: Choices) -> Table:
    if target is None and choices.task != "novelty":
        raise ValueError(f"{file.path} is a table: name the column to predict with --target")
    if clash := ({target, *choices.drop} & {*choices.kinds, *choices.keep}) | ({target} & {*choices.drop}):
        raise ValueError(f"column {quoted(str(clash.pop()))} cannot both be a feature and be dropped or predicted")
    kinds = dict(choices.kinds)
    for name in choices.drop:  # As plain text, a dropped column can cause no error.
        kinds[name] = "label"
    if target is None or choices.task is None:
        return read_table(file.path, kinds, target=target, options=file.options)
    kinds[target] = "number" if choices.task == "regression" else "label"
    return read_table(file.path, kinds, options=file.options)


def is_libsvm(path: StrPath, options: TableOptions = DETECT) -> bool:
    """Whether a file's first lines look like ``label index:value ...``. They need not be free of mistakes.

    If any of the options is stated, the file is taken to be a table.
    """
    with open_bytes(path) as stream:
        if options != DETECT or stream.peek().startswith((b"PAR1", b"PK\x03\x04")):
            return False
        with decoding(stream, path, errors="replace") as text:
            sample = text.read(SAMPLE_CHARACTERS).split("\n")
    lines = [line for line in (line.partition("#")[0].strip() for line in sample) if line][:SAMPLE_ROWS]
    pairs = [bool(_WITH_PAIR.match(line)) for line in lines]
    fitting = [pair or bool(_LABEL_ALONE.match(line)) for pair, line in zip(pairs, lines, strict=True)]
    if not lines:
        raise refusal(path, "the file has no rows of data")
    if 2 * sum(fitting) < len(lines):
        return False
    # Under a header, a column of times such as 12:30 passes for one pair a line, but not for two.
    return any(pairs) if fitting[0] else any(_TWO_PAIRS.match(line) for line in lines)
