"""The Dask cluster that the user has chosen, and waiting for it without ever hanging. Dask is imported on use."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from widemargin.runtime.job import Job

if TYPE_CHECKING:
    from distributed import Client, Future

PATIENCE = 0.5  # Seconds between checks that the workers being waited for are still there.

_chosen: ContextVar["Client | None"] = ContextVar("widemargin_cluster", default=None)


class ClusterError(ConnectionError):
    """The cluster has no workers, or has lost one that the fit needs."""


@contextmanager
def on_cluster(client: "Client | str") -> Iterator["Client"]:
    """Train the kernel estimators on a Dask cluster, within a `with` block and on this thread.

    Parameters
    ----------
    client : distributed.Client or str
        A client, or the address of a scheduler to stay connected to until the block ends.
    """
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("A cluster needs Dask: pip install 'widemargin[dask]'") from None
    with ExitStack() as exits:
        if isinstance(client, str):
            client = exits.enter_context(Client(client, set_as_default=False))
        elif not isinstance(client, Client):
            raise TypeError(f"on_cluster takes a distributed.Client or a scheduler's address, not {client!r}.")
        exits.callback(_chosen.reset, _chosen.set(client))
        yield client


def chosen_client() -> "Client | None":
    return _chosen.get()


def is_dask_array(X: object) -> bool:
    return type(X).__module__.startswith("dask") and hasattr(X, "chunks")


def cluster_of(X: object) -> AbstractContextManager["Client | None"]:
    """Use the cluster that would compute X, if X is a Dask array and none is chosen. Yields the client, or None."""
    if chosen_client() is None and is_dask_array(X):
        from dask.base import get_scheduler

        if hasattr(client := getattr(get_scheduler(), "__self__", None), "scheduler_info"):
            return on_cluster(client)
    return nullcontext(chosen_client())


def worker_threads(client: "Client") -> dict[str, int]:
    """Each worker's address, and its threads."""
    if client.status != "running" or not (threads := client.nthreads()):
        raise ClusterError("The Dask cluster has no workers, or its scheduler is gone.")
    return dict(sorted(threads.items()))


def worker_job(threads: int, cache_size: float | None, max_time: float | None = None) -> Job:
    """A job on some of this worker's threads, with their share of its memory. Dask kills a worker past its limit."""
    from distributed import get_worker

    worker, job = get_worker(), Job(threads, cache_size, max_time)
    if limit := worker.memory_manager.memory_limit:
        job.budget = min(job.budget, limit // 2)
    job.budget = job.budget * threads // worker.state.nthreads
    return job


def withdraw(futures: list["Future"], client: "Client") -> None:
    """Free what these futures hold on the workers, and drop those not begun, even if others refer to them."""
    if client.status == "running":
        with suppress(OSError):
            client.cancel(futures, force=True)


def result_of(future: "Future", client: "Client", worker: str | None = None) -> Any:
    """Wait for a task or an actor's call, for as long as its worker (or, with none named, any worker) lives."""
    from distributed import KilledWorker

    lost = f"The Dask cluster lost {f'the worker {worker}' if worker else 'a worker'}, which held part of this fit."
    while True:
        try:
            return future.result(None if (ended := future.done()) else PATIENCE)  # A large result is slow to fetch.
        except TimeoutError:
            if ended:  # The task itself raised it.
                raise
            workers = worker_threads(client)
            if worker and worker not in workers:
                raise ClusterError(lost) from None
        except (OSError, CancelledError, KilledWorker) as error:
            raise ClusterError(lost) from error
