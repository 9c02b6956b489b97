"""The threads of one fit or prediction, and the limits that others set on them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Self, TypeVar

import joblib
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from widemargin.runtime import thresholds

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _native_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  This loads SciPy's BLAS, which the controller must find.

    return ThreadpoolController()


class _BlasHold:
    """BLAS's thread limit is process-wide, and threadpoolctl lets only the thread that set it put it back."""

    lock = threading.Lock()  # That thread holds it.
    allowance = 0  # The threads that the native pools allowed before the limit, or 0 while none is set.


def _native_allowance() -> int:
    pools = _native_pools().lib_controllers
    return _BlasHold.allowance or min([int(pool.num_threads) for pool in pools] or [int(joblib.cpu_count())])


@contextmanager
def serial_blas() -> Iterator[None]:
    """Limit BLAS to one thread, so that our threads have the cores. Enter it before work is shared out."""
    if not _BlasHold.lock.acquire(blocking=False):
        yield
        return
    try:
        _BlasHold.allowance = _native_allowance()
        with _native_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _BlasHold.allowance = 0
        _BlasHold.lock.release()


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs` as joblib does, except that None means every core within the limits now in force."""
    cores = int(joblib.cpu_count())
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs)
    backend, configured = get_active_backend()
    if backend.nesting_level and threading.current_thread() is not threading.main_thread():
        return 1  # This is one of joblib's threads. Its processes get their share through the native pools' limits.
    return min(cores if configured is None else thread_count(configured), _native_allowance())


class Workers:
    """Threads that start when first needed and end with the `with` block. The caller's thread is one of them."""

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._executor: ThreadPoolExecutor | None = None
        self._threads: list[threading.Thread] = []
        self.side_by_side = False  # Whether items of a `map` are running at once, each with memory of its own.
        self._occupied = False  # Whether every thread has an item, so that none is free to share work.
        self._cancelled = False
        self._offered = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cancelled = True
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)
        for thread in self._threads:  # The executor loses track of a thread if Ctrl-C comes while it starts.
            thread.join()

    @cached_property
    def count(self) -> int:
        return thread_count(self._n_jobs)

    def check(self) -> None:
        """Leave now if another thread has failed or seen Ctrl-C. Call it between compiled steps."""
        if self._cancelled:
            raise CancelledError

    def are_worth_starting(self, work: int) -> bool:
        """Add work, in tenths of a millisecond, to a running total. Returns whether that repays starting threads."""
        self._offered += work
        return self._offered > thresholds.THREAD_START_WORK or self._executor is not None

    def share(self, task: Callable[[], None], most: int) -> None:
        """Run `task` on up to `most` threads at once. Each run takes pieces of work until none is left."""
        self.check()
        if most < 2 or self._occupied or self.count < 2:
            return task()
        if self._executor is None:
            self._executor = ThreadPoolExecutor(
                self.count - 1, "widemargin", lambda: self._threads.append(threading.current_thread())
            )
        helpers = [self._executor.submit(task) for _ in range(min(most, self.count) - 1)]
        task()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return None

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], parallel: bool = True) -> list[Result]:
        """Apply a function to each item. In parallel, the work inside an item stays on that item's thread."""
        if not parallel or len(items) < 2:
            return [function(item) for item in items]
        results: dict[int, Result] = {}
        failures: list[Exception] = []
        queue = iter(range(len(items)))
        nested, self.side_by_side = self.side_by_side, True

        def drain() -> None:
            for index in queue:
                self._occupied = self._occupied or not nested
                try:
                    self.check()
                    results[index] = function(items[index])
                except Exception as failure:
                    failures.append(failure)
                    self._cancelled = True
                    break
            if not nested:
                self._occupied = False  # This thread is free, so the items still running may share out their work.

        self.share(drain, len(items))
        self.side_by_side = nested
        if failures:
            raise failures[0]
        return [results[index] for index in range(len(items))]
