"""`widemargin compare`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from widemargin.cli.options import Columns, Data, Preparing, Reading, check_output, given, grouped, refuse_options

Grid = list[float] | None


@dataclass(frozen=True)
class Design:
    """How the models are compared."""

    folds: Annotated[int | None, Option(min=3, help="The number of outer folds.  [default: 5]")] = None
    repeats: Annotated[int | None, Option(min=1, help="Reshuffles.  [default: 3 up to 1,000 rows, else 1]")] = None
    max_rows: Annotated[int | None, Option(help="Sample a longer table down to this.  [default: 3000]")] = None
    Cs: Annotated[Grid, Option("-C", "--C", help="A value of C to try. Repeat for more.")] = None
    gammas: Annotated[Grid, Option("--gamma", help="A value of gamma to try. Repeat for more.")] = None
    random_state: Annotated[int | None, Option("--seed", min=0, help="For the sample and folds.  [default: 0]")] = None
    n_jobs: Annotated[int | None, Option("--jobs", "-j", min=1, help="Threads.  [default: all cores]")] = None


@grouped
def compare(
    data: Data,
    columns: Columns,
    design: Design,
    preparing: Preparing,
    reading: Reading,
    output: Annotated[Path | None, Option("--output", "-o", help="Write an HTML report here.")] = None,
) -> None:
    """Compare SVMs with LDA and logistic regression.

    Linear, polynomial and RBF SVMs and the two others are tuned and scored on the same nested folds.
    """
    if output:
        check_output(output, data)

    from widemargin.report import comparison
    from widemargin.storage.streams import rereadable

    with rereadable(data) as path:
        X, y, target, set_aside = _read(path, columns, reading)
    options = {"preprocessor": preparing.preprocessor(columns), "keep": getattr(X, "columns", ()), **given(design)}
    result = comparison.compare(X, y, verbose=sys.stderr.isatty(), **options)
    result.notes += comparison.aside_notes(set_aside)
    try:
        if output:
            result.save(output, f"Predicting {target} in {data.name}")
    finally:  # neither a closed pipe nor a full disk should cost both results
        print(result)


def _read(path: Any, columns: Columns, reading: Reading) -> tuple[Any, Any, str, dict[str, str]]:
    """The features, the labels, what to call them, and the columns set aside."""
    from scipy.sparse import csr_array, hstack

    from widemargin.auto.data_file import is_libsvm
    from widemargin.interop.libsvm.data import load_libsvm
    from widemargin.runtime.text import quoted
    from widemargin.tables.roles import task_of
    from widemargin.tables.targets import label_text

    def require_classes(task: str, what: str) -> None:
        if task != "classification":
            raise ValueError(
                f"{path}: {what} is a quantity, and compare is for classes. "
                "Use `widemargin fit` for regression, or --task classification if its values are classes."
            )

    if is_libsvm(path, reading.options()):
        refuse_options(path, "LIBSVM data", given(columns) | {"task": None})
        X, y, first_index = load_libsvm(path)
        require_classes(columns.task or task_of(y), "the label")
        padding = csr_array((len(y), first_index))  # so that the report numbers the features as the file does
        return hstack([padding, X], format="csr"), label_text(y).to_numpy(), "the label", {}
    table = columns.read(path, reading)
    require_classes(table.task, f"column {quoted(str(table.target_name))}")
    return table.features, table.target, str(table.target_name), table.set_aside
