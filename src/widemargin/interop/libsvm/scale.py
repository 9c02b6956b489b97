"""svm-scale, a batch of rows at a time. Nothing here may import scikit-learn, which takes a second."""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from scipy.sparse import csr_matrix

from widemargin.interop.libsvm.columns import distinct, located
from widemargin.interop.libsvm.data import iter_libsvm
from widemargin.interop.libsvm.ranges import Interval, Ranges, read_ranges, write_ranges
from widemargin.interop.libsvm.text import VALUES_PER_WRITE, rounded_rows
from widemargin.runtime.compiler import Array, compiled
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import refusal

Batches = Iterable[tuple[csr_matrix, Array]]


def scale(
    data: StrPath,
    output: BinaryIO,
    limits: Interval,
    y_limits: Interval | None,
    save: StrPath | None,
    restore: StrPath | None,
) -> None:
    """Write the scaled rows. A restored file's limits replace those given."""
    if not all(-math.inf < lower < upper < math.inf for lower, upper in filter(None, (limits, y_limits))):
        raise ValueError("inconsistent lower/upper specification: limits are finite, and the lower is below the upper")
    if save and restore:
        raise ValueError("cannot use -r and -s simultaneously")
    ranges = read_ranges(restore) if restore else None
    batches: Batches = iter_libsvm(data, first_index=0)
    if ranges is None or (y_limits and not ranges.y_limits):
        if Path(data).is_file():
            found = _measure(iter_libsvm(data, first_index=0), limits, y_limits)
        else:  # A pipe can be read only once.
            found = _measure(batches := list(batches), limits, y_limits)
        ranges = replace(ranges, y_limits=y_limits, y_range=found.y_range) if ranges else found
    if save:
        write_ranges(ranges, save)
    try:
        output.writelines(_scaled_text(batches, ranges, bool(restore)))
    except OverflowError as error:
        raise refusal(data, str(error)) from None


def _gathered(indices: Array, least: Array, most: Array, counts: Array) -> tuple[Array, Array, Array, Array]:
    """Merge the ranges and counts that have the same index."""
    used, places = distinct(indices)
    lows, highs = np.full(used.size, np.inf), np.full(used.size, -np.inf)
    np.minimum.at(lows, places, least)
    np.maximum.at(highs, places, most)
    return used, lows, highs, np.bincount(places, counts, used.size)


def _measure(batches: Batches, limits: Interval, y_limits: Interval | None) -> Ranges:
    parts, rows, y_range = [], 0, (math.inf, -math.inf)
    for X, y in batches:
        parts.append(_gathered(X.indices, X.data, X.data, np.ones(X.nnz)))
        if sum(part[0].size for part in parts) >= 2 * parts[0][0].size:  # Merge only when the size has doubled.
            parts = [_gathered(*map(np.concatenate, zip(*parts, strict=True)))]
        rows, y_range = rows + y.size, (min(y_range[0], y.min()), max(y_range[1], y.max()))
    indices, least, most, counts = _gathered(*map(np.concatenate, zip(*parts, strict=True)))
    gaps = counts < rows  # A value that is left out is 0.
    least[gaps], most[gaps] = np.minimum(least[gaps], 0), np.maximum(most[gaps], 0)
    return Ranges(limits, indices, least, most, y_limits, y_range)


def _mapped(values: Array, least: Array | float, most: Array | float, limits: Interval) -> Array:
    """Scale the values with svm-scale's own order of operations, so that the digits are the same."""
    lower, upper = limits
    with np.errstate(all="ignore"):
        mapped = lower + (upper - lower) * (values - least) / (most - least)
    mapped[values == most], mapped[values == least] = upper, lower
    return np.asarray(mapped)


@compiled
def _merge(
    starts: Array, columns: Array, values: Array, gap_columns: Array, gap_values: Array, out: tuple[Array, Array, Array]
) -> int:
    """Write each row's values, with scaled zeros in the columns that it leaves out. Returns how many are not 0."""
    new_starts, new_columns, new_values = out
    count = 0
    for row in range(starts.size - 1):
        entry, end, gap = starts[row], starts[row + 1], 0
        while entry < end or gap < gap_columns.size:
            if entry < end and (gap == gap_columns.size or columns[entry] <= gap_columns[gap]):
                column, value = columns[entry], values[entry]
                gap += gap < gap_columns.size and column == gap_columns[gap]
                entry += 1
            else:
                column, value = gap_columns[gap], gap_values[gap]
                gap += 1
            new_columns[count], new_values[count] = column, value
            count += value != 0
        new_starts[row + 1] = count
    return count


def _scaled_text(batches: Batches, ranges: Ranges, restored: bool) -> Iterator[memoryview]:
    varies = ranges.least < ranges.most
    known, least, most = ranges.indices[varies], ranges.least[varies], ranges.most[varies]
    zeros = _mapped(np.zeros(known.size), least, most, ranges.limits)
    gaps = known[zeros != 0].astype(np.int32), zeros[zeros != 0]
    least, most = np.append(least, 0), np.append(most, 1)  # The extra range is for features that are dropped.
    before, after, unseen = 0, 0, None
    for X, y in batches:
        places = located(X.indices, known)
        values = _mapped(X.data, least[places], most[places], ranges.limits)
        values[dropped := places == known.size] = 0
        if restored and unseen is None and (dropped := dropped & (X.data != 0)).any():
            unseen = X.indices[dropped].min()
            message = f"features that have no range in the range file, such as {unseen}, are scaled to 0"
            warnings.warn(message, stacklevel=2)
        if ranges.y_limits:
            y = _mapped(y, *ranges.y_range, ranges.y_limits)
        step = max(1, VALUES_PER_WRITE * y.size // (X.nnz + y.size * (gaps[0].size + 1)))
        for first in range(0, y.size, step):
            starts, labels = X.indptr[first : first + step + 1].astype(np.int64), y[first : first + step]
            room = starts[-1] - starts[0] + labels.size * gaps[0].size
            out = np.zeros_like(starts), np.empty(room, np.int32), np.empty(room)
            count = _merge(starts, X.indices.astype(np.int32, copy=False), values, *gaps, out)
            if not (np.isfinite(out[2][:count]).all() and np.isfinite(labels).all()):
                raise OverflowError("a scaled value is not finite: its range is too narrow or too wide for float64")
            yield rounded_rows(labels, out[0], out[1][:count], out[2][:count])
            after += count
        before += X.nnz
    if after > before:
        advice = "; if the values are sparse and not negative, use -l 0" if ranges.limits[0] and not restored else ""
        warnings.warn(f"scaling turned {before} nonzeros into {after}{advice}", stacklevel=2)
