import psutil
import pytest

from widemargin.runtime import memory

UNLIMITED = "9223372036854771712"  # how version 1 says "max"


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/slurm/job/step\n", {"slurm/job/memory.max": None, "slurm/job/step/memory.max": "max"}),
        ("0::/slurm/job/step\n", {"slurm/memory.max": str(2**50), "slurm/job/step/memory.max": None}),
        ("0::/slurm/job\n", {"slurm/job/memory.max": None, "slurm/other/memory.max": "1"}),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job:7/step\n0::/\n",
            {
                "memory/memory.limit_in_bytes": UNLIMITED,
                "memory/other/memory.limit_in_bytes": "1",
                "memory/slurm/job:7/memory.limit_in_bytes": None,
                "memory/slurm/job:7/step/memory.limit_in_bytes": UNLIMITED,
            },
        ),
        ("4:memory:/docker/seen/only/from/outside\n", {"memory/memory.limit_in_bytes": None}),
        ("0::/\n", {"memory.max": None}),
        ("unreadable", {"memory.max": None}),
        (None, {"memory.max": None}),
    ],
)
def test_the_tightest_limit_on_any_enclosing_cgroup_holds(groups, files, tmp_path, monkeypatch):
    room = 96 * memory.MEGABYTE
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text or psutil.Process().memory_info().rss + room}\n")
    if groups:
        (tmp_path / "cgroup").write_text(groups)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert memory.available_bytes() == pytest.approx(room, rel=0.1)
    assert memory.default_budget() == 32 * memory.MEGABYTE
    with pytest.raises(MemoryError, match="is available"):
        memory.require(2 * room, "A test")
