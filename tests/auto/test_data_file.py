import pytest

from widemargin.auto.data_file import is_libsvm

LIBSVM = ["1 1:2\n", "# note\n\n+1 qid:3 1:2 2:3\r\n", "1\n-1 3:1\n", "yes 1:2 2:3\n", "1 1:x\n", "1,2 1:1 2:1\n"]
TABLES = ["a,b\n1,2\n", "n\ttime\n1\t12:30\n2\t13:45\n", "At 12:30\na,b\n1,2\n3,4\n", "1 2 3\n4 5 6\n", "a\n1\n"]
TABLES += ["when,y\n2024-01-01 12:30,1\n2024-01-02 12:30,2\n"]


@pytest.mark.parametrize("content", LIBSVM + TABLES)
def test_the_content_tells_the_format(tmp_path, content):
    (tmp_path / "data").write_text(content)
    assert is_libsvm(tmp_path / "data") == (content in LIBSVM)
