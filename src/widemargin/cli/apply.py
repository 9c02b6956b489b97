"""The commands that use a saved model: `predict`, `evaluate`, `inspect` and `export`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from widemargin.cli.messages import show
from widemargin.cli.options import Data, FirstIndex, Json, Model, Names, Reading, check_output, grouped, refuse_options
from widemargin.runtime.text import printable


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

    from widemargin.auto.data_file import is_libsvm
    from widemargin.auto.batches import libsvm_batches, table_batches
    from widemargin.auto.predict_file import prediction_frame
    from widemargin.storage.streams import rereadable
    from widemargin.tables.files import csv_blocks, write_csv

    fitted = _load(model)
    with rereadable(data) as path:
        if libsvm := is_libsvm(path, reading.options()):
            refuse_options(path, "LIBSVM data", {"copy": copy or None})
            batches = libsvm_batches(fitted, path, first_index, labels=False)
        else:
            refuse_options(path, "a table", {"first_index": first_index})
            batches = table_batches(fitted, path, dict.fromkeys(copy or (), "label"), reading.options())
        frames = (prediction_frame(batch, probabilities, scores) for batch in batches)
        # LIBSVM data gets a bare label a line, as from svm-predict.
        header = not libsvm or probabilities or scores or bool(suffixes & {".csv", ".tsv"})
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
    from sklearn.base import is_regressor

    from widemargin.auto import predict_file as predictions
    from widemargin.auto.data_file import is_libsvm
    from widemargin.auto.batches import libsvm_batches, table_batches
    from widemargin.report.summary import metric_lines
    from widemargin.storage.streams import rereadable

    fitted = _load(model)
    with rereadable(data) as path:
        if is_libsvm(path, reading.options()):
            refuse_options(path, "LIBSVM data", {"target": target})
            batches = libsvm_batches(fitted, path, first_index)
        elif name := target or getattr(fitted, "target_name_", None):
            refuse_options(path, "a table", {"first_index": first_index})
            batches = table_batches(
                fitted, path, {name: "number" if is_regressor(fitted) else "label"}, reading.options()
            )
        else:
            raise ValueError(f"{path}: name the column of true values with --target")
        show(predictions.evaluate(fitted, batches, path), metric_lines, as_json)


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


def _load(path: Path) -> Any:
    from widemargin.storage.model_file import load

    if not hasattr(model := load(path), "predict"):
        raise ValueError(f"{path}: it holds a {type(model).__name__}, which does not predict")
    return model
