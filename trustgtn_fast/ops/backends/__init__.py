"""What a fused backend provides, and which one runs."""

from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor

from trustgtn_fast.ops.operands import Operands
from trustgtn_fast.ops.plan import Plan

NAMES = ("reference", "cpu", "triton", "cuda")
NATIVE = ("cpu", "cuda")  # the C++ extensions, each named after its device


class Backend(Protocol):
    """A module of this package. It raises ValueError for a device or shape that it cannot take."""

    def rotation(self, phase: Tensor) -> Tensor:
        """`Operands.rotation`."""

    def forward(self, plan: Plan, operands: Operands, targets: int) -> Tensor: ...

    def backward(self, plan: Plan, operands: Operands, grad: Tensor) -> Operands:
        """Each operand's gradient, and None for `rotation`. No two share memory."""

    def status(self) -> str:
        """What it runs on here. Raises RuntimeError, with the reason, if it cannot run."""


class Native(Backend, Protocol):
    """The backend of a C++ extension, which also holds the dense kernels and the pair features."""

    DEVICE: str

    def launch(self, device: torch.device, kernel: str, arguments: dict[str, Any]) -> Any: ...


class Launch(NamedTuple):
    """`launch(kernel, **arguments)` runs a kernel of an extension on a device."""

    backend: str
    device: torch.device

    def __call__(self, kernel: str, **arguments: Any) -> Any:
        return load_native(self.backend).launch(self.device, kernel, arguments)


def is_reference(backend: str, device: torch.device, dtype: torch.dtype = torch.float32) -> bool:
    """Checks the name. Unlike `choose` it loads nothing, so `torch.compile` can trace it."""
    if backend == "auto":
        return dtype == torch.float64 or device.type not in NATIVE
    if backend not in NAMES:
        raise ValueError(f"backend is {backend!r}; use 'auto' or one of {NAMES}")
    if dtype == torch.float64 and backend != "reference":
        raise TypeError(f"x is float64, which the {backend} backend lacks; use 'reference'")
    return backend == "reference"


def choose(backend: str, device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """The name of the backend that runs when `backend` is asked for."""
    if is_reference(backend, device, dtype):
        return "reference"
    return _fastest(device) if backend == "auto" else backend


@cache
def _fastest(device: torch.device) -> str:
    if device.type == "cpu":
        return "cpu"
    with torch.cuda.device(device if torch.cuda.is_available() else -1):
        return "cuda" if works("cuda") else "triton"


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


def load_native(name: str) -> Native:
    return cast(Native, load(name))
