"""The `cuda` backend: CUDA C++ with a warp per chunk, in csrc/cuda."""

from typing import Any

import torch
from torch import Tensor

from trustgtn_fast.ops.backends import Gradients, Operands, native
from trustgtn_fast.ops.backends.sums import new_sums, result
from trustgtn_fast.ops.plan import Plan, num_slots

import _trustgtn_cuda  # isort: skip


def status() -> str:
    if not torch.cuda.is_available() or torch.version.hip:
        raise RuntimeError("the cuda backend needs an NVIDIA GPU, and PyTorch finds none")
    _trustgtn_cuda.probe(torch.cuda.current_device(), 0)
    return torch.cuda.get_device_name()


def launch(kernel: str, **arguments: Any) -> None:
    """Enqueues a kernel on the current stream of the device that holds its `out`."""
    device = arguments["out"].get_device()
    with torch.cuda.device(device):
        stream = torch._C._cuda_getCurrentRawStream(device)  # current_stream() takes microseconds
        getattr(_trustgtn_cuda, kernel)(device, stream, **arguments)


def _check_device(x: Tensor) -> None:
    if not x.is_cuda:
        raise ValueError(f"the cuda backend needs tensors on a GPU, but x is on {x.device}")


def _aligned(rows: Tensor) -> Tensor:
    """The kernels load up to 16 bytes at once, but a slice can start at any element."""
    return rows.clone() if rows.data_ptr() % 16 else rows


def forward(plan: Plan, operands: Operands, targets: int) -> Tensor:
    _check_device(operands.x)
    return native.forward(launch, 0, plan, operands._replace(x=_aligned(operands.x)), targets)


def backward(plan: Plan, operands: Operands, grad: Tensor) -> Gradients:
    _check_device(operands.x)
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
        gathered=_aligned(grad),
        row_score=operands.source_score,
        neighbor_score=operands.target_score,
        x=_aligned(operands.x),
        d_score=d_score,
        d_relation=None,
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
