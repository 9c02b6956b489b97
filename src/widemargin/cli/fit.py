"""`widemargin fit`."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Option

from widemargin.auto.catalog import MODELS, stated_task
from widemargin.cli.messages import say, show
from widemargin.cli.options import (
    Columns,
    Data,
    FirstIndex,
    Json,
    Preparing,
    Reading,
    check_output,
    given,
    grouped,
    opened,
)


@dataclass(frozen=True)
class Parameters:
    """The estimators' own parameters, under their names in Python."""

    kernel: Annotated[
        str | None, Option(help="rbf (the usual default), linear, poly, sigmoid, laplacian, chi2 or intersection.")
    ] = None
    C: Annotated[float | None, Option("-C", "-c", "--C", "--cost", help="The price of a unit of slack.")] = None
    gamma: Annotated[str | None, Option("--gamma", "-g", help="A number, 'scale' or 'auto'.")] = None
    degree: Annotated[int | None, Option(help="Of the polynomial kernel.")] = None
    coef0: Annotated[float | None, Option(help="The constant of the polynomial and sigmoid kernels.")] = None
    nu: Annotated[float | None, Option(help="The share of margin errors, in nu-svc, nu-svr and one-class.")] = None
    epsilon: Annotated[float | None, Option(help="Half the width of the tube, in the target's units.")] = None
    budget: Annotated[float | None, Option(help="The total slack that max-margin allows.")] = None
    multi_class: Annotated[Literal["ovo", "ovr"] | None, Option(help="Pairs, or each class against the rest.")] = None
    probability: Annotated[
        bool | None, Option("--probability/--no-probability", help="Whether to calibrate probabilities.")
    ] = None
    tol: Annotated[float | None, Option(help="The largest violation of optimality to accept.")] = None
    max_iter: Annotated[int | None, Option(help="The most solver steps for each problem.")] = None
    max_time: Annotated[float | None, Option(help="Seconds allowed to each search and each fit.")] = None
    cache_size: Annotated[float | None, Option(help="A bound on the solver's working memory, in MB.")] = None
    n_components: Annotated[
        int | None, Option(help="Train an approximate svc or svr on this many landmarks.  [default: exact]")
    ] = None
    device: Annotated[Literal["cpu", "cuda"] | None, Option(help="Where kernel values are computed.")] = None
    n_jobs: Annotated[int | None, Option("--jobs", "-j", help="Threads.  [default: every core]")] = None

    def stated(self) -> dict[str, object]:
        values = given(self)
        if self.gamma is not None and self.gamma not in ("scale", "auto"):
            values["gamma"] = _number(self.gamma, "--gamma")
        return values


@dataclass(frozen=True)
class Searching:
    """How parameters are chosen, and the result measured."""

    tune: Annotated[
        bool | None, Option("--tune/--no-tune", help="Search for the parameters not given.  [default: if none is]")
    ] = None
    scoring: Annotated[str | None, Option(help="The scikit-learn scorer to tune for, such as roc_auc.")] = None
    cv: Annotated[int | None, Option(help="Folds for the reported score; 0 for no score.  [default: up to 5]")] = None
    random_state: Annotated[int | None, Option("--seed", min=0, help="Draws the folds.  [default: 0]")] = None


@grouped
def fit(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    columns: Columns,
    parameters: Parameters,
    searching: Searching,
    preparing: Preparing,
    reading: Reading,
    model: Annotated[str | None, Option(help=f"{', '.join(MODELS)}.  [default: svc or svr]")] = None,
    class_weight: Annotated[
        list[str] | None, Option(metavar="LABEL=WEIGHT", help="Repeat for more classes, or give 'balanced'.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Train on this Dask scheduler's cluster.")] = None,
    first_index: FirstIndex = None,
    as_json: Json = False,
) -> None:
    """Train a model on a table or a LIBSVM file, and save it."""
    task = stated_task(model, columns.task)
    if task == "novelty" and columns.target is not None:
        raise ValueError(f"{model} has no target; leave the column out with --drop")
    if scheduler is not None and model is not None and model.startswith("linear"):
        raise ValueError(f"{model} trains on one machine, so --scheduler does not apply")
    check_output(output, data)
    settings = given(searching) | given(preparing)
    settings |= {"parameters": parameters.stated(), "class_weight": _weights(class_weight)}

    from widemargin.auto.estimator import AutoSVM
    from widemargin.auto.fit_file import fit_file
    from widemargin.backends.dask.cluster import on_cluster
    from widemargin.report.summary import describe, model_lines
    from widemargin.storage.model_file import save

    auto = AutoSVM(model, verbose=sys.stderr.isatty(), **settings)
    cluster = nullcontext() if scheduler is None else on_cluster(scheduler)
    announce = None if scheduler else lambda note: say(f"note: {note}")
    with cluster, opened(data, reading, first_index, **given(replace(columns, task=None))) as file:
        fitted = fit_file(auto, file, columns.target, columns.choices(task), announce)
    save(fitted, output)
    show(describe(fitted), model_lines, as_json)


def _weights(pairs: list[str] | None) -> dict[str, float] | str | None:
    if not pairs or pairs == ["balanced"]:
        return "balanced" if pairs else None
    if not all("=" in pair for pair in pairs):
        raise BadParameter("give LABEL=WEIGHT, or 'balanced' alone", param_hint="--class-weight")
    return {label: _number(weight, "--class-weight") for label, _, weight in (pair.rpartition("=") for pair in pairs)}


def _number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise BadParameter(f"{text!r} is not a number", param_hint=option) from None
