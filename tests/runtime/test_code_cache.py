"""The cache of machine code, on a small package that has a copy of `runtime` and a few compiled functions."""

import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import widemargin
from widemargin.runtime import code_cache
from widemargin.runtime.compiler import compiled

FILES = {
    "__init__.py": "",
    "plain.py": "OFFSET = 100\n",
    "callee.py": """
from widemargin.plain import OFFSET
from widemargin.runtime.compiler import inlined
SHIFT = (OFFSET, 0)
@inlined
def step(value):
    return 2 * value + SHIFT[0]
""",
    "caller.py": """
from widemargin.callee import step
from widemargin.runtime.compiler import compiled
@compiled
def run(value):
    return step(value)
""",
}


def test_only_a_change_to_what_the_code_is_built_from_compiles_again(tmp_path):
    package, cache = tmp_path / "widemargin", tmp_path / "cache"
    shutil.copytree(Path(code_cache.__file__).parent, package / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in FILES.items():
        (package / name).write_text(text)

    def answer_and_compilations(*edits):
        for name, old, new in edits:
            (package / name).write_text((package / name).read_text().replace(old, new))
        script = "from widemargin.caller import run; print(run(1), len(run.stats.cache_misses))"
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(cache)}
        return subprocess.check_output([sys.executable, "-B", "-c", script], env=environment, text=True).strip()

    assert answer_and_compilations() == "102 1"
    assert answer_and_compilations(("plain.py", "\n", "\nUNUSED = 1\n"), ("runtime/job.py", "Fitting", "F")) == "102 0"
    assert answer_and_compilations(("callee.py", "2 * value", "3 * value")) == "103 1"
    assert answer_and_compilations(("plain.py", "100", "200")) == "203 1"
    assert answer_and_compilations(("runtime/lanes.py", "else 64", "else 32")) == "203 1"
    assert len([path for path in cache.rglob("*") if path.is_file()]) == 1


def test_the_key_covers_every_file_with_compiled_code():
    names = [module.name for module in pkgutil.walk_packages(widemargin.__path__, "widemargin.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    values = [value for module in modules for value in vars(module).values()]
    files = {Path(value.py_func.__code__.co_filename) for value in values if numba.extending.is_jitted(value)}
    assert len(files) > 10
    assert files <= code_cache.SOURCES.keys()


def triple(value):
    return 3 * value


def compilations():
    function = compiled(triple)
    assert function(2) == 6
    return len(function.stats.cache_misses)


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setattr(code_cache._store().locator, "get_cache_path", lambda: tmp_path)
    assert [compilations(), compilations()] == [1, 0]
    [path] = tmp_path.iterdir()
    return path


@pytest.mark.parametrize(
    "damage", [lambda code: b"", lambda code: code[:-9], lambda code: code[:2000] + bytes(range(99)) + code[2099:]]
)
def test_a_damaged_file_costs_one_compilation(entry, damage):
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


def test_a_file_that_cannot_be_written_costs_a_compilation_each_time(entry):
    entry.unlink()
    entry.mkdir()
    assert [compilations(), compilations()] == [1, 1]


def test_a_full_disk_costs_a_compilation(entry):
    resource = pytest.importorskip("resource")
    entry.unlink()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        compilations()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [compilations(), compilations()] == [1, 0]


def test_nothing_is_kept_once_the_source_has_changed_under_the_process(entry, monkeypatch):
    entry.unlink()
    monkeypatch.setitem(code_cache.SOURCES, Path(code_cache.__file__), b"as it was when imported")
    assert [compilations(), compilations()] == [1, 1]
