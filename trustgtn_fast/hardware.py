"""Which device a model runs on, and how much memory it may use."""

import os
from pathlib import Path

import torch

from trustgtn_fast.errors import InputError
from trustgtn_fast.ops import backends

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def choose_device(device: str | torch.device | None, backend: str) -> torch.device:
    """A GPU where there is one, unless told otherwise. Refuses what cannot run here."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device is None:
        device = "cuda" if gpus and backend != "cpu" else "cpu"
    try:
        chosen = torch.device(device)
    except RuntimeError:
        chosen = torch.device("meta")
    if chosen.type != "cpu" and not (chosen.type == "cuda" and (chosen.index or 0) < gpus):
        offered = ", ".join(["cpu", *(f"cuda:{i}" for i in range(gpus))])
        raise InputError(f"the device {str(device)!r} is not available; use {offered}")
    name = backends.choose(backend, chosen)
    if name in ("cpu", "cuda") and name != chosen.type and gpus:
        raise InputError(f"the {name} backend cannot run on the device {chosen}")
    if name != "reference":
        try:
            backends.status(name, chosen)
        except RuntimeError as error:
            raise InputError(f"{error} (`trustgtn info` lists the backends that work)") from None
    return chosen


def memory_limit() -> int:
    """The bytes that this process may use: the machine's memory, or its container's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _cgroup_limit_files():
        if file.is_file() and (limit := file.read_text().strip()) != "max":
            limits.append(int(limit))
    return min(limits)


def _cgroup_limit_files() -> list[Path]:
    """Where Linux may state a limit: in the process's control group, and in each group above it.

    A container often sees its own group as the root, so not all of these files exist.
    """
    if not OWN_CGROUPS.exists():
        return []
    files = []
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in group, *group.parents:
            if not controllers:  # cgroup v2
                files.append(CGROUP_ROOT / folder / "memory.max")
            elif "memory" in controllers.split(","):
                files.append(CGROUP_ROOT / "memory" / folder / "memory.limit_in_bytes")
    return files
