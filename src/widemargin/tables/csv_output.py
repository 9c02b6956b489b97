"""Writing batches of rows as CSV."""

from collections.abc import Iterable, Iterator

import polars as pl

from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import open_output

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^[+-]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?$"


def write_csv(path: StrPath, frames: Iterable[pl.DataFrame], *, header: bool = True, separator: str = ",") -> None:
    """Write the rows as one UTF-8 file, atomically. A file named ``.gz``, ``.bz2`` or ``.xz`` is compressed."""
    with open_output(path) as stream:
        for text in csv_blocks(frames, header=header, separator=separator):
            stream.write(text.encode())


def csv_blocks(frames: Iterable[pl.DataFrame], *, header: bool = True, separator: str = ",") -> Iterator[str]:
    """The text that `write_csv` writes, a batch at a time."""
    for position, frame in enumerate(frames):
        if header and position == 0:
            names = pl.DataFrame([[name] for name in _inert(pl.Series(frame.columns))])
            yield names.write_csv(include_header=False, separator=separator)
        yield pl.DataFrame(map(_inert, frame)).write_csv(include_header=False, separator=separator)


def _inert(column: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Numbers such as -1 stay as they are."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    formulas = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    return text.str.replace("^", "'").zip_with(formulas, text)
