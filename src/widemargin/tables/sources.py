"""The cells of a CSV, xlsx or Parquet file, as batches of text under column names."""

import io
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook

from widemargin.runtime.text import quoted
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import decoding, open_bytes, refusal
from widemargin.tables.delimited import SAMPLE_ROWS, Row, delimited_rows

MOST_COLUMNS = 100_000
LARGEST_UNPACKED = 2**31  # The most bytes in a workbook or compressed Parquet file, which cannot be streamed.


@dataclass(frozen=True)
class TableOptions:
    """What can be stated about a table file. Whatever is None is detected, or refused if it is ambiguous."""

    encoding: str | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None  # Whether 01/02/2024 is in February.
    header: bool | None = None  # Without a row of names, the columns are column_1, column_2, ...
    sheet: str | None = None


class Cells(NamedTuple):
    """A batch of text cells, and where in the file its rows are."""

    frame: pl.DataFrame
    row_numbers: list[int] | range
    unit: Literal["line", "row"]
    typed: bool  # Whether the file stores numbers as such. They are then spelled here with a decimal point.


def read_cells(path: StrPath, options: TableOptions, batch_cells: int) -> Iterator[Cells]:
    """Batches of about `batch_cells` cells. The format is told by the file's first bytes, not by its name."""
    with open_bytes(path) as stream:
        if stream.peek().startswith(b"PAR1"):
            yield from _parquet_cells(stream, path, batch_cells)
        elif stream.peek().startswith(b"PK\x03\x04"):
            yield from _batches(_sheet_rows(stream, path, options.sheet), path, options.header, batch_cells, "row")
        else:
            with decoding(stream, path, options.encoding) as text:
                rows = delimited_rows(text, path, options.separator)
                yield from _batches(rows, path, options.header, batch_cells, "line")


def _sheet_rows(stream: io.BufferedReader, path: StrPath, name: str | None) -> Iterator[Row]:
    contents = _unpacked(stream, path)
    with _refusing(path, "xlsx workbook", CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeError):
        if sum(part.file_size for part in zipfile.ZipFile(contents).infolist()) > LARGEST_UNPACKED:
            raise refusal(path, f"the workbook unpacks to over {LARGEST_UNPACKED:,} bytes; save it as CSV")
        contents.seek(0)
        book = CalamineWorkbook.from_filelike(contents)
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = [
            sheet for sheet in map(load, [name] if name in book.sheet_names else book.sheet_names) if sheet.height
        ]
        sheets = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets  # Skip sheets of notes.
        if len(sheets) > 1 or name not in (None, *book.sheet_names):
            raise refusal(path, f"state which sheet to read: {', '.join(map(quoted, book.sheet_names))}")
        for number, cells in enumerate(sheets[0].iter_rows() if sheets else [], 1):
            # A workbook stores the 1 that was typed as 1.0.
            yield number, [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in cells]


def _parquet_cells(stream: io.BufferedReader, path: StrPath, batch_cells: int) -> Iterator[Cells]:
    on_disk = isinstance(stream.raw, io.FileIO) and stream.seekable()
    with _refusing(path, "Parquet file", pl.exceptions.PolarsError, pl.exceptions.PanicException):
        table = pl.scan_parquet(Path(path).absolute() if on_disk else _unpacked(stream, path), glob=False)
        schema = table.collect_schema()
        names = _column_names(schema.names(), path)
        for name, dtype in schema.items():
            if dtype.is_nested() or dtype in (pl.Duration, pl.Binary):
                raise refusal(path, f"column {quoted(name)} holds {dtype.base_type()}, not numbers, dates or text")
        step = max(1, batch_cells // max(1, len(names)))
        for start in range(0, table.select(pl.len()).collect().item(), step):
            frame = table.slice(start, step).cast(pl.String).collect()
            frame.columns = names
            yield Cells(frame, range(start + 1, start + 1 + len(frame)), "row", typed=True)


def _unpacked(stream: io.BufferedReader, path: StrPath) -> io.BytesIO:
    contents = io.BytesIO()
    while block := stream.read1():
        contents.write(block)
        if contents.tell() > LARGEST_UNPACKED:
            raise refusal(path, f"the file holds over {LARGEST_UNPACKED:,} bytes; use CSV or uncompressed Parquet")
    contents.seek(0)
    return contents


@contextmanager
def _refusing(path: StrPath, what: str, *errors: type[BaseException]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise refusal(path, f"not a readable {what}: {quoted(str(error))}") from None


def _batches(
    rows: Iterable[Row], path: StrPath, header: bool | None, batch_cells: int, unit: Literal["line", "row"]
) -> Iterator[Cells]:
    """Find the header among the first rows, and group the rows below it."""
    rows = (row for row in rows if any(map(str.strip, row[1])))
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        return
    sample = sample[0 if header is False else _header_position(sample) :]
    number, first = sample[0]
    if header is None and _looks_like_data(first):
        raise refusal(path, "this looks like data, not names; state whether there is a header", f"{unit} {number}")
    width = min(len(first), max(_extent(cells) for _, cells in sample))
    names = _column_names([""] * width if header is False else first[:width], path)
    body = sample[header is not False :]
    if _is_rule([cells for _, cells in body]):
        del body[0]
    rows = chain(body, rows)
    while batch := list(islice(rows, max(1, batch_cells // width))):
        for number, cells in batch:
            if len(cells) != width:
                if len(cells) < width or _extent(cells) > width:
                    cause = f"expected {width} cells but found {len(cells)}, starting with {quoted(cells[0])}"
                    raise refusal(path, cause, f"{unit} {number}")
                del cells[width:]
        flat = pl.Series(list(chain.from_iterable(cells for _, cells in batch)), dtype=pl.String)
        frame = pl.DataFrame({name: flat.gather_every(width, offset) for offset, name in enumerate(names)})
        yield Cells(frame, [number for number, _ in batch], unit, typed=unit == "row")


def _extent(cells: list[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)


def _header_position(sample: list[Row]) -> int:
    """The first row that fills most of its cells, which a title does not. A header's first cell may be empty."""
    filled = [1 + sum(bool(cell.strip()) for cell in cells[1:]) for _, cells in sample]
    usual = Counter(filled).most_common(1)[0][0]
    return next(position for position, count in enumerate(filled) if 3 * count > 2 * usual)


def _is_rule(rows: list[list[str]]) -> bool:
    """Whether the first row only underlines the header: it is all dashes, and no other row has such a cell."""
    if len(rows) < 2 or "".join(rows[0]).strip("-–—= "):
        return False
    return set(filter(str.strip, rows[0])).isdisjoint(chain.from_iterable(rows[1:]))


def _looks_like_data(cells: list[str]) -> bool:
    """Whether a row is mostly numbers. Rising numbers, such as years or wavelengths, are taken for names."""
    numbers = pl.Series(cells).str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls()
    rising = len(numbers) >= 3 and all(earlier < later for earlier, later in pairwise(numbers))
    return 2 * len(numbers) >= len(cells) and not rising


def _column_names(cells: list[str], path: StrPath) -> list[str]:
    if len(cells) > MOST_COLUMNS:
        raise refusal(path, f"{len(cells):,} columns, but a table may have {MOST_COLUMNS:,}; use the LIBSVM format")
    tidied = pl.Series(cells, dtype=pl.String).str.strip_chars().str.normalize("NFC")
    names = [name or f"column_{position}" for position, name in enumerate(tidied, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise refusal(path, f"{count} columns are named {quoted(name)}")
    return names
