"""Which device a model runs on."""

import torch

from trustgtn_fast.errors import InputError
from trustgtn_fast.ops import backends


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
