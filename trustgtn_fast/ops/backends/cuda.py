"""The `cuda` backend: CUDA C++ with a warp per chunk, in csrc/cuda."""

from typing import Any

import torch
from torch import Tensor

from trustgtn_fast.ops.backends import Gradients, Launch, Operands, native
from trustgtn_fast.ops.backends.sums import new_sums, result
from trustgtn_fast.ops.plan import Plan, num_slots

import _trustgtn_cuda  # isort: skip

DEVICE = "cuda"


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


def _launcher(x: Tensor) -> Launch:
    if x.device.type != DEVICE:
        raise ValueError(f"the cuda backend needs tensors on a GPU, but x is on {x.device}")
    return Launch("cuda", x.device)


def rotation(phase: Tensor) -> Tensor:
    relations, channels, half = phase.shape
    out = phase.new_empty(relations, channels, 2 * half)
    _launcher(phase)("rotation", size=phase.numel(), half=half, phase=phase, out=out)
    return out


def forward(plan: Plan, operands: Operands, targets: int) -> Tensor:
    x = native.buffer(operands.x)
    return native.forward(_launcher(x), 0, plan, operands._replace(x=x), targets)


def backward(plan: Plan, operands: Operands, grad: Tensor) -> Gradients:
    launch = _launcher(operands.x)
    by_target, by_source, position, by_relation = plan
    assert by_relation is not None
    weight, targets = operands.relation_weight, grad.shape[0]
    relations, (sources, channels, width) = weight.shape[0], operands.x.shape

    tables = _trustgtn_cuda.count_tables(by_source.chunks.shape[0], relations, channels, width)
    per_relation = relations, tables * relations or num_slots(by_relation, relations), channels
    d_weight = new_sums(weight, *per_relation)
    d_phase = None if operands.rotation is None else new_sums(weight, *per_relation, width // 2)
    d_gate_weight = d_source = d_target = d_score = None
    if operands.gate_weight is not None:
        d_gate_weight = new_sums(weight, *per_relation)
        d_source = new_sums(weight, sources, num_slots(by_source, sources), channels)
        d_target = new_sums(weight, targets, num_slots(by_target, targets), channels)
        d_score = weight.new_empty(position.shape[0], channels)

    d_x = native.spmm(
        launch,
        by_source,
        sources,
        operands,
        gathered=native.buffer(grad),
        row_score=operands.source_score,
        neighbor_score=operands.target_score,
        x=native.buffer(operands.x),
        d_score=d_score,
        parts=tables,
        by_target=by_target,
        position=position,
        by_relation=by_relation,
        d_source_score=d_source,
        d_target_score=d_target,
        d_relation_weight=d_weight,
        d_gate_weight=d_gate_weight,
        d_phase=d_phase,
    )
    return Gradients(d_x, d_weight[0], *map(result, (d_gate_weight, d_source, d_target, d_phase)))
