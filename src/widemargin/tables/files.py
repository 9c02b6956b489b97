"""Reading tables as typed values, whole or in batches: CSV, TSV, Parquet and xlsx, compressed or not.

Tables are Polars frames, which hold text compactly and read Parquet without another library.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import polars as pl

from widemargin.runtime.text import quoted
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import refusal
from widemargin.tables.frames import match_name
from widemargin.tables.roles import target_task
from widemargin.tables.sources import Cells, TableOptions, read_cells
from widemargin.tables.targets import without_gaps
from widemargin.tables.values import Kind, convert, decimal_marks, first_doubtful, tidied

_BATCH_CELLS = 2**20
DETECT = TableOptions()


class Table(NamedTuple):
    """The values, and each column's kind, which is what it takes to read another file in the same way.

    A "number" is Float64. A "date", "day-first date" or "month-first date" is Datetime. A "category" is String. In
    all of these the `MISSING` spellings are null. A "label" is String as typed, and null only where the cell is empty.
    """

    frame: pl.DataFrame
    kinds: dict[str, Kind]
    decimal: str | None = None  # The decimal mark, if the file showed one or it was stated.


def read_table(
    path: StrPath, kinds: Mapping[str, Kind] | None = None, *, target: str | None = None, options: TableOptions = DETECT
) -> Table:
    """Read a whole table of at least one row, or raise a `FileFormatError` that names the place and the cause.

    The columns in `kinds` must be present, and are read as those kinds. The `target` is read as a "number" if it holds
    a quantity, and otherwise as a "label". Every other column is read as the kind that its values show.
    """
    batches = list(_cells(path, options, _BATCH_CELLS))
    frame = pl.concat(batch.frame for batch in batches)
    row_numbers = [number for batch in batches for number in batch.row_numbers]
    cells, kinds = batches[0]._replace(frame=frame, row_numbers=row_numbers), dict(kinds or {})
    if target is not None:
        labels = _Converter(path, {target: "label"}, False, options).table(cells).frame[target]
        kinds[target] = "number" if target_task(without_gaps(labels)) == "regression" else "label"
    return _Converter(path, kinds, True, options).table(cells)


def iter_table(
    path: StrPath,
    kinds: Mapping[str, Kind] | None = None,
    *,
    others: bool = True,
    options: TableOptions = DETECT,
    batch_cells: int = _BATCH_CELLS,
    usual_decimal: str | None = None,
) -> Iterator[Table]:
    """Read a table of any length in batches of about `batch_cells` cells. The first decides the kinds not given.

    Without `others`, only the columns in `kinds` are read. `usual_decimal` is the training file's decimal mark: if it
    is a comma, 1.234 is refused in a file that shows no mark of its own.
    """
    converter = _Converter(path, kinds, others, options)
    looked_ahead = False
    for cells in _cells(path, options, batch_cells):
        if not looked_ahead:
            converter.decimal = converter.decimal or converter.mark(cells)
        if not looked_ahead and (doubt := converter.doubt(cells)):  # A later row may settle what 1.234 means.
            looked_ahead = True
            converter.decimal = next(filter(None, map(converter.mark, _cells(path, options, batch_cells))), None)
            if converter.decimal is None and usual_decimal == ",":
                raise doubt
        yield converter.table(cells)


def _cells(path: StrPath, options: TableOptions, batch_cells: int) -> Iterator[Cells]:
    batches = read_cells(path, options, batch_cells)
    if (first := next(batches, None)) is None:
        raise refusal(path, "the file has no rows of data")
    yield first
    yield from batches


class _Converter:
    """Converts a file's batches. The kinds and the decimal mark that one batch shows apply to all later ones."""

    def __init__(self, path: StrPath, kinds: Mapping[str, Kind] | None, others: bool, options: TableOptions) -> None:
        self.path, self.kinds, self.others = path, dict(kinds or {}), others
        self.decimal: str | None = options.decimal
        self.day_first = options.day_first

    def table(self, cells: Cells) -> Table:
        columns = self._select(cells.frame)
        # Most columns are plain numbers, and this one step settles them.
        plain = {
            name: values
            for name, column in columns.items()
            if self.kinds.get(name, "number") == "number"
            and (values := column.cast(pl.Float64, strict=False)).is_finite().all(ignore_nulls=False)
        }
        rest = {name: tidied(column, self.kinds.get(name)) for name, column in columns.items() if name not in plain}
        numeric = [column for name, column in rest.items() if self.kinds.get(name, "number") == "number"]
        if self.decimal is None and any(column.str.contains(",").any() for column in numeric):
            self.decimal = self.mark(cells)
        for name, column in columns.items():
            # Beside decimal commas, the point in 1.234 marks thousands, unless the file stores it as a number.
            decimal = "." if cells.typed and not column.str.contains(",").any() else self.decimal
            if name in plain and (decimal != "," or not column.str.contains(r"\.").any()):
                columns[name], self.kinds[name] = plain[name], "number"
            else:
                refuse = partial(self._refusal, cells, name)
                converted = convert(rest.get(name, column), self.kinds.get(name), decimal, self.day_first, refuse)
                columns[name], self.kinds[name] = converted
        return Table(pl.DataFrame(columns), {name: self.kinds[name] for name in columns}, self.decimal)

    def mark(self, cells: Cells) -> str | None:
        """The decimal mark that a batch shows. If it shows both, the commas are the mistakes."""
        return max(set().union(*map(decimal_marks, self._numeric(cells))), default=None)

    def doubt(self, cells: Cells) -> Exception | None:
        """The error for a number that depends on the decimal mark, while that is unknown."""
        for column in self._numeric(cells) if self.decimal is None else ():
            if (row := first_doubtful(column)) is not None:
                cause = f"{quoted(column[row])} may have decimals or thousands; state the decimal mark"
                return self._refusal(cells, column.name, row, cause)
        return None

    def _numeric(self, cells: Cells) -> Iterator[pl.Series]:
        """The columns that may hold numbers whose decimal mark is in question."""
        for name, column in self._select(cells.frame).items():
            if self.kinds.get(name, "number") == "number" and column.str.contains("," if cells.typed else "[.,]").any():
                yield tidied(column, None).alias(name)

    def _select(self, frame: pl.DataFrame) -> dict[str, pl.Series]:
        """The wanted columns in the file's order, under the caller's names."""
        columns = frame.to_dict()
        spare = [name for name in columns if name not in self.kinds]
        renamed = {}
        for name in (name for name in self.kinds if name not in columns):
            try:
                renamed[match := match_name(name, spare, columns)] = name
            except ValueError as error:
                raise refusal(self.path, str(error)) from None
            spare.remove(match)
        columns = {renamed.get(name, name): column for name, column in columns.items()}
        return {name: column for name, column in columns.items() if self.others or name in self.kinds}

    def _refusal(self, cells: Cells, name: str, row: int, cause: str) -> Exception:
        return refusal(self.path, cause, f"{cells.unit} {cells.row_numbers[row]}, column {quoted(name)}")
