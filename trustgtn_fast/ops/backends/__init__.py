"""What a fused backend provides, and which one runs."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor

from trustgtn_fast.ops.plan import Plan

NAMES = ("reference", "cpu", "triton", "cuda")

# `cuda` takes the place of `triton` here once it has passed the tests on a GPU.
_AUTO = {"cpu": "cpu", "cuda": "triton"}


class Operands(NamedTuple):
    """Checked and contiguous. No size is 0, D is even, and all but x are float32."""

    x: Tensor
    relation_weight: Tensor
    gate_weight: Tensor | None
    source_score: Tensor | None
    target_score: Tensor | None
    rotation: Tensor | None  # [R, C, D]: the phases' cosines, then their sines


class Gradients(NamedTuple):
    """Those of absent operands are ignored."""

    x: Tensor
    relation_weight: Tensor
    gate_weight: Tensor | None
    source_score: Tensor | None
    target_score: Tensor | None
    phase: Tensor | None


class Backend(Protocol):
    """A module of this package. It raises ValueError for a device or shape that it cannot take."""

    def forward(self, plan: Plan, operands: Operands, targets: int) -> Tensor: ...

    def backward(self, plan: Plan, operands: Operands, grad: Tensor) -> Gradients: ...

    def status(self) -> str:
        """What it runs on here. Raises RuntimeError, with the reason, if it cannot run."""


def choose(backend: str, device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """The name of the backend that runs when `backend` is asked for."""
    if backend == "auto":
        return "reference" if dtype == torch.float64 else _AUTO.get(device.type, "reference")
    if backend not in NAMES:
        raise ValueError(f"backend is {backend!r}; use 'auto' or one of {NAMES}")
    if dtype == torch.float64 and backend != "reference":
        raise TypeError(f"x is float64, which the {backend} backend lacks; use 'reference'")
    return backend


@cache
def load(name: str) -> Backend:
    try:
        return cast(Backend, import_module(f"{__name__}.{name}"))
    except ImportError as error:
        needs = {"cpu": "a C++ compiler", "cuda": "nvcc", "triton": "Triton"}[name]
        raise RuntimeError(
            f"the {name} backend is not installed ({error}); run `pip install .` with {needs}"
        ) from error


def works(name: str) -> bool:
    try:
        load(name).status()
    except RuntimeError:
        return False
    return True


def launcher(device: torch.device) -> Callable[..., None]:
    """`launch(kernel, **arguments)` of the C++ extension for a device: `cpu` or `cuda`."""
    return cast(Any, load(device.type)).launch
