"""The `widemargin` command. Commands import NumPy and the rest only when they run, so that help comes at once."""

import gc
from collections.abc import Sequence
from typing import Annotated

import typer

from widemargin import __version__
from widemargin.cli.apply import evaluate, export, inspect, predict
from widemargin.cli.compare import compare
from widemargin.cli.fit import fit
from widemargin.cli.libsvm import commands as libsvm
from widemargin.cli.messages import guarded

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["--help", "-h"]})
for command in (fit, predict, evaluate, inspect, compare, export):
    app.command()(command)
app.add_typer(libsvm, name="libsvm")


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Support vector machines that fit fast and prove their answer optimal."""
    if version or context.invoked_subcommand is None:
        typer.echo(f"widemargin {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit code."""
    return guarded(lambda: app(arguments, prog_name="widemargin", standalone_mode=False))


def run() -> int:
    """As `main`, for a process that is ours alone.

    The imports make a great many objects, which all stay. Searching them for cycles, again and again and once more
    at exit, would take 40% of a short command's time.
    """
    gc.set_threshold(50_000)
    code = main()
    gc.freeze()
    return code
