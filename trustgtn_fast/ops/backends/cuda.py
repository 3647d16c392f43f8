"""The `cuda` backend: CUDA C++ with a warp per chunk, in csrc/cuda."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from trustgtn_fast.ops.backends import Gradients, Operands, native
from trustgtn_fast.ops.plan import Plan

import _trustgtn_cuda  # isort: skip

DEVICE = "cuda"
_launcher = partial(native.launcher, "cuda")


def status() -> str:
    if not torch.cuda.is_available() or torch.version.hip:
        raise RuntimeError("the cuda backend needs an NVIDIA GPU, and PyTorch finds none")
    _trustgtn_cuda.probe(torch.cuda.current_device(), 0)
    return torch.cuda.get_device_name()


def launch(device: torch.device, kernel: str, arguments: dict[str, Any]) -> Any:
    """Enqueues a kernel on the device's current stream."""
    with torch.cuda.device(device.index):
        stream = torch._C._cuda_getCurrentRawStream(device.index)  # current_stream() is slow
        return getattr(_trustgtn_cuda, kernel)(device.index, stream, **arguments)


def rotation(phase: Tensor) -> Tensor:
    return native.rotation(_launcher(phase), phase)


def forward(plan: Plan, operands: Operands, targets: int) -> Tensor:
    return native.forward(_launcher(operands.x), 0, plan, operands, targets)


def backward(plan: Plan, operands: Operands, grad: Tensor) -> Gradients:
    sizes = plan.by_source.chunks.shape[0], operands.relation_weight.shape[0], *grad.shape[1:]
    tables = _trustgtn_cuda.count_tables(*sizes)
    return native.backward(_launcher(grad), tables, plan, operands, grad)
