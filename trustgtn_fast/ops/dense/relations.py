"""From a layer's parameters to the operator's weights and phases."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trustgtn_fast.ops.backends import Launch
from trustgtn_fast.ops.backends.native import buffer
from trustgtn_fast.ops.dense.fusing import try_launch
from trustgtn_fast.ops.library import refuse_second_derivative


def phases(vector: Tensor | None, projection: Tensor, channels: int, backend: str) -> Tensor:
    """[R, C, D / 2]: the angles of elu(vector @ projection), read as real and imaginary halves.

    `vector` is [R, edge_dim], or None for a single 1, and `projection` [R, edge_dim, C * D].
    """
    if launch := try_launch(backend, projection, vector):
        return PhasesFunction.apply(launch, channels, vector, projection)
    pairs = projection
    if vector is not None:
        with torch.autocast(pairs.device.type, enabled=False):  # angles need every bit
            pairs = vector[:, None] @ pairs
    real, imaginary = F.elu(pairs).view(len(pairs), channels, 2, -1).unbind(2)
    return torch.atan2(imaginary, real)


def hop_weights(filters: Tensor, gated: bool, backend: str) -> list[tuple[Tensor, Tensor | None]]:
    """Each hop's [R, C] relation_weight and gate_weight, from the [hops, C, R] filters.

    They unroll Eq. 13's recursion A_k = (alpha_k A_(k-1) + gate) / 2.
    """
    if launch := try_launch(backend, filters):
        tables = iter(HopWeightsFunction.apply(launch, gated, filters).unbind())
        return [(table, next(tables) if gated else None) for table in tables]
    weights: list[tuple[Tensor, Tensor | None]] = []
    relation_weight: Tensor | float = 1.0
    gate_weight: Tensor | float = 0.0
    # Eq. 4. Transposed after the softmax, its gradient is wrong under torch.compile (2.13).
    for alpha in filters.mT.contiguous().softmax(1).unbind():
        if gated:
            relation_weight = alpha * relation_weight / 2
            gate_weight = (alpha * gate_weight + 1) / 2
            weights.append((relation_weight, gate_weight))
        else:
            relation_weight = alpha * relation_weight
            weights.append((relation_weight, None))
    return weights


class PhasesFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launch: Launch, channels: int, vector: Any, projection: Tensor) -> Tensor:
        vector, projection = buffer(vector), buffer(projection)
        relations, edge_dim, columns = projection.shape
        half = columns // channels // 2
        ctx.launch = launch
        ctx.sizes = {
            "relations": relations,
            "channels": channels,
            "half": half,
            "edge_dim": edge_dim,
        }
        pairs = projection.new_empty(relations, columns)
        phase = projection.new_empty(relations, channels, half)
        launch(
            "phases", **ctx.sizes, vector=vector, projection=projection, pairs=pairs, phase=phase
        )
        ctx.save_for_backward(vector, projection, pairs)
        return phase

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("phases")
        vector, projection, pairs = ctx.saved_tensors
        d_vector = None if vector is None else torch.empty_like(vector)
        d_projection = torch.empty_like(projection)
        ctx.launch(
            "phases_backward",
            **ctx.sizes,
            vector=vector,
            projection=projection,
            pairs=pairs,
            phase=buffer(grad),
            d_vector=d_vector,
            d_projection=d_projection,
        )
        return None, None, d_vector, d_projection


class HopWeightsFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launch: Launch, gated: bool, filters: Tensor) -> Tensor:
        filters = buffer(filters)
        hops, channels, relations = filters.shape
        ctx.launch = launch
        ctx.sizes = {"hops": hops, "channels": channels, "relations": relations, "gated": gated}
        tables = 2 * hops if gated else hops
        weights = filters.new_empty(tables, relations, channels)
        launch("hop_weights", **ctx.sizes, filters=filters, weights=weights)
        ctx.save_for_backward(filters, weights)
        return weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        refuse_second_derivative("hop weights")
        filters, weights = ctx.saved_tensors
        d_filters = torch.empty_like(filters)
        ctx.launch(
            "hop_weights_backward",
            **ctx.sizes,
            filters=filters,
            weights=weights,
            grad=buffer(grad),
            d_filters=d_filters,
            carried=torch.empty_like(weights),
        )
        return None, None, d_filters
