"""The network's four kinds of Linear. One kernel computes them all, with what surrounds each."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trustgtn_fast.ops.dense.fused_linear import Activation, Inputs, Options, fused_linear
from trustgtn_fast.ops.dense.pairs import Pairs, pair_sum
from trustgtn_fast.ops.torch_internals import has_hooks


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
    options = Options(activation=Activation.ELU, dropout=dropout) if elu else Options()
    if (out := _fused(backend, layer, options, x)) is not None:
        return out
    return F.dropout(F.elu(layer(x)), dropout) if elu else layer(x)


def project(
    h: Tensor, layer: nn.Linear, channels: int, score: Tensor | None, backend: str
) -> Projection:
    """X = H W by channel, and its products with both halves of the [2, C, D] `score`."""
    if score is not None and (out := _fused(backend, layer, Options(), h, score=score)):
        return Projection(*out)
    x = linear(h, layer, backend).unflatten(1, (channels, -1))
    if score is None:
        return Projection(x, x)
    if not _is_plain(layer) or layer.bias is not None:  # x is then more than H W
        return Projection(x, x, *torch.einsum("scd,ncd->snc", score, x).unbind())
    # a . (H W) as H (W a): a product with a thin matrix, not a pass over all of H W.
    thin = torch.einsum("scd,cdi->sci", score, layer.weight.unflatten(0, (channels, -1)))
    return Projection(x, x, *F.linear(h, thin.flatten(0, 1)).chunk(2, dim=1))


def mixed_linear(
    x: Tensor, y: Tensor, gamma: float, normalize: bool, layer: nn.Linear, backend: str
) -> Tensor:
    """elu(layer(elu(gamma * x + (1 - gamma) * y))), for x and y of shape [N, C, D].

    If asked, y first passes a LayerNorm without parameters.
    """
    options = Options(gamma=gamma, normalize=normalize, activation=Activation.ELU)
    if (out := _fused(backend, layer, options, x, y=y)) is not None:
        return out
    if normalize:
        y = F.layer_norm(y, y.shape[-1:]).to(x.dtype)
    return linear(F.elu(torch.lerp(y, x, gamma)).flatten(1), layer, backend, elu=True)


def pair_linear(
    nodes: Tensor, pairs: Pairs, features: Tensor, weight: Tensor, dropout: float, backend: str
) -> Tensor:
    """dropout(relu(pair_sum(nodes, pairs) + features @ weight)). The features are constant."""
    inputs, rows = Inputs(features.detach(), weight, nodes=nodes), pairs.feature_row
    options = Options(activation=Activation.RELU, dropout=dropout, pairs=pairs)
    if (out := fused_linear(backend, inputs, options)) is not None:
        return out
    features = inputs.x if rows is None else inputs.x.index_select(0, rows)
    return F.dropout(torch.addmm(pair_sum(nodes, pairs, backend), features, weight).relu(), dropout)


def _is_plain(layer: nn.Module) -> bool:
    """Whether its weights say all that it does. One with a wrapper or a hook must be called."""
    return type(layer) is nn.Linear and not has_hooks(layer)


def _fused(
    backend: str,
    layer: nn.Linear,
    options: Options,
    x: Tensor,
    y: Tensor | None = None,
    score: Tensor | None = None,
) -> Any:
    if not _is_plain(layer) or (score is not None and layer.bias is not None):
        return None
    return fused_linear(backend, Inputs(x, layer.weight, layer.bias, y=y, score=score), options)
