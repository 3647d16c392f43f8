"""The memory and processor time that this process may use, which a container may restrict."""

import math
import os
from pathlib import Path

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """In bytes: the machine's memory, or the container's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _control_groups("memory"):
        stated = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if stated and stated[0] != "max":
            limits.append(int(stated[0]))
    return min(limits)


def core_quota() -> int | None:
    """How many cores' worth of time the container allows, if it sets a quota."""
    quotas = []
    for group in _control_groups("cpu"):
        version_1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        stated = _words(group / "cpu.max") or version_1
        if stated and stated[0] not in ("max", "-1"):
            quotas.append(math.ceil(int(stated[0]) / int(stated[1])))
    return min(quotas, default=None)


def _control_groups(controller: str) -> list[Path]:
    """Where Linux may state a limit: in the process's control group, and in each group above it.

    A container often sees its own group as the root, so not all of these folders exist.
    """
    if not OWN_CGROUPS.exists():
        return []
    folders = []
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = CGROUP_ROOT / controller if controllers else CGROUP_ROOT  # version 1, or 2
            group = Path(path.lstrip("/"))
            folders += [root / folder for folder in (group, *group.parents)]
    return folders


def _words(file: Path) -> list[str]:
    return file.read_text().split() if file.is_file() else []
