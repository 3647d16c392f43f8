"""The operators in plain PyTorch: their definitions, and the oracle of the tests."""

import torch
import torch.nn.functional as F
from torch import Tensor

from trustgtn_fast.ops.graph import RelationGraph
from trustgtn_fast.ops.operands import Operands


def rotate(x: Tensor, phase: Tensor) -> Tensor:
    """RotatE: x * exp(i * phase). The first half of x's last axis is real, the second imaginary."""
    real, imaginary = x.chunk(2, dim=-1)
    cos, sin = phase.cos(), phase.sin()
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)


def relation_spmm(graph: RelationGraph, operands: Operands) -> Tensor:
    """One hop of Eq. 12 with the weights of Eq. 13. It stores a message for every edge."""
    x, gate_weight = operands.x, operands.gate_weight
    source_score, target_score = operands.source_score, operands.target_score
    dtype = torch.promote_types(x.dtype, torch.float32)
    (source, target), relation = graph.edge_index, graph.edge_type
    edge_weight, edge_scale = graph.edge_weight, graph.edge_scale

    def per_edge(values: Tensor, index: Tensor | None = None) -> Tensor:
        rows = values.to(dtype) if index is None else values.to(dtype).index_select(0, index)
        if edge_scale is None:
            return rows
        # A hidden edge reads nothing: a weight of 0 alone would let NaN through.
        return rows.where((edge_scale != 0).view(-1, *[1] * (rows.dim() - 1)), 0)

    weight = per_edge(operands.relation_weight, relation)
    if edge_weight is not None:
        weight = weight * per_edge(edge_weight[:, None])
    if gate_weight is not None and source_score is not None and target_score is not None:
        gate = torch.exp(-F.elu(per_edge(source_score, source) + per_edge(target_score, target)))
        weight = weight + per_edge(gate_weight, relation) * gate
    if edge_scale is not None:
        weight = weight * edge_scale.to(dtype)[:, None]
    if operands.edge_factor is not None:
        weight = weight * per_edge(operands.edge_factor)

    message = per_edge(x, source)
    if operands.phase is not None:
        message = rotate(message, per_edge(operands.phase, relation))
    if operands.relation_vector is not None:
        message = message * per_edge(operands.relation_vector, relation)
    out = message.new_zeros(graph.num_targets, *operands.row_shape)
    return out.index_add(0, target, weight[..., None] * message).to(x.dtype)


def edge_softmax(graph: RelationGraph, logits: Tensor) -> Tensor:
    target, scale = graph.edge_index[1], graph.edge_scale
    values = logits.to(torch.promote_types(logits.dtype, torch.float32))
    visible = (torch.ones_like(target, dtype=torch.bool) if scale is None else scale != 0)[:, None]
    zeros = values.new_zeros(graph.num_targets, values.shape[1])

    # A target's logits may all be shifted alike. Less their peak, none overflows.
    seen = values.detach().where(visible, -torch.inf)
    peak = zeros.scatter_reduce(
        0, target[:, None].expand_as(seen), seen, "amax", include_self=False
    )
    weight = (values - peak.index_select(0, target)).where(visible, -torch.inf).exp()
    total = zeros.index_add(0, target, weight).index_select(0, target)
    return (weight / total.where(visible, 1)).where(visible, 0).to(logits.dtype)
