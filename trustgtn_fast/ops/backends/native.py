"""Buffers and launches for the two C++ extensions, which take the same arguments."""

from functools import partial
from typing import Any, overload

import torch
from torch import Tensor

from trustgtn_fast.ops.backends import Launch, load_native
from trustgtn_fast.ops.backends.sums import new_sums, result
from trustgtn_fast.ops.operands import Operands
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


def require_launch(backend: str, x: Tensor) -> Launch:
    """The backend's launch on the device of x, or an error if it cannot run there."""
    if x.device.type != load_native(backend).DEVICE:
        place = "the CPU" if backend == "cpu" else "a GPU"
        raise ValueError(f"the {backend} backend needs tensors on {place}, but x is on {x.device}")
    return Launch(backend, x.device)


def rotation(launch: Launch, phase: Tensor) -> Tensor:
    relations, channels, half = phase.shape
    out = phase.new_empty(relations, channels, 2 * half)
    launch("rotation", size=phase.numel(), half=half, phase=phase, out=out)
    return out


def _pass(
    launch: Launch, kernel: str, side: Side, rows: int, operands: Operands, **arguments: Any
) -> Tensor:
    x, weight = operands.x, operands.relation_weight
    _, channels, width = x.shape
    out = new_rows(x, rows, channels, width)
    launch(
        kernel,
        side=side,
        dtype=DTYPES.index(x.dtype),
        relations=weight.shape[0],
        channels=channels,
        width=width,
        relation_weight=weight,
        gate_weight=operands.gate_weight,
        rotation=operands.rotation,
        out=out,
        slots=weight.new_empty(num_slots(side, rows), channels, width),
        **arguments,
    )
    return out


def forward(launch: Launch, plan: Plan, operands: Operands, targets: int, parts: int) -> Tensor:
    return _pass(
        launch,
        "forward",
        plan.by_target,
        targets,
        operands,
        gathered=buffer(operands.x),
        row_score=operands.target_score,
        neighbor_score=operands.source_score,
        parts=parts,
    )


def backward(launch: Launch, plan: Plan, operands: Operands, grad: Tensor, parts: int) -> Operands:
    """With no `parts`, the relations' gradients are summed by a walk over `plan.by_relation`."""
    by_target, by_source, by_relation = plan.by_target, plan.by_source, plan.by_relation
    weight, targets = operands.relation_weight, grad.shape[0]
    relations, (sources, channels, width) = weight.shape[0], operands.x.shape

    slots = parts * relations if parts or not by_relation else num_slots(by_relation, relations)
    new_relation_sums = partial(new_sums, weight, relations, slots)
    d_weight = new_relation_sums(channels)
    d_phase = None if operands.rotation is None else new_relation_sums(channels, width // 2)
    d_gate_weight = d_source = d_target = d_score = None
    if operands.gate_weight is not None:
        d_gate_weight = new_relation_sums(channels)
        d_source = new_sums(weight, sources, num_slots(by_source, sources), channels)
        d_target = new_sums(weight, targets, num_slots(by_target, targets), channels)
        d_score = new_rows(weight, plan.position.shape[0], channels)

    d_x = _pass(
        launch,
        "backward",
        by_source,
        sources,
        operands,
        gathered=buffer(grad),
        row_score=operands.source_score,
        neighbor_score=operands.target_score,
        x=buffer(operands.x),
        d_score=d_score,
        parts=parts,
        by_target=by_target,
        position=plan.position,
        by_relation=by_relation,
        d_source_score=d_source,
        d_target_score=d_target,
        d_relation_weight=d_weight,
        d_gate_weight=d_gate_weight,
        d_phase=d_phase,
    )
    return Operands(
        x=d_x,
        relation_weight=d_weight.out,
        gate_weight=result(d_gate_weight),
        source_score=result(d_source),
        target_score=result(d_target),
        phase=result(d_phase),
    )
