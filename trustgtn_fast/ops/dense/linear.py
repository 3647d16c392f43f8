"""The network's four kinds of Linear. One kernel computes them all, with what surrounds each."""

from enum import IntEnum
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trustgtn_fast.ops.dense.fused_linear import Inputs, fused_linear
from trustgtn_fast.ops.dense.pairs import Pairs, pair_sum


class Activation(IntEnum):
    ELU = 1
    RELU = 2


class Projection(NamedTuple):
    """`sent` and `own` are equal. Given apart, their gradients are added as they are read."""

    sent: Tensor  # [N, C, D]
    own: Tensor
    source_score: Tensor | None = None  # [N, C]
    target_score: Tensor | None = None


def linear(
    x: Tensor,
    layer: nn.Linear,
    backend: str,
    elu: bool = False,
    dropout: float = 0.0,
) -> Tensor:
    """layer(x) or, with `elu`, dropout(elu(layer(x)))."""
    settings: dict[str, Any] = {"activation": Activation.ELU, "dropout": dropout} if elu else {}
    if (out := _fused(backend, layer, x, **settings)) is not None:
        return out
    return F.dropout(F.elu(layer(x)), dropout) if elu else layer(x)


def project(
    h: Tensor, layer: nn.Linear, channels: int, score: Tensor | None, backend: str
) -> Projection:
    """X = H W by channel, and its products with both halves of the [2, C, D] `score`."""
    if score is not None and (out := _fused(backend, layer, h, score=score)):
        return Projection(*out)
    x = linear(h, layer, backend).unflatten(1, (channels, -1))
    if score is None:
        return Projection(x, x)
    # a . (H W) as H (W a): a product with a thin matrix, not a pass over all of H W.
    thin = torch.einsum("scd,cdi->sci", score, layer.weight.unflatten(0, (channels, -1)))
    return Projection(x, x, *F.linear(h, thin.flatten(0, 1)).chunk(2, dim=1))


def mixed_linear(
    x: Tensor, y: Tensor, gamma: float, normalize: bool, layer: nn.Linear, backend: str
) -> Tensor:
    """elu(layer(elu(gamma * x + (1 - gamma) * y))), for x and y of shape [N, C, D].

    If asked, y first passes a LayerNorm without parameters.
    """
    mix: dict[str, Any] = {"gamma": gamma, "normalize": normalize, "activation": Activation.ELU}
    if (out := _fused(backend, layer, x, y, **mix)) is not None:
        return out
    if normalize:
        y = F.layer_norm(y, y.shape[-1:]).to(x.dtype)
    return linear(F.elu(torch.lerp(y, x, gamma)).flatten(1), layer, backend, elu=True)


def pair_linear(
    nodes: Tensor, pairs: Pairs, features: Tensor, weight: Tensor, dropout: float, backend: str
) -> Tensor:
    """dropout(relu(pair_sum(nodes, pairs) + features @ weight)). The features are constant."""
    inputs, rows = Inputs(features.detach(), weight, nodes=nodes), pairs.feature_row
    how: dict[str, Any] = {"activation": Activation.RELU, "dropout": dropout, "x_rows": rows}
    if (out := fused_linear(backend, inputs, pairs, **how)) is not None:
        return out
    features = inputs.x if rows is None else inputs.x.index_select(0, rows)
    return F.dropout(torch.addmm(pair_sum(nodes, pairs, backend), features, weight).relu(), dropout)


def _fused(
    backend: str,
    layer: nn.Linear,
    x: Tensor,
    y: Tensor | None = None,
    score: Tensor | None = None,
    **settings: Any,
) -> Any:
    """The kernel reads the layer's weights, so one with a wrapper or a hook must be called."""
    if type(layer) is not nn.Linear or (score is not None and layer.bias is not None):
        return None
    if layer._forward_pre_hooks or layer._forward_hooks or layer._backward_hooks:
        return None
    return fused_linear(backend, Inputs(x, layer.weight, layer.bias, y, score), **settings)
