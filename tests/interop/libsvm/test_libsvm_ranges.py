import numpy as np
import pytest

from widemargin import FileFormatError
from widemargin.interop.libsvm.ranges import read_ranges, write_ranges

RANGES = "y\n0 1\n-3 2.5\nx\n-1 1\n1 0.10000000000000001 5\n4 -1 3\n17 0 1e+100\n"


def test_a_file_reads_back(tmp_path):
    (path := tmp_path / "range").write_text(RANGES.replace("\n", "\r\n\r\n"))
    ranges = read_ranges(path)
    assert (ranges.limits, ranges.y_limits, ranges.y_range) == ((-1, 1), (0, 1), (-3, 2.5))
    write_ranges(ranges, path)
    assert path.read_text() == RANGES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (RANGES, "", "line 1: expected the line 'x'"),
        (RANGES, "y\n0 1\n", "line 3: .* but the file ends"),
        ("-1 1", "1 1", "line 5: .*1 is not below 1"),
        ("4 -1 3", "4 -1", "line 7: expected an index"),
        ("4 -1 3", "4 -1 nan", "line 7: .*'nan'"),
        ("4 -1 3", "4 5 3", "line 7: .*5 is not below 3"),
        ("4 -1", "4294967297 -1", "line 7: index"),
        ("4 -1", "1 -1", "line 7: index 1 appears more than once"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, old, new, message):
    (path := tmp_path / "range").write_text(RANGES.replace(old, new))
    with pytest.raises(FileFormatError, match=message):
        read_ranges(path)


def test_mutated_files_are_read_or_refused(tmp_path, mutations, peak_memory):
    path, outcomes = tmp_path / "range", set()
    path.write_text(RANGES)
    read_ranges(path)
    with peak_memory(below=2**25):
        for content in mutations(RANGES.encode(), 500):
            path.write_bytes(content)
            try:
                ranges = read_ranges(path)
            except FileFormatError as error:
                assert str(error).isprintable()
                outcomes.add("refused")
                continue
            assert (np.diff(ranges.indices) > 0).all() and (ranges.least <= ranges.most).all()
            outcomes.add("read")
    assert outcomes == {"read", "refused"}
