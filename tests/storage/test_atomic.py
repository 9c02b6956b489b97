import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from widemargin.storage.atomic import replacing


def write(path, content=b"new"):
    with replacing(path) as stream:
        stream.write(content)


@pytest.fixture
def existing(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    return path


def test_the_file_changes_only_at_the_end(existing):
    with replacing(existing) as stream:
        stream.write(b"new")
        stream.flush()
        assert existing.read_bytes() == b"old"
    assert existing.read_bytes() == b"new"
    assert list(existing.parent.iterdir()) == [existing]


@pytest.mark.parametrize("failure", [ValueError, OSError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_no_litter(existing, failure):
    with pytest.raises(failure), replacing(existing) as stream:
        stream.write(b"half")
        raise failure
    assert existing.read_bytes() == b"old"
    assert list(existing.parent.iterdir()) == [existing]


def test_permissions_are_kept_or_follow_the_umask(existing, tmp_path):
    existing.chmod(0o604)
    before = os.umask(0o027)
    try:
        write(existing)
        write(tmp_path / "fresh")
    finally:
        os.umask(before)
    assert stat.S_IMODE(existing.stat().st_mode) == 0o604
    assert stat.S_IMODE((tmp_path / "fresh").stat().st_mode) == 0o640


def test_a_link_is_written_through(existing, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(existing)
    write(link)
    assert link.is_symlink()
    assert existing.read_bytes() == b"new"


def test_a_pipe_is_written_directly(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        write(pipe)
    assert received.result() == b"new"


def test_redirected_standard_output_is_appended_to(capfd):
    os.write(1, b"before ")
    write("/dev/stdout")
    os.write(1, b" after")
    assert capfd.readouterr().out == "before new after"


def test_errors_name_the_path_that_was_given(tmp_path):
    path = tmp_path / "absent" / "model"
    with pytest.raises(FileNotFoundError) as caught:
        write(path)
    assert caught.value.filename == str(path)
    with pytest.raises(IsADirectoryError):
        write(tmp_path)
