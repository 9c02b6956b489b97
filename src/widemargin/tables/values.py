"""Turning a column of text into numbers, dates or categories."""

from collections.abc import Callable
from typing import Literal

import polars as pl

from widemargin.runtime.text import quoted

Kind = Literal["number", "date", "day-first date", "month-first date", "category", "label"]
Refuse = Callable[[int, str], Exception]  # It makes the error for a row of the batch, given the cause.

MISSING = ["", "na", "n/a", "#n/a", "<na>", "n.a.", "nan", "nat", "null", "?"]  # Letter case is ignored.

# These can be categories in their own right, so they are gaps only among numbers and dates.
_GAPS = ["none", "missing", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"]
_MOSTLY = 0.9  # If this share of a column is numbers or dates, its other cells are taken for mistakes.
_PROBE_CELLS = 200

_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"

_TIMES = ["", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f%#z", " %H:%M%#z"]
_PLAIN_DAYS = ["%Y-%m-%d", "%d-%B-%y", "%d-%B-%Y", "%B-%d-%Y"]
_DAYS = {"day-first date": ["%d-%m-%y", "%d-%m-%Y"], "month-first date": ["%m-%d-%y", "%m-%d-%Y"]}
_DATE = r"^(\d{1,4}|[A-Za-z]{3,9})[-/. ]+(\d{1,2}|[A-Za-z]{3,9})[-/., ]+(\d{1,4})(?:T|,? +|$)"


def tidied(cells: pl.Series, kind: Kind | None) -> pl.Series:
    """The cells without the spaces around them, and null where they say that the value is missing."""
    cells = cells.str.strip_chars().str.strip_chars("\0")
    if kind == "label":
        return cells.set(cells == "", None)
    return _without(cells.str.normalize("NFKC"), MISSING)


def decimal_marks(cells: pl.Series) -> set[str]:
    """Which of the point and the comma this column uses as a decimal mark beyond doubt."""
    if likely_numbers(_without(cells, _GAPS).drop_nulls().head(_PROBE_CELLS)) is None:
        return set()
    cells = _bare_numbers(cells)
    point, comma = _numbers(cells, ".").is_not_null(), _numbers(cells, ",").is_not_null()
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def first_doubtful(cells: pl.Series) -> int | None:
    """The first row whose number, like 1.234, has a mark that may be for decimals or for thousands."""
    doubtful = _bare_numbers(cells).str.contains(_EITHER_MARK)
    return int(doubtful.arg_true()[0]) if doubtful.any() else None


def likely_numbers(cells: pl.Series) -> pl.Series | None:
    """The numbers in a column, with either decimal mark; None if it is not mostly numbers."""
    bare = _bare_numbers(_without(cells, _GAPS).drop_nulls())
    numbers = _numbers(bare, ".").fill_null(_numbers(bare, ","))
    return numbers.drop_nulls() if len(bare) and _mostly(numbers, bare) else None


def convert(
    cells: pl.Series, kind: Kind | None, decimal: str | None, day_first: bool | None, refuse: Refuse
) -> tuple[pl.Series, Kind]:
    """Convert tidied cells to `kind`, or by default to the kind that they show. Returns the values and the kind."""
    if kind in ("category", "label"):
        return cells, kind
    found: Kind
    present = _without(cells, _GAPS)
    probe = present.drop_nulls().head(_PROBE_CELLS)
    if kind == "number" or (kind is None and _mostly(_numbers(_bare_numbers(probe), decimal or "."), probe)):
        values, found = _number_column(present, decimal, refuse), "number"
    elif kind is not None or _mostly(_dates(probe, *_DAYS), probe):
        values, found = _date_column(present, kind or "date", day_first, refuse)
    else:
        return cells, "category"
    if kind is None and not _mostly(values, present):
        return cells, "category"
    wrong = present.is_not_null() & values.is_null()
    if found == "number":
        wrong |= ~values.is_finite()
    if wrong.any():
        row = wrong.arg_true()[0]
        advice = "" if kind else ", as most of the column is; correct it, or state that the column is a category"
        raise refuse(row, f"{quoted(cells[row])} is not a {'finite number' if found == 'number' else found}{advice}")
    return values, found


def _without(cells: pl.Series, spellings: list[str]) -> pl.Series:
    return cells.set(cells.str.to_lowercase().is_in(spellings), None)


def _mostly(values: pl.Series, cells: pl.Series) -> bool:
    return values.count() >= _MOSTLY * cells.count()


def _bare_numbers(cells: pl.Series) -> pl.Series:
    """The cells with a plain leading minus, and without currency signs, percent signs and spaces between thousands."""
    # Accountants write (5) or 5- for -5.
    cells = cells.str.replace("−", "-").str.replace(r"^\((.+)\)$|^([^-]+)-$", "-$1$2")
    cells = cells.str.replace(r"^([+-]?)\p{Sc} ?| ?[\p{Sc}%]$", "$1")
    spaced = _grouped(cells, "[ '’]", ".,")
    return cells.str.replace_all("[ '’]", "").zip_with(spaced, cells)


def _grouped(cells: pl.Series, mark: str, decimals: str) -> pl.Series:
    """Whether `mark` separates thousands in each cell. Groups of two digits, as written in India, are allowed."""
    return cells.str.contains(rf"^[+-]?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}([{decimals}]\d*)?$")


def _numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """The cells as numbers with this decimal mark, or null where they are not."""
    other = "[,]" if decimal == "." else "[.]"
    grouped = _grouped(cells, other, decimal)
    cells = cells.str.replace_all(other, "").zip_with(grouped, cells.str.replace(other, "!"))
    return cells.str.replace(",", ".").cast(pl.Float64, strict=False)


def _number_column(cells: pl.Series, decimal: str | None, refuse: Refuse) -> pl.Series:
    cells = _bare_numbers(cells)
    if decimal is None and (doubtful := cells.str.contains(_EITHER_MARK) & cells.str.contains(",")).any():
        row = doubtful.arg_true()[0]
        raise refuse(row, f"the comma in {quoted(cells[row])} may mark decimals or thousands; state the decimal mark")
    return _numbers(cells, decimal or ".")


def _dates(cells: pl.Series, *orders: str) -> pl.Series:
    """The cells as dates in UTC, or null. A date of digits that does not start with the year must be in `orders`."""
    text = cells.str.replace(_DATE, "$1-$2-$3 ").str.strip_suffix(" UTC").str.strip_chars()
    values = pl.Series(cells.name, [None] * len(cells), pl.Datetime("us"))
    wanted = cells.str.contains(_DATE).sum()
    for time in _TIMES:
        for day in _PLAIN_DAYS + [day for order in orders for day in _DAYS[order]]:
            if values.count() >= wanted:
                return values
            parsed = text.str.to_datetime(day + time, time_unit="us", strict=False).dt.replace_time_zone(None)
            # The format %Y would read 01-02-24 as the year 1.
            values = values.fill_null(parsed.set(parsed.dt.year() < 1000, None))
    return values


def _date_column(cells: pl.Series, kind: Kind, day_first: bool | None, refuse: Refuse) -> tuple[pl.Series, Kind]:
    if day_first is not None:
        kind = "day-first date" if day_first else "month-first date"
    if kind != "date":
        return _dates(cells, kind), kind
    by_day, by_month = _dates(cells, "day-first date"), _dates(cells, "month-first date")
    if by_day.count() != by_month.count():
        return (by_day, "day-first date") if by_day.count() > by_month.count() else (by_month, "month-first date")
    if (doubtful := by_day != by_month).any():
        row = doubtful.arg_true()[0]
        raise refuse(row, f"{quoted(cells[row])} may begin with the day or the month; state whether the day is first")
    return by_day, kind
