"""`widemargin compare`."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Option

from widemargin.cli.options import Columns, Data, Preparing, Reading, check_output, given, grouped, opened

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

    from widemargin.auto.data_file import read_examples
    from widemargin.report import comparison

    with opened(data, reading, None, **given(replace(columns, task=None))) as file:
        examples = read_examples(file, columns.target, columns.choices(columns.task))
    steps = preparing.preprocessor(columns)
    result = comparison.compare(examples, None, preprocessor=steps, verbose=sys.stderr.isatty(), **given(design))
    try:
        if output:
            result.save(output, f"Predicting {columns.target or 'the label'} in {data.name}")
    finally:  # The table is printed even if the page cannot be saved.
        print(result)
