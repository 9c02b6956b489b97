"""The rows of a CSV or TSV file, and its separator.

Python's csv module splits the text. Polars' reader cannot number lines, nor read below a title or mixed line ends.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO

from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import refusal, whole_lines

SAMPLE_ROWS = 100
SAMPLE_CHARACTERS = 2**18

_SEPARATORS = "\t;|,"  # The first wins a tie, since a comma is the likeliest to be part of a cell.
_INNER_SEPARATOR = re.compile(r"[\t;|]|,(?![\d ])")  # A comma before a digit or a space may belong to the cell.
_LIBSVM_LINE = re.compile(r"[-+.\d]++[ \t]++(qid|\d++):[-+.\deE]++[ \t]++\d++:")
_SPACED_NUMBERS = re.compile(r" *+(?:[-+.\d][-+.\deE]*+ ++){2}")

Row = tuple[int, list[str]]  # A row's number in the file, and its cells.


def delimited_rows(text: IO[str], path: StrPath, separator: str | None) -> Iterator[Row]:
    """Each row, with the number of the line on which it starts."""
    blocks = (block for _, block in whole_lines(text, path, SAMPLE_CHARACTERS))
    sample = next(blocks, "")
    if separator is None and _LIBSVM_LINE.match(sample):
        raise refusal(path, "this is LIBSVM data, not a table")
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        for block in chain([sample], blocks):
            yield from io.StringIO(block)
        ended = True

    reader = csv.reader(lines(), delimiter=separator or _detect_separator(sample), skipinitialspace=True)
    start = 1
    try:
        for cells in reader:
            if ended:  # The reader's strict mode would notice this too, but it refuses a space after a closing quote.
                raise csv.Error("the file ends inside a cell")
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise refusal(path, f"{error}; is a closing quote missing?", f"line {start}") from None


def _detect_separator(sample: str) -> str:
    """The separator that makes the best table of the sample. `csv.Sniffer` is misled by titles and decimal commas."""
    lines = [line for line in sample.split("\n") if line.strip()]
    merits = {separator: _merit(lines, separator) for separator in _SEPARATORS}
    if max(merits.values()) > 0:
        return max(merits, key=merits.__getitem__)
    return " " if all(map(_SPACED_NUMBERS.match, lines[1:SAMPLE_ROWS] or [""])) else ","


def _merit(lines: list[str], separator: str) -> float:
    """How well a separator splits the lines: most rows should have one width, and the first of those many names.

    A name that holds another separator does not count, and nor does the one name that any line gives.
    """
    rows: list[list[str]] = []
    with suppress(csv.Error):  # The rows before a faulty one are enough to judge by.
        rows.extend(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), SAMPLE_ROWS))
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if 4 * widths.total() <= len(rows):  # This is a single column, in which a few cells hold the character.
        return 0.0
    width = max(widths, key=lambda width: (widths[width], width))
    header = next(row for row in rows if len(row) == width)
    whole_names = sum(not _INNER_SEPARATOR.search(name) for name in header)
    return widths[width] / len(rows) + max(whole_names - 1, 0) / width
