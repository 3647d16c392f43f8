"""What surrounds the operator in a network: activations, the mix of Eq. 11, and the head.

Each function holds its definition in plain PyTorch, and runs a fused kernel in its place for
float32 on the CPU, where PyTorch's ELU and dropout would cost more than the sparse products.
They are the layers' own helpers, and trust them for shapes and indices.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trustgtn_fast.ops import backends
from trustgtn_fast.ops.library import refuse_second_derivative


def activate(x: Tensor, backend: str, dropout: float = 0.0) -> Tensor:
    """dropout(elu(x))."""
    if _fused(backend, x):
        return ActivateFunction.apply(x.contiguous(), dropout)
    return F.dropout(F.elu(x), dropout)


def mix(x: Tensor, y: Tensor, gamma: float, normalize: bool, backend: str) -> Tensor:
    """elu(gamma * x + (1 - gamma) * y), after a LayerNorm of y without parameters if asked."""
    if _fused(backend, x, y):
        return MixFunction.apply(x.contiguous(), y.contiguous(), gamma, normalize)
    if normalize:
        y = F.layer_norm(y, y.shape[-1:]).to(x.dtype)
    return F.elu(torch.lerp(y, x, gamma))


def pair_sum(nodes: Tensor, source: Tensor, target: Tensor, backend: str) -> Tensor:
    """nodes[source, 0] + nodes[target, 1], for `nodes` of shape [N, 2, H] and int64 indices."""
    if _fused(backend, nodes):
        return HeadFunction.apply(0.0, source, target, nodes, None, None, None)
    # An embedding's backward sums in a fixed order on a GPU; that of index_select does not.
    table = nodes.flatten(0, 1)
    return F.embedding(2 * source, table) + F.embedding(2 * target + 1, table)


def pair_mlp(
    nodes: Tensor,
    source: Tensor,
    target: Tensor,
    features: Tensor,
    feature_weight: Tensor,
    weight: Tensor,
    dropout: float,
    backend: str,
) -> Tensor:
    """dropout(relu(pair_sum + features @ feature_weight)) @ weight.T. `features` is constant."""
    if _fused(backend, nodes, features, feature_weight, weight):
        return HeadFunction.apply(dropout, source, target, nodes, features, feature_weight, weight)
    hidden = torch.addmm(pair_sum(nodes, source, target, backend), features, feature_weight)
    return F.linear(F.dropout(hidden.relu(), dropout), weight)


def _fused(backend: str, *tensors: Tensor) -> bool:
    if backend not in ("auto", "cpu") or torch.compiler.is_compiling():  # it fuses by itself
        return False
    return all(t.is_cpu and t.dtype == torch.float32 and t.numel() for t in tensors)


def _launch(kernel: str, **arguments: Any) -> None:
    backends.launcher(torch.device("cpu"))(kernel, **arguments)


def _rows(x: Tensor) -> dict[str, int]:
    return {"rows": x.numel() // x.shape[-1], "width": x.shape[-1]}


def _dropout(rate: float) -> dict[str, float]:
    return {"rate": rate, "seed": int(torch.randint(2**62, (), device="cpu")) if rate else 0}


class ActivateFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dropout: float) -> Tensor:
        ctx.settings = _rows(x) | _dropout(dropout)
        ctx.save_for_backward(x)
        out = torch.empty_like(x)
        _launch("activate", **ctx.settings, x=x, grad=None, out=out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivative("activation")
        (x,) = ctx.saved_tensors
        d_x = torch.empty_like(x)
        _launch("activate", **ctx.settings, x=x, grad=grad.contiguous(), out=d_x)
        return d_x, None


class MixFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, gamma: float, normalize: bool) -> Tensor:
        ctx.settings = {**_rows(x), "gamma": gamma, "normalize": normalize}
        out = torch.empty_like(x)
        _launch("mix", **ctx.settings, x=x, y=y, out=out)
        ctx.save_for_backward(y if normalize else None, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        refuse_second_derivative("mix")
        y, out = ctx.saved_tensors
        d_x, d_y = torch.empty_like(out), torch.empty_like(out)
        buffers = {"y": y, "out": out, "grad": grad.contiguous(), "d_x": d_x, "d_y": d_y}
        _launch("mix_backward", **ctx.settings, x=None, **buffers)
        return d_x, d_y, None, None


class HeadFunction(torch.autograd.Function):
    INPUTS = "source", "target", "nodes", "features", "feature_weight", "weight"

    @staticmethod
    def forward(ctx: Any, dropout: float, *tensors: Any) -> Tensor:
        contiguous = (t if t is None else t.contiguous() for t in tensors)
        inputs: dict[str, Any] = dict(zip(HeadFunction.INPUTS, contiguous, strict=True))
        source, _, nodes, features, _, weight = inputs.values()
        hidden = nodes.new_empty(len(source), nodes.shape[2])
        logits = hidden if weight is None else nodes.new_empty(len(source), len(weight))
        ctx.settings = {
            **_dropout(dropout),
            "pairs": len(source),
            "num_nodes": len(nodes),
            "num_features": 0 if features is None else features.shape[1],
            "width": nodes.shape[2],
            "levels": logits.shape[1],
        }
        _launch("head", **ctx.settings, **inputs, hidden=hidden, logits=logits)
        inputs["nodes"] = None  # large, and of no use to the backward
        ctx.save_for_backward(*inputs.values(), None if weight is None else hidden)
        return logits

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("head")
        saved = dict(zip((*HeadFunction.INPUTS, "hidden"), ctx.saved_tensors, strict=True))
        size, grad, linear = ctx.settings, grad.contiguous(), saved["weight"] is None
        parts = 0 if linear else 2 * torch.get_num_threads()
        rows = size["levels"], size["num_features"]
        d_weights = grad.new_empty(parts, sum(rows), size["width"])
        d_nodes = grad.new_empty(size["num_nodes"], 2, size["width"])
        _launch(
            "head_backward",
            **size,
            **saved,
            logits=None,
            grad=grad,
            d_hidden=grad if linear else torch.empty_like(saved["hidden"]),
            d_nodes=d_nodes,
            d_weights=d_weights,
            parts=parts,
        )
        d_weight, d_feature_weight = (None, None) if linear else d_weights.sum(0).split(rows)
        return None, None, None, d_nodes, None, d_feature_weight, d_weight
