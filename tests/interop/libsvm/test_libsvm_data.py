import bz2
import gzip
import lzma
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
from libsvm_programs import write_libsvm
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from widemargin.interop.libsvm.data import iter_libsvm, load_libsvm, read_libsvm
from widemargin.runtime.errors import FileFormatError
from widemargin.storage import streams

CLEAN = b"+1 1:0.5 3:-2e1\n-1\n1.2 2:7\n"
PACKERS = [gzip.compress, bz2.compress, lzma.compress]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "data"
        path.write_bytes(content)
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b" ", b" \t").replace(b"\n", b" \n\n "),
        CLEAN.decode().encode("utf-8-sig"),
        CLEAN.decode().encode("utf-16"),
        b"# caf\xe9\n+1 qid:3 3:-20. 1:.5# 4:1\n-1 qid:3\n1.2 +2:7 # note\n",
        *(pack(CLEAN) for pack in PACKERS),
    ],
    ids=range(11),
)
def test_spellings_of_one_file(saved, content):
    X, y = read_libsvm(saved(content))
    assert_array_equal(X.toarray(), [[0.5, 0, -20], [0, 0, 0], [0, 7, 0]])
    assert_array_equal(y, [1, -1, 1.2])
    assert X.has_sorted_indices


def test_numbers_are_those_of_float(saved):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=10_000) * 10.0 ** rng.integers(-320, 300, 10_000)
    words = [f"{number:{style}}" for number in numbers for style in (".6g", ".16g", ".17g", ".18e", ".25g")]
    words += [f"{(Decimal(number) + Decimal(np.nextafter(number, 0))) / 2:.18e}" for number in numbers]  # near ties
    words += ["9007199254740993", "9007199254740995", "1e23", "-0", "0e999", "5e-324", "1e-00005", "9" * 19, "9" * 20]
    X, y = read_libsvm(saved("".join(f"{word} 1:{word}\n" for word in words).encode()))
    expected = np.array([float(word) for word in words])
    assert y.tobytes() == expected.tobytes()
    assert_array_equal(X.data, expected)


@pytest.mark.parametrize("name", ["data", "data.gz", "data.bz2"])
def test_written_files_read_back_exactly_here_and_in_scikit_learn(tmp_path, name):
    X = sparse.random(60, 30, 0.05, "csr", random_state=0)
    y = np.random.default_rng(0).normal(size=60)
    write_libsvm(tmp_path / name, X, y)
    for read in (read_libsvm, load_svmlight_file):
        rows, labels = read(tmp_path / name, n_features=30)
        assert_array_equal(rows.toarray(), X.toarray())
        assert_array_equal(labels, y)


def test_the_written_text(tmp_path):
    write_libsvm(tmp_path / "data", [[1, 0, 0.1], [0, 0, 0]], [1, -1])
    assert (tmp_path / "data").read_text() == "1 1:1 3:0.1\n-1\n"


def test_a_test_file_lines_up_with_training_numbered_from_zero(saved):
    training = load_libsvm(saved(b"1 0:5 2:7\n"))
    assert_array_equal(training.X.toarray(), [[5, 0, 7]])
    X, _ = read_libsvm(saved(b"1 1:6\n"), 3, first_index=training.first_index)
    assert_array_equal(X.toarray(), [[0, 6, 0]])


def test_index_zero_is_refused_when_training_had_none(saved):
    training = load_libsvm(saved(CLEAN))
    with pytest.raises(FileFormatError, match="line 2: index 0"):
        read_libsvm(saved(b"1 1:1\n1 0:1\n"), 3, first_index=training.first_index)


def test_n_features_pads_but_never_drops(saved):
    assert read_libsvm(saved(CLEAN), 5)[0].shape == (3, 5)
    assert read_libsvm(saved(CLEAN), 2)[0].shape == (3, 3)


def test_batches_make_up_the_file_and_keep_count_of_lines(saved):
    path = saved(CLEAN * 20)
    blocks, labels = zip(*iter_libsvm(path, batch_bytes=16), strict=True)
    X, y = read_libsvm(path)
    assert len(blocks) > 10
    assert_array_equal(sparse.vstack(blocks).toarray(), X.toarray())
    assert_array_equal(np.concatenate(labels), y)
    with pytest.raises(FileFormatError, match="line 61:"):
        list(iter_libsvm(saved(CLEAN * 20 + b"x"), batch_bytes=16))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"1 4294967297:1", "index '4294967297' is not between"),
        (b"1 -1:1", "index '-1' is not between"),
        (b"1 2:1 5:1 2:3", "index 2 appears more than once"),
        (b"1 2:nan", "feature 2's value 'nan' is not a finite"),
        (b"1 2:1e999", "not a finite"),
        (b"inf 2:1", "label 'inf' is not a finite"),
        (b"1 2:", "'' is not a number"),
        (b"1 2:1e", "not a number"),
        (b"1 2:1_0", "not a number"),
        (b"1 2:1.2.3", "not a number"),
        (b"1 :1", "expected index:value"),
        (b"1 0.5 0.7", "is this a table"),
        (b"yes 1:1", "label 'yes' is not a number"),
        (b"1:1 2:1", "has no label"),
        (b"age,sex,label", "CSV"),
    ],
)
def test_errors_name_the_file_the_line_and_the_cause(saved, line, cause):
    with pytest.raises(FileFormatError, match=f"data, line 5: .*{cause}"):
        read_libsvm(saved(CLEAN + b"\n" + line + b"\n" + CLEAN))


@pytest.mark.parametrize("content", [b"", b"\n# nothing\n"])
def test_a_file_without_rows(saved, content):
    with pytest.raises(FileFormatError, match="no rows"):
        read_libsvm(saved(content))


@pytest.mark.parametrize("pack", PACKERS)
def test_a_truncated_archive(saved, pack):
    with pytest.raises(FileFormatError, match="truncated"):
        read_libsvm(saved(pack(CLEAN * 50)[:-9]))


def test_an_endless_line(saved, monkeypatch):
    monkeypatch.setattr(streams, "LONGEST_LINE", 100)
    with pytest.raises(FileFormatError, match="line 4: the line is longer"):
        read_libsvm(saved(CLEAN + b"1" * 1000))


def test_mutated_files_are_read_or_refused_in_little_memory(saved, mutations):
    read_libsvm(saved(CLEAN))  # compiles
    outcomes = set()
    tracemalloc.start()
    try:
        for content in [*mutations(CLEAN * 3, 600), *mutations(gzip.compress(CLEAN, mtime=0), 100)]:
            try:
                X, y = read_libsvm(saved(content))
            except FileFormatError as error:
                assert str(error).isprintable()
                outcomes.add("refused")
            else:
                X.check_format()
                assert np.isfinite(X.data).all() and np.isfinite(y).all()
                outcomes.add("read")
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
    assert outcomes == {"read", "refused"}
