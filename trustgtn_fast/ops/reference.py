"""`relation_spmm` in plain PyTorch: its definition, and the oracle of the tests."""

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

    def per_edge(values: Tensor, index: Tensor) -> Tensor:
        rows = values.to(dtype).index_select(0, index)
        if edge_scale is None:
            return rows
        # A hidden edge reads nothing: a weight of 0 alone would let NaN through.
        return rows.where((edge_scale != 0).view(-1, *[1] * (rows.dim() - 1)), 0)

    weight = per_edge(operands.relation_weight, relation)
    if edge_weight is not None:
        edges = torch.arange(graph.num_edges, device=x.device)
        weight = weight * per_edge(edge_weight[:, None], edges)
    if gate_weight is not None and source_score is not None and target_score is not None:
        gate = torch.exp(-F.elu(per_edge(source_score, source) + per_edge(target_score, target)))
        weight = weight + per_edge(gate_weight, relation) * gate
    if edge_scale is not None:
        weight = weight * edge_scale.to(dtype)[:, None]

    message = per_edge(x, source)
    if operands.phase is not None:
        message = rotate(message, per_edge(operands.phase, relation))
    out = message.new_zeros(graph.num_targets, *x.shape[1:])
    return out.index_add(0, target, weight[..., None] * message).to(x.dtype)
