"""Groups of options that several commands share.

Decorate a command with `grouped`, and give it a parameter such as ``reading: Reading``: the group's fields become
options, and the command receives them as one object.
"""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from widemargin.auto.training_table import TrainingTable
    from widemargin.storage.atomic import StrPath
    from widemargin.tables.files import TableOptions
    from widemargin.tables.preprocessing import TablePreprocessor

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
    def gather(**values: Any) -> None:
        built = {name: groups[name](**{key: values.pop(key) for key in fields}) for name, fields in members.items()}
        command(**values, **built)

    gather.__signature__ = inspect.Signature([item.replace(kind=item.KEYWORD_ONLY) for item in spread])  # type: ignore[attr-defined]
    gather.__annotations__ = {item.name: item.annotation for item in spread}
    return gather


def given(group: Any) -> dict[str, Any]:
    """The options of a group that the user stated."""
    return {name: value for name, value in asdict(group).items() if value is not None}


def refuse_options(path: "StrPath", kind: str, options: dict[str, Any]) -> None:
    """Raise if any of these options, which do not apply to this kind of file, was stated."""
    for name in (name for name, value in options.items() if value not in (None, [])):
        raise ValueError(f"{path} is {kind}, to which --{name.replace('_', '-')} does not apply")


def check_output(output: Path, *inputs: Path) -> None:
    """Raise before the work is done, rather than after, if its result has no place or would replace an input."""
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
        from widemargin.tables.files import TableOptions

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

    def read(self, path: "StrPath", reading: Reading, *, supervised: bool = True) -> "TrainingTable":
        from widemargin.auto.training_table import read_training_table
        from widemargin.tables.files import Kind

        if supervised and self.target is None:
            raise ValueError(f"{path} is a table: name the column to predict with --target")
        stated: dict[Kind, Names] = {"category": self.categorical, "number": self.numeric, "date": self.date}
        kinds = {name: kind for kind, names in stated.items() for name in names or ()}
        if len(kinds) < sum(len(set(names or ())) for names in stated.values()):
            raise ValueError("a column can be only one of --categorical, --numeric and --date")
        choices: dict[str, Any] = {"drop": self.drop or (), "keep": self.keep or (), "options": reading.options()}
        return read_training_table(path, self.target, self.task, kinds, exact_text=bool(self.exact_text), **choices)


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
