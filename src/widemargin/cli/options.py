"""Groups of options that several commands share.

Decorate a command with `grouped`, and give it a parameter such as ``reading: Reading``: the group's fields become
options, and the command receives them as one object.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from widemargin.auto.catalog import Parameters
from widemargin.tables import TaskName

if TYPE_CHECKING:
    from widemargin.auto.data_file import DataFile
    from widemargin.tables.examples import Choices
    from widemargin.tables.preprocessing import TablePreprocessor
    from widemargin.tables.sources import TableOptions
    from widemargin.tables.values import Kind

Data = Annotated[Path, Argument(metavar="DATA", help="A CSV, TSV, Parquet, xlsx or LIBSVM file, compressed or not.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model file, from `widemargin fit` or `widemargin.save`.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
FirstIndex = Annotated[int | None, Option(min=0, max=1, help="The index of a LIBSVM file's first feature.")]
Names = list[str] | None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's dataclass parameters into one option for each field."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: item.annotation for name, item in own.items() if is_dataclass(item.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    spread = [item for name in own for item in (members[name].values() if name in groups else [own[name]])]

    @wraps(command)
    def gather(**values: object) -> None:
        built = {name: groups[name](**{key: values.pop(key) for key in fields}) for name, fields in members.items()}
        command(**values, **built)

    gather.__signature__ = inspect.Signature([item.replace(kind=item.KEYWORD_ONLY) for item in spread])  # type: ignore[attr-defined]
    gather.__annotations__ = {item.name: item.annotation for item in spread}
    return gather


def given(group: object) -> Parameters:
    """The options of a group that the user stated."""
    return {name: value for name, value in vars(group).items() if value is not None}


@contextmanager
def opened(data: Path, reading: "Reading", first_index: int | None, **for_tables: object) -> Iterator["DataFile"]:
    """Open the data file. It is an error to state an option that is only for the other format."""
    from widemargin.auto.data_file import open_data

    with open_data(data, reading.options(), first_index) as file:
        kind, foreign = ("LIBSVM data", for_tables) if file.is_libsvm else ("a table", {"first_index": first_index})
        if stated := [name for name, value in foreign.items() if value not in (None, [])]:
            raise ValueError(f"{file.path} is {kind}, to which --{stated[0].replace('_', '-')} does not apply")
        yield file


def check_output(output: Path, *inputs: Path) -> None:
    """Refuse an output that has no folder or would replace an input, before any work is done."""
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"{output}: " + ("this is a folder" if output.is_dir() else "there is no such folder"))
    if output.is_file() and any(source.is_file() and output.samefile(source) for source in inputs):
        raise ValueError(f"{output}: the output would replace an input")


@dataclass(frozen=True)
class Reading:
    """How a table file is written."""

    encoding: Annotated[str | None, Option(help="The encoding, if not UTF-8, UTF-16 or Windows-1252.")] = None
    separator: Annotated[str | None, Option(help="The character between cells, or 'tab'.")] = None
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")] = None
    day_first: Annotated[bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")] = None
    header: Annotated[bool | None, Option("--header/--no-header", help="Whether there is a row of names.")] = None
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None

    def options(self) -> "TableOptions":
        from widemargin.tables.sources import TableOptions

        separator = "\t" if self.separator in ("tab", r"\t") else self.separator
        if separator is not None and len(separator) != 1:
            raise ValueError(f"--separator takes one character, or 'tab', not {separator!r}")
        return TableOptions(**asdict(replace(self, separator=separator)))


@dataclass(frozen=True)
class Columns:
    """What the columns of a training table are."""

    target: Annotated[str | None, Option("--target", "-t", metavar="COLUMN", help="The column to predict.")] = None
    task: Annotated[
        Literal["classification", "regression"] | None, Option(help="By default, what the target's values suggest.")
    ] = None
    drop: Annotated[Names, Option(metavar="COLUMN", help="Leave a column out. Repeat for more.")] = None
    keep: Annotated[Names, Option(metavar="COLUMN", help="Use a column that looks like an identifier.")] = None
    categorical: Annotated[Names, Option(metavar="COLUMN", help="Read a column as categories.")] = None
    numeric: Annotated[Names, Option(metavar="COLUMN", help="Read a column as numbers.")] = None
    date: Annotated[Names, Option(metavar="COLUMN", help="Read a column as dates.")] = None
    exact_text: Annotated[
        bool | None, Option("--exact-text", help="Tell 'Yes' from 'yes' and '1' from '1.0'; 'NA' can be a class.")
    ] = None

    def choices(self, task: TaskName | None) -> "Choices":
        from widemargin.tables.examples import Choices

        stated: dict[Kind, Names] = {"category": self.categorical, "number": self.numeric, "date": self.date}
        kinds = {name: kind for kind, names in stated.items() for name in names or ()}
        if len(kinds) < sum(len(set(names or ())) for names in stated.values()):
            raise ValueError("a column can be only one of --categorical, --numeric and --date")
        return Choices(task, self.drop or (), self.keep or (), kinds, bool(self.exact_text))


@dataclass(frozen=True)
class Preparing:
    """How columns become features."""

    scale: Annotated[
        Literal["standard", "minmax", "none"] | None, Option(help="How to scale numbers.  [default: standard]")
    ] = None
    impute: Annotated[
        Literal["median", "mean", "zero"] | None, Option(help="What fills an empty number.  [default: median]")
    ] = None
    max_categories: Annotated[
        int | None, Option(min=1, help="The most categories of a column to get a feature each.  [default: 100]")
    ] = None

    def preprocessor(self, columns: Columns) -> "TablePreprocessor":
        from widemargin.tables.preprocessing import TablePreprocessor

        return TablePreprocessor(**given(self), exact_text=bool(columns.exact_text))
