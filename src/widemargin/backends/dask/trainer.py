"""Training on a Dask cluster: many problems go to the workers whole, and one large problem is split by rows."""

import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any
from uuid import uuid4

from widemargin.backends.dask.cluster import ClusterError, result_of, withdraw, worker_job, worker_threads
from widemargin.backends.dask.gram import ShardedGram
from widemargin.backends.dask.shards import Shards
from widemargin.kernels.kernel import Kernel
from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.training.budget import BudgetTooSmallError
from widemargin.training.calibration import ScoreRows
from widemargin.training.formulations import Formulation, Task
from widemargin.training.machine import Machine
from widemargin.training.trainer import Earlier, Result, Trainer, Work, make_gram

MOST_RESENDS = 3  # A batch that kills every worker it meets must not be sent again for ever.


@dataclass
class SharedData:
    """What `make_gram` needs, copied to every worker when first used."""

    client: Any
    kernel: Kernel
    X: Any
    rows: Array
    centred: bool

    @cached_property
    def sent(self) -> Any:
        return self.client.scatter([(self.X, self.rows, self.centred)], broadcast=True, hash=False)[0]

    def results(
        self, batches: Sequence[Callable[..., list[Any]]], resends: int = MOST_RESENDS
    ) -> Generator[list[Any], None, None]:
        """The result of each batch on the data, in order.

        Dask drops spare copies of data that is idle, and cancels the tasks that need it if the last copy is then lost
        with its worker. The client still has the data, so it sends it again, with the batches that are left.
        """
        futures, done = [self.client.submit(batch, self.sent, key=f"widemargin-{uuid4()}") for batch in batches], 0
        try:
            for future in futures:
                yield result_of(future, self.client)
                done += 1
            return
        except ClusterError as error:
            if not resends or not isinstance(error.__cause__, CancelledError):
                raise
        finally:
            withdraw(futures, self.client)
        worker_threads(self.client)  # This raises if no worker is left to send to.
        del self.sent
        yield from self.results(batches[done:], resends - 1)


def _run_batch(
    works: Sequence[tuple[Kernel, Work[Any]]],
    limits: tuple[float, float, bool],
    cache_size: float | None,
    deadline: float,
    data: tuple[Any, Array, bool],
) -> list[Any]:
    """Run on one of a worker's threads. The deadline is by the wall clock, since a batch may wait for its turn."""
    with worker_job(1, cache_size, deadline - time.time()) as job:
        trainer = cache(lambda kernel: Trainer(make_gram(kernel, *data, job), job, *limits))
        return [work(trainer(kernel)) for kernel, work in works]


def _train_one(
    formulation: Formulation, task: Task, start: Any, calibrate: ScoreRows | None, trainer: Trainer
) -> Machine | BudgetTooSmallError:
    try:
        return trainer.train(formulation, [task], lambda *_: start, calibrate)[0]
    except BudgetTooSmallError as refusal:
        return refusal


@dataclass(frozen=True)
class ClusterTrainer(Trainer):
    """Trains on data that the client holds. If a worker is lost, the others redo its unfinished problems."""

    data: SharedData = field(kw_only=True)

    def train(
        self,
        formulation: Formulation,
        tasks: Sequence[Task],
        earlier: Earlier | None = None,
        calibrate: ScoreRows | None = None,
    ) -> list[Machine]:
        space, client = self.gram.portable_space(), self.data.client
        large = min((task.rows.size for task in tasks), default=0) >= thresholds.SPLIT_ROWS
        if large and space and (len(tasks) == 1 or 2 * len(tasks) <= len(worker_threads(client))):
            split = ShardedGram(space, Shards(self.data.X, client, self.job), self.job)
            return Trainer(split, self.job, *self._limits).train(formulation, tasks, earlier, calibrate)
        formulation.check(tasks)
        self.job.expect(len(tasks))
        starts = [earlier and earlier(index, task) for index, task in enumerate(tasks)]
        works = [partial(_train_one, formulation, *pair, calibrate) for pair in zip(tasks, starts, strict=True)]
        return self.accepted(self.run([(self, work) for work in works]))

    @property
    def _limits(self) -> tuple[float, float, bool]:
        return self.tolerance, self.most_steps, self.shrinking

    def run(self, works: Sequence[tuple[Trainer, Work[Result]]]) -> list[Result]:
        threads = worker_threads(self.data.client).values()
        named = [
            (space.kernel if (space := trainer.gram.portable_space()) else self.data.kernel, work)
            for trainer, work in works
        ]
        count = min(len(works), thresholds.BATCHES_PER_THREAD * sum(threads))
        settings = (self._limits, self.job.cache_size, time.time() + self.job.time_left())
        batches = [partial(_run_batch, named[first::count], *settings) for first in range(count)]
        results: list[Any] = [None] * len(works)
        with closing(self.data.results(batches)) as finished:
            for first, done in enumerate(finished):
                results[first::count] = done
                for _ in done:
                    self.job.report(object(), 1.0)
        return results
