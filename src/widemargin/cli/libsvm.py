"""`widemargin libsvm`: the options of svm-train, svm-predict and svm-scale."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

commands = typer.Typer(help="Stand-ins for svm-train, svm-predict and svm-scale.", rich_markup_mode=None)

Probability = Annotated[int, Option("-b", min=0, max=1, help="Whether to estimate probabilities.")]
Quiet = Annotated[bool, Option("-q", help="Print no summary.")]


class _Weighted(TyperCommand):
    """Joins `-wLABEL WEIGHT` into one value, which is all that an option can have."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = iter(args)
        joined = [f"{word} {next(words, '')}" if word.startswith("-w") else word for word in words]
        return super().parse_args(ctx, joined)


def _weight(text: str) -> tuple[float, float]:
    try:
        label, weight = map(float, text.split())
    except ValueError:
        raise typer.BadParameter(f"expected a label and its weight, as in -w1 2.5, but found -w{text}") from None
    if not 0 <= weight < float("inf"):
        raise typer.BadParameter(f"the weight in -w{text} must be finite and not negative")
    return label, weight


@commands.command(cls=_Weighted, context_settings={"help_option_names": ["--help"]})  # Here -h means shrinking.
def train(
    data: Annotated[Path, Argument(help="The training set.")],
    model: Annotated[Path | None, Argument(help="By default, the name of DATA plus .model, in this folder.")] = None,
    kind: Annotated[int, Option("-s", min=0, max=4, help="0 C-SVC, 1 nu-SVC, 2 one-class, 3 SVR, 4 nu-SVR.")] = 0,
    kernel: Annotated[
        int, Option("-t", min=0, max=4, help="0 linear, 1 polynomial, 2 RBF, 3 sigmoid, 4 precomputed.")
    ] = 2,
    degree: Annotated[int, Option("-d", min=0, help="Of the polynomial kernel.")] = 3,
    gamma: Annotated[float, Option("-g", min=0, help="The kernel's gamma; 0 is 1 / the largest index.")] = 0,
    coef0: Annotated[float, Option("-r", help="The constant of the polynomial and sigmoid kernels.")] = 0,
    C: Annotated[float, Option("-c", help="The cost C of -s 0, 3 and 4.")] = 1,
    nu: Annotated[float, Option("-n", help="The nu of -s 1, 2 and 4.")] = 0.5,
    epsilon: Annotated[float, Option("-p", help="Half the width of the tube of -s 3.")] = 0.1,
    cache_size: Annotated[float | None, Option("-m", help="Working memory in MB; by default, what is free.")] = None,
    tol: Annotated[float, Option("-e", help="The tolerance at which to stop.")] = 0.001,
    shrinking: Annotated[int, Option("-h", min=0, max=1, help="Whether to set settled rows aside.")] = 1,
    probability: Probability = 0,
    weights: Annotated[
        list[str] | None, Option("-w", metavar="LABEL WEIGHT", help="As in -w1 2.5: multiply that class's C.")
    ] = None,
    folds: Annotated[int | None, Option("-v", min=2, help="Cross-validate in so many folds; write no model.")] = None,
    quiet: Quiet = False,
) -> None:
    """Train a model, as svm-train does."""
    from widemargin.interop.libsvm import train as training

    parameters = {"degree": degree, "gamma": gamma, "coef0": coef0, "C": C, "nu": nu, "epsilon": epsilon}
    parameters |= {"tol": tol, "shrinking": bool(shrinking)}
    if cache_size is not None:
        parameters["cache_size"] = cache_size
    settings = training.Settings(kind, kernel, parameters, bool(probability), list(map(_weight, weights or [])))
    say = None if quiet else print
    if folds:
        print(training.cross_validate(data, folds, settings, say))
    else:
        training.train(data, model or f"{data.name}.model", settings, say)


@commands.command()
def predict(
    data: Annotated[Path, Argument(help="The test set.")],
    model: Annotated[Path, Argument(help="A model of svm-train's, or of ours in its format.")],
    output: Annotated[Path, Argument(help="Gets a line for each row.")],
    probability: Probability = 0,
    quiet: Quiet = False,
) -> None:
    """Predict with a model, as svm-predict does."""
    from widemargin.interop.libsvm.predict import predict

    predict(data, model, output, bool(probability), (lambda _: None) if quiet else print)


@commands.command()
def scale(
    data: Annotated[Path, Argument(help="The rows to scale.")],
    lower: Annotated[float, Option("-l", help="The features' lower limit.")] = -1,
    upper: Annotated[float, Option("-u", help="The features' upper limit.")] = 1,
    y_limits: Annotated[
        tuple[float, float] | None, Option("-y", metavar="LOWER UPPER", help="Scale the labels too.")
    ] = None,
    save: Annotated[Path | None, Option("-s", help="Save the ranges to this file.")] = None,
    restore: Annotated[Path | None, Option("-r", help="Take the ranges and limits from this file.")] = None,
) -> None:
    """Scale each feature and print the rows, as svm-scale does."""
    from widemargin.interop.libsvm.scale import scale

    scale(data, sys.stdout.buffer, (lower, upper), y_limits, save, restore)
