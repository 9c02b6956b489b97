"""Ways to reach the solver's paths for large data with small data, and to see that they were reached."""

import numpy as np

from widemargin.kernels.locality import Locality
from widemargin.kernels.stored import CachedGram
from widemargin.qp import neighbourhood, second_order, solver
from widemargin.qp.certificate import Certifier
from widemargin.qp.shrinking import ActiveSet
from widemargin.runtime import thresholds
from widemargin.training.batches import Batch

SMALL = {
    "TINY_ROWS": 8,
    "WORKING_SET": 32,
    "WHOLE_VARIABLES": 16,
    "BUSY_WHOLE_VARIABLES": 16,
    "SHRINKING_SHARE": 0.9,
    "NEIGHBOUR_SWEEPS": 0,
    "SKIPPING_ROWS": 16,
    "SKIPPING_TARGETS": 8,
    "SKIPPING_SHARE": 0.1,
    "SHORT_CACHED_ROW": 16,
    "THREAD_READS": 64,
    "PROBE_ROWS": 100,
}

# Each path: the function that it goes through, and a test of that call's result and arguments.
PATHS = {
    "shrinking": (ActiveSet, "thaw", lambda thawed, *_: thawed),
    "several blocks": (solver.Solver, "_solve_some", lambda _, solver, *__: solver.point.steps > 0),
    "neighbour blocks": (neighbourhood, "_worst_run", lambda run, *_: run.size > 1),
    "skipped entries": (Locality, "clearances", lambda gaps, _, sources, __: (gaps[:, : sources.rows] > 0).any()),
    "float32": (Certifier, "recheck", lambda _, __, ___, dtype: dtype is np.float32),
    "cache": (CachedGram, "_admit", lambda slots, *_: (slots >= 0).any()),
    "cache overflow": (CachedGram, "_admit", lambda slots, *_: (slots < 0).any()),
    "levelling": (solver, "level", lambda change, *_: change.any()),
    "second order on all": (second_order.SecondOrder, "improve", lambda _, method, *__: method.is_whole),
    "second order on a block": (second_order.SecondOrder, "improve", lambda _, method, *__: not method.is_whole),
    "narrow factor": (second_order, "narrow_factor", lambda factor, *_: factor is not None),
    "batch": (Batch, "_machines", lambda machines, *_: any(machines)),
}


def set_thresholds(monkeypatch, **values):
    for name, value in values.items():
        monkeypatch.setattr(thresholds, name, value)


def lower_thresholds(monkeypatch, rng):
    """Make some dozens of rows count as many. Among the paths that exclude each other, chance decides."""
    choices = {"WORKING_SET": [16, 32, 64], "BUSY_WHOLE_VARIABLES": [16, 60], "CACHED_ENTRY": [0, 100]}
    choices |= {"COSTLY_ENTRY": [0, 200], "PROBE_TIME": [0, 4e7]}
    set_thresholds(monkeypatch, **SMALL | {name: rng.choice(values).item() for name, values in choices.items()})


def watch_paths(monkeypatch):
    """A set that gains the name of each path as it is taken."""
    reached = set()

    def watched(path, function, was_taken):
        def call(*arguments):
            result = function(*arguments)
            reached.update([path] if was_taken(result, *arguments) else [])
            return result

        return call

    for path, (owner, name, was_taken) in PATHS.items():
        monkeypatch.setattr(owner, name, watched(path, getattr(owner, name), was_taken))
    return reached
