"""svm-scale's range file."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from widemargin.interop.libsvm.scanner import LARGEST_INDEX
from widemargin.interop.libsvm.text import VALUES_PER_WRITE, finite_numbers, split_lines, text_blocks
from widemargin.runtime.compiler import Array
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import open_output, refusal

Interval = tuple[float, float]


@dataclass(frozen=True)
class Ranges:
    """Each feature's range is mapped onto `limits`, and the labels' onto `y_limits` if there are any."""

    limits: Interval
    indices: Array  # They are in ascending order.
    least: Array
    most: Array
    y_limits: Interval | None = None
    y_range: Interval = (0.0, 0.0)


def write_ranges(ranges: Ranges, path: StrPath) -> None:
    """Write the file atomically. A feature that never varies is left out."""
    table = np.column_stack([ranges.indices, ranges.least, ranges.most])[ranges.least < ranges.most]
    with open_output(path) as stream:
        if ranges.y_limits:
            stream.write(b"y\n%.17g %.17g\n%.17g %.17g\n" % (*ranges.y_limits, *ranges.y_range))
        stream.write(b"x\n%.17g %.17g\n" % ranges.limits)
        for block in np.split(table, range(VALUES_PER_WRITE, len(table), VALUES_PER_WRITE)):
            stream.write(b"%d %.17g %.17g\n" * len(block) % tuple(block.ravel().tolist()))


def read_ranges(path: StrPath) -> Ranges:
    """Read the file, or raise a `FileFormatError` that names the line at fault."""
    with closing(text_blocks(path)) as blocks:
        lines = ((number, words) for block in blocks for number, words, _ in split_lines(*block))
        number = 0

        def advance() -> list[str]:
            nonlocal number
            number, words = next(lines, (number + 1, []))
            return words

        def refuse(cause: str) -> Exception:
            return refusal(path, cause, f"line {number}")

        def interval(words: list[str], count: int, what: str, may_be_point: bool) -> list[float]:
            if len(words) != count:
                raise refuse(f"expected {what}" + ("" if words else ", but the file ends"))
            *_, low, high = numbers = finite_numbers(words, path, number)
            if low > high or (low == high and not may_be_point):
                raise refuse(f"expected {what}, but {low:g} is not below {high:g}")
            return numbers

        y_limits, y_range = None, (0.0, 0.0)
        if (words := advance()) == ["y"]:
            lower, upper = interval(advance(), 2, "the labels' lower and upper limits", False)
            least, most = interval(advance(), 2, "the least and greatest label", True)
            y_limits, y_range, words = (lower, upper), (least, most), advance()
        if words != ["x"]:
            raise refuse("expected the line 'x' of a range file, such as svm-scale -s writes")
        lower, upper = interval(advance(), 2, "the lower and upper limits", False)
        features: dict[float, list[float]] = {}
        while words := advance():
            index = (row := interval(words, 3, "an index, and its least and greatest value", True))[0]
            if not (index.is_integer() and 0 <= index <= LARGEST_INDEX):
                raise refuse(f"index {index:g} is not a whole number between 0 and {LARGEST_INDEX}")
            if features.setdefault(index, row) is not row:
                raise refuse(f"index {index:.0f} appears more than once")
    table = np.array(sorted(features.values())).reshape(-1, 3)
    return Ranges((lower, upper), table[:, 0].astype(np.int64), table[:, 1], table[:, 2], y_limits, y_range)
