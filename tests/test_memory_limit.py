import subprocess
import sys

import pytest

from imgpipe.compute import memory


@pytest.mark.parametrize(
    "name",
    [
        "memory.max",
        "memory.high",
        "memory.low",
        "memory/memory.limit_in_bytes",
        "memory/memory.soft_limit_in_bytes",
    ],
)
def test_a_cgroup_limit_counts_once_it_is_set(name, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    (tmp_path / "memory").mkdir()
    unlimited = memory.memory_limit()
    for text, expected in [("max", unlimited), ("0", unlimited), ("123456789", 123456789)]:
        (tmp_path / name).write_text(f"{text}\n")
        assert memory.memory_limit() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this limit")
def test_a_scheduler_limit_on_resident_memory_is_read_as_dask_reads_it():
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_RSS, (123456789, 123456789))\n"
        "from distributed.system import MEMORY_LIMIT\n"
        "from imgpipe.compute.memory import memory_limit\n"
        "print(memory_limit(), MEMORY_LIMIT)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"123456789"] * 2
