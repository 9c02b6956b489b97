"""Errors, warnings and Ctrl-C, each as one line on standard error and an exit code."""

import json
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import typer

from widemargin.runtime.text import printable

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141


def say(text: object) -> None:
    """Print one line on standard error."""
    print(printable(" ".join(str(text).split("\n"))), file=sys.stderr)


def show(facts: dict[str, Any], lines: Callable[[dict[str, Any]], list[str]], as_json: bool) -> None:
    """Print a command's result."""
    print(json.dumps(facts, indent=2, default=lambda value: value.item()) if as_json else "\n".join(lines(facts)))


def guarded(command: Callable[[], object]) -> int:
    """Run a command and return its exit code. Commands just raise and warn; WIDEMARGIN_DEBUG=1 shows a traceback."""
    said: set[str] = set()

    def warn(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in said:  # Every fold would repeat the same warning.
            said.add(str(message))
            say(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = warn
        try:
            code = command()
            sys.stdout.flush()
        except (KeyboardInterrupt, typer.Abort):
            code = INTERRUPTED
        except BrokenPipeError:  # This happens under `| head`. Without the next line, Python would complain at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            code = PIPE_CLOSED
        except Exception as error:
            if os.environ.get("WIDEMARGIN_DEBUG"):
                raise
            say(f"error: {_cause(error)}")
            code = getattr(error, "exit_code", FAILED)
    if code == INTERRUPTED:
        say("interrupted")
    return code if isinstance(code, int) else 0


def _cause(error: Exception) -> str:
    if hasattr(error, "format_message"):  # Typer raised this error about the arguments.
        return str(error.format_message())
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | TypeError | OSError | MemoryError | ImportError) and str(error):
        return str(error)
    return f"{type(error).__name__}: {error} (WIDEMARGIN_DEBUG=1 shows where)"
