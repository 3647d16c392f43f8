"""Buffers, launches and autograd for the kernel behind linear.py. Names are as in csrc/dense."""

from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trustgtn_fast.ops.backends import Launch
from trustgtn_fast.ops.backends.native import DTYPES, buffer
from trustgtn_fast.ops.dense.fusing import ROW_DTYPES, kernels
from trustgtn_fast.ops.dense.pairs import Pairs, nodes_gradient
from trustgtn_fast.ops.library import refuse_second_derivative
from trustgtn_fast.ops.recycling import new_rows


class Role(IntEnum):
    """What the backward does for the input."""

    CONSTANT = 0
    VARIABLE = 1


class Inputs(NamedTuple):
    x: Tensor  # [rows, inputs] or, with y, [rows, C, D]
    weight: Tensor
    bias: Tensor | None = None
    y: Tensor | None = None
    score: Tensor | None = None
    nodes: Tensor | None = None


_PLAIN = {"gamma": 0.0, "normalize": False, "activation": 0, "dropout": 0.0}
_SCORES = "source_score", "target_score"


def fused_linear(
    backend: str,
    inputs: Inputs,
    pairs: Pairs | None = None,
    **settings: Any,
) -> Any:
    """The kernel's results. None leaves the input to PyTorch, to compute or to refuse."""
    x, weight, bias, y, score, nodes = inputs
    launch = kernels(backend, weight, bias, score, rows=x)
    if launch is None:
        return None
    transposed = pairs is not None  # the head keeps a row of its weight for each feature
    outputs, columns = weight.shape[:: -1 if transposed else 1]
    device = launch.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    if (
        x.dim() != (2 if y is None else 3)
        or x.shape[1:].numel() != columns
        or (y is not None and (y.shape, y.dtype) != (x.shape, x.dtype))
        or dtype not in ROW_DTYPES
        or x.dtype not in (dtype, torch.float32)
        or (nodes is not None and nodes.dtype != dtype)
    ):
        return None
    settings = _PLAIN | settings
    role = Role(x.requires_grad or (y is not None and y.requires_grad))
    settings.update(
        rows=(x if pairs is None else pairs.source).shape[0],
        inputs=columns,
        outputs=outputs,
        mixed_width=0 if y is None else y.shape[2],
        score_channels=0 if score is None else score.shape[1],
        transposed=transposed,
        input=role,
        input_dtype=DTYPES.index(x.dtype),
        dtype=DTYPES.index(dtype),
    )
    room = launch("linear_room", **settings)
    if not room:
        return None
    if settings["dropout"]:
        settings["seed"] = torch.randint(2**62, (), device=x.device)
    return LinearFunction.apply(launch, settings, room, pairs, *inputs)


class LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, launch: Launch, settings: dict[str, Any], room: int, pairs: Any, *tensors: Any
    ) -> Any:
        x, weight, bias, y, score, nodes = map(buffer, tensors)
        shape = (settings["outputs"],) if score is None else score.shape[1:]
        out = new_rows(x, settings["rows"], *shape, dtype=DTYPES[settings["dtype"]])
        extra = {} if pairs is None else pairs.ends()
        if score is not None:
            extra = {name: score.new_empty(out.shape[:2]) for name in _SCORES}
        given = {"x": x, "weight": weight, "bias": bias, "y": y, "score": score, "nodes": nodes}
        launch("linear", **settings, **given, **extra, out=out)

        ctx.launch, ctx.settings, ctx.room, ctx.pairs = launch, settings, room, pairs
        ctx.nodes = 0 if nodes is None else nodes.shape[0]
        ctx.save_for_backward(x, weight, bias, y, score, out if settings["activation"] else None)
        return out if score is None else (out, out.detach(), *extra.values())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("Linear")
        x, weight, bias, y, score, out = ctx.saved_tensors
        grad, by_rows = grads[0], ctx.settings["input"] == Role.VARIABLE
        results = {
            "d_x": new_rows(x, *x.shape) if by_rows else None,
            "d_weight": torch.empty_like(weight),
            "d_bias": None if bias is None else torch.empty_like(bias),
            "d_y": new_rows(y, *y.shape) if by_rows and y is not None else None,
            "d_score": None if score is None else torch.empty_like(score),
        }
        d_ends = new_rows(grad, *grad.shape) if ctx.nodes else None
        given = {"x": x, "weight": weight, "y": y, "score": score, "out": out}
        given.update(zip(("grad", "other_grad", *_SCORES), map(buffer, grads), strict=False))
        room = weight.new_empty(ctx.room)
        ctx.launch("linear_backward", **ctx.settings, **given, **results, d_ends=d_ends, room=room)
        if d_ends is not None:
            d_ends = nodes_gradient(ctx.launch, ctx.pairs, ctx.nodes, d_ends)
        return None, None, None, None, *results.values(), d_ends
