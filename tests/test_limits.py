import os

import pytest
import torch

from trustgtn_fast import cli, limits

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


QUOTAS = {
    "v2": ("0::/", {"cpu.max": "150000 100000"}, "2"),
    "v2 unlimited": ("0::/", {"cpu.max": "max 100000"}, None),
    "v2 above the cores": ("0::/", {"cpu.max": "9900000 100000"}, None),
    "v1": ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": 50, "cpu/cpu.cfs_period_us": 100}, "1"),
    "v1 unlimited": ("4:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, None),
}


def contain(tmp_path, monkeypatch, own, files):
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    if own:
        limits.OWN_CGROUPS.write_text(f"{own}\n")
    for name, limit in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")


@pytest.mark.parametrize(("own", "files", "expected"), CGROUPS.values(), ids=CGROUPS)
def test_memory_limit(tmp_path, monkeypatch, own, files, expected):
    contain(tmp_path, monkeypatch, own, files)
    assert limits.memory_limit() == expected


@pytest.mark.parametrize(("own", "files", "threads"), QUOTAS.values(), ids=QUOTAS)
def test_a_command_has_no_more_threads_than_its_quota(tmp_path, monkeypatch, own, files, threads):
    contain(tmp_path, monkeypatch, own, files)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    assert cli.environment().get("OMP_NUM_THREADS") == threads


def test_the_users_own_wait_policy_stands(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    assert "GOMP_SPINCOUNT" in cli.environment()
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    assert "GOMP_SPINCOUNT" not in cli.environment()


def test_a_call_from_python_changes_neither_threads_nor_environment():
    before = dict(os.environ), torch.get_num_threads()
    assert cli.main(["train", "--epochs", "1"]) == 0
    assert (dict(os.environ), torch.get_num_threads()) == before
