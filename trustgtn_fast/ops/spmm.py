"""`relation_spmm`: its checks, and the choice between the definition and the kernels."""

import torch.nn.functional as F
from torch import Tensor

from trustgtn_fast.ops import backends, reference
from trustgtn_fast.ops.checks import FLOAT_DTYPES, check_tensor
from trustgtn_fast.ops.fused_spmm import fused_spmm
from trustgtn_fast.ops.graph import RelationGraph
from trustgtn_fast.ops.operands import Operands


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
        >>> import torch
        >>> graph = RelationGraph(torch.tensor([[0, 1], [2, 2]]), torch.tensor([0, 1]), 3, 2)
        >>> relation_spmm(graph, torch.ones(3, 1, 2), torch.tensor([[1.0], [10.0]]))[2]
        tensor([[11., 11.]])
    """
    operands = Operands(
        x=x,
        relation_weight=relation_weight,
        gate_weight=gate_weight,
        source_score=source_score,
        target_score=target_score,
        phase=phase,
    )
    _check(graph, operands)
    if backends.is_reference(backend, x.device, x.dtype) or x.numel() == 0 or graph.num_edges == 0:
        return reference.relation_spmm(graph, operands)
    if x.shape[2] % 2 == 0:
        return fused_spmm(graph, operands, backend)
    padded = operands._replace(x=F.pad(x, (0, 1)))  # the kernels take D as two halves
    return fused_spmm(graph, padded, backend)[..., :-1].contiguous()


def _check(graph: RelationGraph, operands: Operands) -> None:
    if not isinstance(graph, RelationGraph):
        raise TypeError(f"graph must be a RelationGraph, not {type(graph).__name__}")
    device, relations = graph.device, graph.num_relations

    def check(name: str, *shape: int | str) -> None:
        check_tensor(name, getattr(operands, name), shape, FLOAT_DTYPES, device)

    check("x", graph.num_sources, "C", "D")
    _, channels, width = operands.x.shape
    check("relation_weight", relations, channels)
    gate_rows = {
        "gate_weight": relations,
        "source_score": graph.num_sources,
        "target_score": graph.num_targets,
    }
    if any(getattr(operands, name) is not None for name in gate_rows):
        for name, rows in gate_rows.items():
            if getattr(operands, name) is None:
                raise ValueError(f"{name} is missing; a gate needs its weight and both scores")
            check(name, rows, channels)
    if operands.phase is not None:
        if width % 2:
            raise ValueError(f"x has D = {width}; rotating by phase needs an even D")
        check("phase", relations, channels, width // 2)
