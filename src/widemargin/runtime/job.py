"""The threads, memory and time that one call may use, and its progress bar."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Self

from widemargin.runtime import thresholds
from widemargin.runtime.memory import MEGABYTE, default_budget
from widemargin.runtime.threads import Workers

if TYPE_CHECKING:
    from rich.progress import Progress


class Stop(StrEnum):
    """Why the solver returned."""

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    MAX_TIME = "max_time"
    PRECISION = "precision"  # Float64 cannot reach the tolerance.
    UNBOUNDED = "unbounded"  # A variable without a bound went past the problem's `reach`.


class Job:
    """The resources of one fit or prediction. Use it in a `with` block."""

    def __init__(
        self,
        n_jobs: int | None = None,
        cache_size: float | None = None,
        max_time: float | None = None,
        verbose: bool = False,
    ) -> None:
        self.workers = Workers(n_jobs)
        self.cache_size = cache_size
        self._deadline = time.monotonic() + (math.inf if max_time is None else max_time)
        self._verbose = verbose
        self._bar: Progress | None = None
        self._shares: dict[object, float] = {}
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        if self._verbose:
            from rich.console import Console
            from rich.progress import Progress, TimeElapsedColumn

            columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
            self._bar = self._exits.enter_context(Progress(*columns, console=Console(stderr=True)))
            self._bar.add_task("Fitting", total=None)
        self._exits.enter_context(self.workers)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._exits.close()
        while isinstance(error, SystemError):  # Numba wraps a Ctrl-C that comes while it returns an array.
            if isinstance(error := error.__cause__, KeyboardInterrupt):
                raise error from None

    def at_exit(self, release: Callable[[], object]) -> None:
        self._exits.callback(release)

    @cached_property
    def budget(self) -> int:
        """Bytes of working memory, for all threads together."""
        return default_budget() if self.cache_size is None else int(self.cache_size * MEGABYTE)

    def afford(self, size: float, share: float = 1.0) -> int:
        """As many of `size` bytes as one thread's `share` of the budget allows."""
        if self.cache_size is None and size <= thresholds.SMALL_ALLOCATION:
            return int(size)
        return int(min(size, share * self.budget / (self.workers.count if self.workers.side_by_side else 1)))

    def time_left(self) -> float:
        return self._deadline - time.monotonic()

    def out_of_time(self) -> bool:
        self.workers.check()
        return self.time_left() < 0

    def expect(self, tasks: int) -> None:
        """Announce more tasks to the progress bar."""
        if self._bar is not None:
            self._bar.update(self._bar.tasks[0].id, total=(self._bar.tasks[0].total or 0) + tasks)

    def report(self, task: object, fraction: float) -> None:
        """Show how far a task has come. The bar never moves back."""
        if self._bar is not None and fraction > (before := self._shares.get(task, 0.0)):
            self._shares[task] = fraction
            self._bar.advance(self._bar.tasks[0].id, fraction - before)
