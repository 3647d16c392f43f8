"""`edge_softmax`: its checks, registration and autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trustgtn_fast.ops import backends, reference
from trustgtn_fast.ops.checks import FLOAT_DTYPES, check_tensor
from trustgtn_fast.ops.graph import RelationGraph, check_graph
from trustgtn_fast.ops.library import (
    LIBRARY,
    define,
    is_traced,
    refuse_second_derivative,
    runs_reference,
)
from trustgtn_fast.ops.operands import TargetRows


def edge_softmax(graph: RelationGraph, logits: Tensor, backend: str = "auto") -> Tensor:
    """The softmax over each target's visible edges, of whatever relation, in each channel.

    The result is attention, ready to be the `edge_factor` of `relation_spmm`. A hidden edge gets
    0, whatever its logit; the graph's weights and other scales play no part. As in
    `torch.softmax`, a logit of -inf gets 0, and a target that has no other gets NaN.

    Args:
        graph: the edges.
        logits: [E, C], in the order of the `edge_index` that the graph was given. float32,
            bfloat16 or float16; float64 on the reference.
        backend: as for `relation_spmm`.

    Returns:
        [E, C] in the same order and dtype. Sums are float32, and in a fixed order.

    Example:
        >>> graph = RelationGraph(torch.tensor([[0, 1, 2], [2, 2, 0]]), torch.zeros(3).long(), 3, 1)
        >>> edge_softmax(graph, torch.zeros(3, 1)).flatten()
        tensor([0.5000, 0.5000, 1.0000])
    """
    check_graph(graph)
    check_tensor("logits", logits, (graph.num_edges, "C"), FLOAT_DTYPES, graph.device)
    if runs_reference(backend, logits) or logits.numel() == 0:
        return reference.edge_softmax(graph, logits)
    side = graph.plan.by_target
    rows = TargetRows(side.chunks, side.hubs, side.order, side.scale, graph.num_targets)
    run = _softmax_op if is_traced(logits) else EdgeSoftmaxFunction.apply
    return run(logits.float(), None, backend, *rows).to(logits.dtype)


def _run(values: Tensor, grad: Tensor | None, backend: str, *rows: Any) -> Tensor:
    """The softmax of `values`. With `grad`, they are the softmax, and this is its backward."""
    fused = backends.load(backends.choose(backend, values.device))
    grad = None if grad is None else grad.contiguous()
    return fused.softmax(TargetRows(*rows), values.contiguous(), grad)


def _fake(values: Tensor, grad: Tensor | None, backend: str, *rows: Any) -> Tensor:
    return values.new_empty(values.shape)


def _save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    _, _, ctx.backend, *ctx.rows = inputs
    ctx.save_for_backward(output)


class EdgeSoftmaxFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        out = _run(*inputs)
        _save(ctx, inputs, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("edge_softmax")
        (out,) = ctx.saved_tensors
        d_logits = _softmax_op(out, grad, ctx.backend, *ctx.rows)
        return d_logits, None, None, *[None] * len(ctx.rows)


_softmax_op = define(
    "edge_softmax(Tensor values, Tensor? grad, str backend, Tensor chunks, Tensor hubs,"
    " Tensor order, Tensor? scale, SymInt targets) -> Tensor",
    _run,
    _fake,
)
torch.library.register_autograd(
    "trustgtn_fast::edge_softmax", EdgeSoftmaxFunction.backward, setup_context=_save, lib=LIBRARY
)
