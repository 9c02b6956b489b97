"""The commands that use a saved model: `predict`, `evaluate`, `inspect` and `export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from widemargin.cli.messages import show
from widemargin.cli.options import Data, FirstIndex, Json, Model, Names, Reading, check_output, grouped, opened
from widemargin.runtime.text import printable

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


@grouped
def predict(
    model: Model,
    data: Data,
    reading: Reading,
    output: Annotated[Path | None, Option("--output", "-o", help="A CSV or TSV file.  [default: the screen]")] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", "--probability", "-p", help="Add each class's probability.")
    ] = False,
    scores: Annotated[bool, Option("--scores", help="Add the decision function.")] = False,
    copy: Annotated[Names, Option(metavar="COLUMN", help="Copy a column, such as an id, to the output.")] = None,
    first_index: FirstIndex = None,
) -> None:
    """Predict every row of a file, in order."""
    suffixes = {suffix.lower() for suffix in output.suffixes[-2:]} if output else set()
    if suffixes & {".parquet", ".xlsx"}:
        raise ValueError(f"{output}: predictions are written as CSV or TSV")
    if output:
        check_output(output, model, data)

    from widemargin.auto.predict_file import predict_file
    from widemargin.tables.csv_output import csv_blocks, write_csv

    fitted = _load(model)
    with opened(data, reading, first_index, copy=copy) as file:
        frames = predict_file(fitted, file, copy or (), probabilities, scores)
        # LIBSVM data gets a bare label a line, as from svm-predict.
        header = not file.is_libsvm or probabilities or scores or bool(suffixes & {".csv", ".tsv"})
        if output:
            write_csv(output, frames, header=header, separator="\t" if ".tsv" in suffixes else ",")
            return
        for text in csv_blocks(frames, header=header):
            sys.stdout.write("\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text)


@grouped
def evaluate(
    model: Model,
    data: Data,
    reading: Reading,
    target: Annotated[
        str | None, Option("--target", "-t", metavar="COLUMN", help="The true values.  [default: as in training]")
    ] = None,
    first_index: FirstIndex = None,
    as_json: Json = False,
) -> None:
    """Measure a model on a file that has the true values."""
    from widemargin.auto.evaluate_file import evaluate_file
    from widemargin.report.summary import metric_lines

    fitted = _load(model)
    with opened(data, reading, first_index, target=target) as file:
        show(evaluate_file(fitted, file, target), metric_lines, as_json)


def inspect(model: Model, as_json: Json = False) -> None:
    """Describe a saved model."""
    from widemargin.report.summary import describe, model_lines

    show(describe(_load(model)), model_lines, as_json)


def export(
    model: Model,
    form: Annotated[Literal["onnx", "libsvm"], Option("--format", help="The format to write.")],
    output: Annotated[Path | None, Option("--output", "-o", help="[default: MODEL, ending in .onnx or .model]")] = None,
) -> None:
    """Write a model as an ONNX graph, preprocessing included, or as a LIBSVM model file."""
    output = output or model.with_suffix(".onnx" if form == "onnx" else ".model")
    check_output(output, model)

    from widemargin.interop.export import export as write

    write(_load(model), output, form)
    print(printable(f"wrote {output}"))


def _load(path: Path) -> "BaseEstimator":
    from widemargin.storage.model_file import load

    if not hasattr(model := load(path), "predict"):
        raise ValueError(f"{path}: it holds a {type(model).__name__}, which does not predict")
    return model
