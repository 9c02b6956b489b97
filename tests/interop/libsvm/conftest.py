import pytest

from widemargin.cli.main import main


@pytest.fixture
def ours(tmp_path, monkeypatch, capfd):
    """Run `widemargin libsvm ...` in an empty folder, check its exit code, and give what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        code = main(["libsvm", *map(str, arguments)])
        printed = capfd.readouterr()
        assert bool(code) == fails, printed.err
        assert not fails or (printed.err.count("error: ") == 1 and "WIDEMARGIN_DEBUG" not in printed.err)
        return printed

    return run
