import os

import pytest

from trustgtn_fast import hardware

MACHINE = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
V1_FILE, V1_UNLIMITED = "memory.limit_in_bytes", 9223372036854771712

CGROUPS = {
    "v2 container": ("0::/", {"memory.max": 5000}, 5000),
    "v2 unlimited": ("0::/", {"memory.max": "max"}, MACHINE),
    "v2 limit on a parent": (
        "0::/job/step",
        {"job/memory.max": 7000, "job/step/memory.max": "max", "other/memory.max": 1},
        7000,
    ),
    "v1 container": ("4:cpu,cpuacct:/\n3:memory:/docker/1f", {f"memory/{V1_FILE}": 6000}, 6000),
    "v1 job": (
        "3:memory:/job\n0::/",
        {f"memory/{V1_FILE}": V1_UNLIMITED, f"memory/job/{V1_FILE}": 8000},
        8000,
    ),
    "v1 unlimited": ("3:memory:/", {f"memory/{V1_FILE}": V1_UNLIMITED}, MACHINE),
    "no cgroups": (None, {}, MACHINE),
}


@pytest.mark.parametrize(("own", "files", "expected"), CGROUPS.values(), ids=CGROUPS)
def test_memory_limit(tmp_path, monkeypatch, own, files, expected):
    monkeypatch.setattr(hardware, "OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(hardware, "CGROUP_ROOT", tmp_path)
    if own:
        hardware.OWN_CGROUPS.write_text(f"{own}\n")
    for name, limit in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert hardware.memory_limit() == expected
