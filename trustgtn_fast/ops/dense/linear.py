"""The network's four kinds of Linear. One kernel computes them all, with what surrounds each."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trustgtn_fast.ops.backends import Launch
from trustgtn_fast.ops.backends.native import DTYPES, buffer
from trustgtn_fast.ops.dense.fusing import ROW_DTYPES, kernels
from trustgtn_fast.ops.dense.pairs import Pairs, nodes_gradient, pair_sum
from trustgtn_fast.ops.library import refuse_second_derivative


class Activation(IntEnum):
    NONE = 0
    ELU = 1
    RELU = 2


class Projection(NamedTuple):
    """`sent` and `own` are equal. Given apart, their gradients are added as they are read."""

    sent: Tensor  # [N, C, D]
    own: Tensor
    source_score: Tensor | None = None  # [N, C]
    target_score: Tensor | None = None


def linear(
    x: Tensor, layer: nn.Linear, backend: str, elu: bool = False, dropout: float = 0.0
) -> Tensor:
    """layer(x) or, with `elu`, dropout(elu(layer(x)))."""
    settings = {"activation": Activation.ELU, "dropout": dropout} if elu else {}
    if run := _fused(backend, Inputs(x, layer.weight, layer.bias), **settings):
        return run()
    return F.dropout(F.elu(layer(x)), dropout) if elu else layer(x)


def project(
    h: Tensor, layer: nn.Linear, channels: int, score: Tensor | None, backend: str
) -> Projection:
    """X = H W by channel, and its products with both halves of the [2, C, D] `score`."""
    if score is not None and (run := _fused(backend, Inputs(h, layer.weight, score=score))):
        return Projection(*run())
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
    inputs = Inputs(x.flatten(1), layer.weight, layer.bias, y.flatten(1))
    mix = {"gamma": gamma, "normalize": normalize, "mixed_width": x.shape[2]}
    if run := _fused(backend, inputs, activation=Activation.ELU, **mix):
        return run()
    if normalize:
        y = F.layer_norm(y, y.shape[-1:]).to(x.dtype)
    return linear(F.elu(torch.lerp(y, x, gamma)).flatten(1), layer, backend, elu=True)


def pair_linear(
    nodes: Tensor, pairs: Pairs, features: Tensor, weight: Tensor, dropout: float, backend: str
) -> Tensor:
    """dropout(relu(pair_sum(nodes, pairs) + features @ weight))."""
    settings = {"activation": Activation.RELU, "dropout": dropout, "transposed": True}
    if run := _fused(backend, Inputs(features, weight, nodes=nodes), pairs, **settings):
        return run()
    return F.dropout(torch.addmm(pair_sum(nodes, pairs, backend), features, weight).relu(), dropout)


class Inputs(NamedTuple):
    """The kernel's differentiable arguments, by their names in csrc/dense/args.h."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None = None
    y: Tensor | None = None
    score: Tensor | None = None
    nodes: Tensor | None = None


_PLAIN = {
    "mixed_width": 0,
    "transposed": False,
    "gamma": 0.0,
    "normalize": False,
    "activation": Activation.NONE,
    "dropout": 0.0,
}


def _fused(
    backend: str, inputs: Inputs, pairs: Pairs | None = None, **settings: Any
) -> Callable[[], Any] | None:
    """The kernel's call. None leaves odd input to PyTorch, which computes it or names the fault."""
    x, weight, bias, y, score, nodes = inputs
    launch = kernels(backend, weight, bias, score, rows=x)
    if launch is None:
        return None
    settings = _PLAIN | settings
    outputs, columns = weight.shape[:: -1 if settings["transposed"] else 1]
    autocast = torch.is_autocast_enabled(x.device.type)
    dtype = torch.get_autocast_dtype(x.device.type) if autocast else torch.float32
    if (
        x.shape[1:] != (columns,)
        or dtype not in ROW_DTYPES
        or x.dtype not in (dtype, torch.float32)
    ):
        return None
    if (y is not None and y.dtype != x.dtype) or (nodes is not None and nodes.dtype != dtype):
        return None
    settings |= {
        "rows": x.shape[0],
        "inputs": columns,
        "outputs": outputs,
        "score_channels": 0 if score is None else score.shape[1],
        "input_dtype": DTYPES.index(x.dtype),
        "dtype": DTYPES.index(dtype),
    }
    room = launch("linear_room", **settings)
    return (lambda: LinearFunction.apply(launch, settings, room, pairs, *inputs)) if room else None


class LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, launch: Launch, settings: dict[str, Any], room: int, pairs: Any, *tensors: Any
    ) -> Any:
        inputs = Inputs._make(map(buffer, tensors))
        x, score, rows = inputs.x, inputs.score, settings["rows"]
        if settings["dropout"]:
            settings = settings | {"seed": torch.randint(2**62, (), device=x.device)}
        ctx.launch, ctx.settings, ctx.room, ctx.pairs = launch, settings, room, pairs
        shape = (settings["outputs"],) if score is None else score.shape[1:]
        results = {"out": x.new_empty(rows, *shape, dtype=DTYPES[settings["dtype"]])}
        if score is not None:
            results |= {name: score.new_empty(rows, shape[0]) for name in Projection._fields[2:]}
        launch(
            "linear", **settings, **inputs._asdict(), **results, **(pairs.ends() if pairs else {})
        )

        out, *scores = results.values()
        ctx.nodes = 0 if inputs.nodes is None else inputs.nodes.shape[0]
        ctx.save_for_backward(*inputs[:-1], out if settings["activation"] else None)
        return (out, out.detach(), *scores) if scores else out

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("Linear")
        saved = dict(zip((*Inputs._fields[:-1], "out"), ctx.saved_tensors, strict=True))
        names = "grad", "other_grad", "source_score", "target_score"
        grads = dict(zip(names, map(buffer, given), strict=False))
        wanted = Inputs._make(ctx.needs_input_grad[4:])._asdict()
        wanted["x"] = wanted["y"] = wanted["x"] or wanted["y"]
        results = {
            f"d_{name}": torch.empty_like(tensor) if wanted[name] and tensor is not None else None
            for name, tensor in saved.items()
            if name in wanted
        }
        d_ends = torch.empty_like(grads["grad"]) if wanted["nodes"] else None
        room = saved["weight"].new_empty(ctx.room)
        ctx.launch(
            "linear_backward", **ctx.settings, **saved, **grads, **results, d_ends=d_ends, room=room
        )
        d_nodes = (
            None if d_ends is None else nodes_gradient(ctx.launch, ctx.pairs, ctx.nodes, d_ends)
        )
        return None, None, None, None, *results.values(), d_nodes
