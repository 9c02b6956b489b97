"""A matrix dealt out to a cluster's workers: of W workers, number w keeps rows w, w + W, w + 2W and so on.

Unlike a split into runs, this keeps the shares even when the rows are sorted and only some of them are active.
"""

import copy
import pickle
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from widemargin.backends.dask.cluster import (
    ClusterError,
    is_dask_array,
    result_of,
    withdraw,
    worker_job,
    worker_threads,
)
from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job

if TYPE_CHECKING:
    from distributed import Client


class Shard:
    """One worker's rows. It is a Dask actor, so a call is a plain message, and no task to schedule."""

    def __init__(self, X: Matrix, threads: int, cache_size: float | None) -> None:
        if isinstance(X, np.ndarray):
            X = np.ascontiguousarray(X, X.dtype if X.dtype == np.float32 else np.float64)
        self.X, self.job = X, worker_job(threads, cache_size)
        self.kept: dict[str, Any] = {}  # what one call leaves for the next

    def call(self, message: bytes) -> Any:
        function, arguments = pickle.loads(message)  # in one piece: Dask is slow to send many small arrays
        return function(self, *arguments)


def _rows(shard: Shard, rows: Array) -> Array:
    return np.asarray(shard.X[rows])


class Shards:
    """The client's view of the matrix. Indexing a dense one fetches rows. One thread at a time may use it."""

    def __init__(self, X: Matrix, client: "Client", job: Job) -> None:
        self.shape, self._client = X.shape, client
        threads = dict(list(worker_threads(client).items())[: X.shape[0]])
        self._workers, self.count = list(threads), len(threads)
        parts = [X[first :: self.count] for first in range(self.count)]
        if is_dask_array(X):
            parts = client.compute(parts)
        else:
            parts = [client.scatter([part], [at], hash=False)[0] for part, at in zip(parts, threads, strict=True)]
        made = [
            client.submit(Shard, part, threads[worker], job.cache_size, actor=True, workers=[worker], pure=False)
            for part, worker in zip(parts, threads, strict=True)
        ]
        job.at_exit(lambda: withdraw(made, client))
        actors = [result_of(future, client, worker) for future, worker in zip(made, threads, strict=True)]
        with client.as_current():  # a handle binds to the current client when it is made
            self._actors = [copy.copy(actor) for actor in actors]
        self.in_use: tuple[object, object] = (None, None)  # the space and the targets that the workers have at hand
        # Most of a working set was in an earlier one, so rows once fetched are kept until their room is full.
        room = job.afford(8 * X.shape[0] * X.shape[1], share=0.1) // (8 * X.shape[1])
        self._fetched, self._slots, self._used = np.empty((room, X.shape[1])), np.full(X.shape[0], -1), 0

    def ask(self, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """One round trip: `function(shard, *arguments)` on the first workers at once, each with its own arguments."""
        try:
            calls = [
                actor.call(pickle.dumps((function, own), 5))
                for actor, own in zip(self._actors, arguments, strict=False)
            ]
            return [result_of(call, self._client, worker) for call, worker in zip(calls, self._workers, strict=False)]
        except (RuntimeError, ValueError) as error:  # Dask's own, for an actor that is gone
            if set(self._workers) <= worker_threads(self._client).keys():
                raise
            raise ClusterError("The Dask cluster lost a worker, which held part of this fit.") from error

    def split(self, rows: Array) -> tuple[list[Array], Array]:
        """Each worker's share of these rows in its own numbering; and the order that undoes joining their answers."""
        own, owners = np.divmod(rows, self.count)
        order, back = np.argsort(owners.astype(np.int16), kind="stable"), np.empty(rows.size, np.intp)
        back[order] = np.arange(rows.size)
        return np.split(own[order], np.cumsum(np.bincount(owners, minlength=self.count))[:-1]), back

    def joined(self, parts: Sequence[Array]) -> Array:
        """The workers' values for all their rows, in the order of the matrix."""
        return np.concatenate(parts)[self.split(np.arange(self.shape[0]))[1]]

    def _fetch(self, rows: Array) -> Array:
        shares, back = self.split(rows)
        return np.concatenate(self.ask(_rows, [(share,) for share in shares]), dtype=np.float64)[back]

    def __getitem__(self, key: Array | tuple[Array, slice]) -> Array:
        rows = key[0] if isinstance(key, tuple) else key
        if rows.size > len(self._fetched):
            return self._fetch(rows)
        if (missing := rows[self._slots[rows] < 0]).size:
            if self._used + missing.size > len(self._fetched):
                self._slots[:], self._used, missing = -1, 0, rows
            slots = np.arange(self._used, self._used + missing.size)
            self._fetched[slots] = self._fetch(missing)
            self._slots[missing], self._used = slots, self._used + missing.size
        return np.asarray(self._fetched[self._slots[rows]])
