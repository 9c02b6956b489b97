"""Where a fit runs: on this machine's threads, on a GPU or on a Dask cluster. Only the user chooses the last two."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from widemargin.backends import cuda as device
from widemargin.backends.dask.cluster import chosen_client, is_dask_array
from widemargin.backends.dask.gram import ShardedGram, fetched_space
from widemargin.backends.dask.shards import Shard, Shards
from widemargin.backends.dask.trainer import ClusterTrainer, SharedData
from widemargin.kernels.computed import TiledGram
from widemargin.kernels.kernel import ON_HISTOGRAMS, Kernel
from widemargin.kernels.packing import Matrix
from widemargin.model.expansion import Expansion
from widemargin.model.kernel_model import KernelModel
from widemargin.runtime.compiler import Array
from widemargin.runtime.job import Job
from widemargin.training.dataset import row_keys
from widemargin.training.trainer import Trainer, make_gram

_ON_GPU: WeakKeyDictionary[KernelModel, KernelModel] = WeakKeyDictionary()


def _is_tiled(kernel: str) -> bool:
    return kernel not in ("linear", "precomputed", "callable")


def _summarise(shard: Shard, not_negative: bool) -> Array:
    X = shard.X
    refused = ~np.isfinite(X) | (X < 0 if not_negative else False)
    with np.errstate(over="ignore", invalid="ignore"):
        means, spreads = X.mean(axis=1, dtype=np.float64), X.std(axis=1, dtype=np.float64)
        halves = row_keys(X, np.zeros(len(X))).view(np.uint32).reshape(-1, 2)
        faults = np.where(refused.any(axis=1), refused.argmax(axis=1), -1)
        return np.column_stack([means - spreads, means + spreads, halves, faults])


class CheckedShards(Shards):
    """A Dask array on its workers, checked there.

    `outline` has two columns with the mean and variance of each row's entries. With a hash of the row, they make
    its `identity`.
    """

    def __init__(self, X: Matrix, kernel: str, job: Job) -> None:
        X = X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X
        if X.ndim != 2 or not X.size or X.dtype.kind not in "biuf" or not isinstance(X._meta, np.ndarray):
            raise ValueError(f"Expected a dense 2D Dask array of real numbers with some rows and columns, not {X!r}.")
        super().__init__(X, chosen_client(), job)
        summary = self.joined(self.ask(_summarise, [(kernel in ON_HISTOGRAMS,)] * self.count))
        if (faulty := np.flatnonzero(summary[:, -1] >= 0)).size:
            column = int(summary[faulty[0], -1])
            value = self[faulty[:1]][0, column]
            found = f"Input X contains {value:g} at row {faulty[0]}, column {column}".replace("nan", "NaN")
            raise ValueError(f"{found}, which the {kernel} kernel cannot take.")
        self.outline, self.identity = np.ascontiguousarray(summary[:, :2]), np.ascontiguousarray(summary[:, :-1])


def placed(X: Matrix, kernel: str, job: Job) -> Matrix:
    """X as it was; or, if it is a Dask array and there is a cluster, dealt out to the workers."""
    if chosen_client() is None or not is_dask_array(X):
        return X
    if not _is_tiled(kernel):
        raise ValueError("A fit from a Dask array takes no linear, precomputed or callable kernel: pass X.compute().")
    return CheckedShards(X, kernel, job)


def make_trainer(
    kernel: Kernel,
    X: Matrix,
    rows: Array,
    centred: bool,
    job: Job,
    limits: tuple[float, float, bool],
    hardware: str,
    exact: bool,
) -> Trainer:
    """The `limits` are the trainer's tolerance, its most steps, and whether it shrinks."""
    client = chosen_client()
    if hardware == "cuda" and (client is not None or not _is_tiled(kernel.name)):
        raise ValueError("device='cuda' takes no Dask cluster, and no linear, precomputed or callable kernel.")
    if client is not None and not exact:
        raise ValueError("n_components trains on one machine: it takes no Dask cluster, and no Dask array on one.")
    if isinstance(X, Shards):
        return Trainer(ShardedGram(fetched_space(kernel, X, rows), X, job), job, *limits)
    gram = make_gram(kernel, X, rows, centred, job)
    if hardware == "cuda" and (space := gram.portable_space()):
        return Trainer(device.DeviceGram(TiledGram(space, job), device.cuda(), caches=exact), job, *limits)
    if client is not None:
        return ClusterTrainer(gram, job, *limits, data=SharedData(client, kernel, X, rows, centred))
    return Trainer(gram, job, *limits)


def on_device(model: KernelModel, hardware: str) -> KernelModel:
    """The model, or for "cuda" a copy that predicts on the GPU. The copy lasts as long as the model."""
    if hardware != "cuda" or not (_is_tiled(model.kernel.name) and model.support.size):
        return model
    if model not in _ON_GPU:
        _ON_GPU[model] = replace(model, accelerator=_gpu_expansion)
    return _ON_GPU[model]


def _gpu_expansion(model: KernelModel) -> Expansion | None:
    """None if there is no GPU, since a fitted model must predict anywhere."""
    try:
        return device.DeviceExpansion(model.kernel, model.vectors, model.weights, model.intercepts, device.cuda())
    except device.NoDeviceError:
        return None
