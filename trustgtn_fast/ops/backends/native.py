"""Buffers and launches for the two C++ extensions, which take the same arguments."""

from typing import Any, overload

import torch
from torch import Tensor

from trustgtn_fast.ops.backends import Gradients, Launch, Operands
from trustgtn_fast.ops.plan import Plan, Side, num_slots
from trustgtn_fast.ops.recycling import new_rows

DTYPES = (torch.float32, torch.bfloat16, torch.float16)  # in the order of C++'s DType


@overload
def buffer(tensor: Tensor) -> Tensor: ...
@overload
def buffer(tensor: None) -> None: ...
def buffer(tensor: Tensor | None) -> Tensor | None:
    """Contiguous and aligned: a GPU loads 16 bytes at once, but a slice can start anywhere."""
    if tensor is None or (tensor.is_contiguous() and not tensor.data_ptr() % 16):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def spmm(launch: Launch, side: Side, rows: int, operands: Operands, **arguments: Any) -> Tensor:
    x = operands.x
    _, channels, width = x.shape
    out = new_rows(x, rows, channels, width)
    launch(
        "spmm",
        side=side,
        dtype=DTYPES.index(x.dtype),
        relations=operands.relation_weight.shape[0],
        channels=channels,
        width=width,
        relation_weight=operands.relation_weight,
        gate_weight=operands.gate_weight,
        rotation=operands.rotation,
        out=out,
        slots=x.new_empty(num_slots(side, rows), channels, width, dtype=torch.float32),
        **arguments,
    )
    return out


def _row_sum(
    launch: Launch, side: Side, rows: int, values: Tensor, position: Tensor | None
) -> Tensor:
    channels = values.shape[1]
    out, slots = values.new_empty(rows, channels), values.new_empty(num_slots(side, rows), channels)
    launch(
        "row_sum",
        side=side,
        channels=channels,
        values=values,
        position=position,
        out=out,
        slots=slots,
    )
    return out


def forward(launch: Launch, parts: int, plan: Plan, operands: Operands, targets: int) -> Tensor:
    return spmm(
        launch,
        plan.by_target,
        targets,
        operands,
        gathered=operands.x,
        row_score=operands.target_score,
        neighbor_score=operands.source_score,
        parts=parts,
    )


def backward(launch: Launch, parts: int, plan: Plan, operands: Operands, grad: Tensor) -> Gradients:
    sources, channels, width = operands.x.shape
    weight = operands.relation_weight
    gated = operands.gate_weight is not None
    d_score = new_rows(weight, plan.position.shape[0] if gated else 0, channels)
    sums = parts * weight.numel()
    d_relation = weight.new_empty(sums * (width // 2 + 2))
    d_x = spmm(
        launch,
        plan.by_source,
        sources,
        operands,
        gathered=grad,
        row_score=operands.source_score,
        neighbor_score=operands.target_score,
        x=operands.x,
        d_score=d_score,
        d_relation=d_relation,
        parts=parts,
    )
    d_source = d_target = None
    if gated:
        d_source = _row_sum(launch, plan.by_source, sources, d_score, None)
        d_target = _row_sum(launch, plan.by_target, grad.shape[0], d_score, plan.position)
    d_phase, d_weights = (
        table.view(parts, *weight.shape, -1).sum(0)
        for table in d_relation.tensor_split([-2 * sums])
    )
    return Gradients(d_x, d_weights[..., 0], d_weights[..., 1], d_source, d_target, d_phase)
