"""`relation_spmm`: validation, registration and autograd, written once above the backends."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trustgtn_fast.ops import backends, reference
from trustgtn_fast.ops.backends import Operands
from trustgtn_fast.ops.checks import FLOAT_DTYPES, check_tensor
from trustgtn_fast.ops.graph import RelationGraph
from trustgtn_fast.ops.library import LIBRARY, define, is_traced, refuse_second_derivative
from trustgtn_fast.ops.plan import Plan


def relation_spmm(
    graph: RelationGraph,
    x: Tensor,
    relation_weight: Tensor,
    gate_weight: Tensor | None = None,
    source_score: Tensor | None = None,
    target_score: Tensor | None = None,
    phase: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """One hop of per-channel, gated, rotated message passing over several relations.

    For an edge e from j to i of relation r, and a channel c::

        gate[e, c] = exp(-elu(source_score[j, c] + target_score[i, c]))
        w[e, c]    = edge_scale[e] * (relation_weight[r, c] * edge_weight[e]
                                      + gate_weight[r, c] * gate[e, c])
        out[i, c]  = sum over e into i of w[e, c] * rotate(x[j, c], phase[r, c])

    Every tensor argument has a gradient. The fused backends store nothing of size E x D, and
    give the same bits for the same inputs.

    Args:
        graph: the edges, with their `edge_weight` and `edge_scale`.
        x: [sources, C, D] float32, bfloat16 or float16; float64 on the reference.
        relation_weight: [R, C].
        gate_weight: [R, C]. Give it with both scores, or leave all three out for no gate.
        source_score: [sources, C].
        target_score: [targets, C].
        phase: [R, C, D / 2] in radians, or None for no rotation. The first half of D is the
            real part and the second half the imaginary part.
        backend: "auto", "cpu", "triton", "cuda" or "reference".

    Returns:
        [targets, C, D] of x's dtype. Weights, gates and sums are float32 on the way.

    Example:
        >>> graph = RelationGraph(torch.tensor([[0, 1], [2, 2]]), torch.tensor([0, 1]), 3, 2)
        >>> relation_spmm(graph, torch.ones(3, 1, 2), torch.tensor([[1.0], [10.0]]))[2]
        tensor([[11., 11.]])
    """
    small = relation_weight, gate_weight, source_score, target_score, phase
    _check(graph, x, *small)
    if backends.is_reference(backend, x.device, x.dtype) or x.numel() == 0 or graph.num_edges == 0:
        return reference.relation_spmm(graph, x, *small)

    odd = x.shape[2] % 2  # the kernels take D as two halves
    tensors = [F.pad(x, (0, 1)) if odd else x, *(t if t is None else t.float() for t in small)]
    if is_traced(x):
        out, _ = _forward_op(graph.plan.flatten(), graph.num_targets, backend, *tensors)
    else:  # the dispatcher takes longer than a GPU's kernels do on a small graph
        out, _ = RelationSpmmFunction.apply(graph.plan, graph.num_targets, backend, *tensors)
    return out[..., :-1].contiguous() if odd else out


def _check(
    graph: RelationGraph,
    x: Tensor,
    relation_weight: Tensor,
    gate_weight: Tensor | None,
    source_score: Tensor | None,
    target_score: Tensor | None,
    phase: Tensor | None,
) -> None:
    if not isinstance(graph, RelationGraph):
        raise TypeError(f"graph must be a RelationGraph, not {type(graph).__name__}")
    device, relations = graph.device, graph.num_relations
    check_tensor("x", x, (graph.num_sources, "C", "D"), FLOAT_DTYPES, device)
    _, channels, width = x.shape
    check_tensor("relation_weight", relation_weight, (relations, channels), FLOAT_DTYPES, device)
    if gate_weight is not None or source_score is not None or target_score is not None:
        for name, value, rows in (
            ("gate_weight", gate_weight, relations),
            ("source_score", source_score, graph.num_sources),
            ("target_score", target_score, graph.num_targets),
        ):
            if value is None:
                raise ValueError(f"{name} is missing; a gate needs its weight and both scores")
            check_tensor(name, value, (rows, channels), FLOAT_DTYPES, device)
    if phase is not None:
        if width % 2:
            raise ValueError(f"x has D = {width}; rotating by phase needs an even D")
        check_tensor("phase", phase, (relations, channels, width // 2), FLOAT_DTYPES, device)


def _plan(plan: Plan | list[Tensor | None]) -> Plan:
    """It is a list where it has come through the dispatcher."""
    return plan if isinstance(plan, Plan) else Plan.unflatten(plan)


def _operands(*tensors: Any) -> Operands:
    return Operands._make(t if t is None else t.contiguous() for t in tensors)


def _forward(plan: Any, targets: int, backend: str, *tensors: Any) -> tuple[Tensor, Tensor]:
    """The output, and the table of rotations for the backward to use again."""
    *others, phase = tensors
    fused = backends.load(backends.choose(backend, others[0].device))
    rotation = None if phase is None else fused.rotation(phase.contiguous())
    out = fused.forward(_plan(plan), _operands(*others, rotation), targets)
    return out, others[1].new_empty(0) if rotation is None else rotation


def _fake_forward(plan: Any, targets: int, backend: str, *tensors: Any) -> tuple[Tensor, Tensor]:
    x, weight, *_, phase = tensors
    table = (0,) if phase is None else (*weight.shape, x.shape[2])
    return x.new_empty(targets, *x.shape[1:]), weight.new_empty(table)


def _backward(plan: Any, grad: Tensor, backend: str, *tensors: Any) -> list[Tensor]:
    fused = backends.load(backends.choose(backend, grad.device))
    gradients = fused.backward(_plan(plan), _operands(*tensors), grad.contiguous())
    return [gradient for gradient in gradients if gradient is not None]


def _fake_backward(plan: Any, grad: Tensor, backend: str, *tensors: Any) -> list[Tensor]:
    *others, rotation = tensors
    phase = None if rotation is None else rotation.chunk(2, dim=2)[0]
    return [t.new_empty(t.shape) for t in (*others, phase) if t is not None]


_TENSORS = (
    "str backend, Tensor x, Tensor relation_weight, Tensor? gate_weight, Tensor? source_score,"
    " Tensor? target_score"
)
_forward_op = define(
    f"relation_spmm(Tensor?[] plan, SymInt targets, {_TENSORS}, Tensor? phase) -> (Tensor, Tensor)",
    _forward,
    _fake_forward,
)
_backward_op = define(
    f"relation_spmm_backward(Tensor?[] plan, Tensor grad, {_TENSORS}, Tensor? rotation)"
    " -> Tensor[]",
    _backward,
    _fake_backward,
)


class RelationSpmmFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Any, targets: int, backend: str, *tensors: Any) -> Any:
        forward = _forward if isinstance(plan, Plan) else _forward_op
        with torch._C._AutoDispatchBelowAutograd():
            out, rotation = forward(plan, targets, backend, *tensors)
        *others, phase = tensors
        ctx.plan, ctx.backend = plan, backend
        ctx.save_for_backward(*others, None if phase is None else rotation)
        ctx.mark_non_differentiable(rotation)
        ctx.set_materialize_grads(False)
        return out, rotation

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("relation_spmm")
        tensors = ctx.saved_tensors
        backward = _backward if isinstance(ctx.plan, Plan) else _backward_op
        gradients = iter(() if grad is None else backward(ctx.plan, grad, ctx.backend, *tensors))
        return None, None, None, *(t if t is None else next(gradients, None) for t in tensors)


LIBRARY.impl("relation_spmm", RelationSpmmFunction.apply, "Autograd")
