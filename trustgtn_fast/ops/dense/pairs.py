"""What is done for each pair of nodes: the sum of its two ends, and its loss."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from trustgtn_fast.ops.backends import Launch
from trustgtn_fast.ops.backends.native import DTYPES, buffer
from trustgtn_fast.ops.dense.fusing import try_launch
from trustgtn_fast.ops.library import refuse_second_derivative
from trustgtn_fast.ops.recycling import new_rows


class Pairs(NamedTuple):
    """A pair reads row 2 * source and row 2 * target + 1 of a table with two rows per node."""

    source: Tensor  # int64 [P]
    target: Tensor
    feature_row: Tensor | None = None  # int64 [P], where the features are those of more pairs
    # The ends sorted by row. A GPU's backward needs them, and finds them if they are absent.
    order: Tensor | None = None  # int32 [2 P]: places among the sources and then the targets
    offsets: Tensor | None = None  # int32 [2 N + 1]

    def grouped(self, nodes: int) -> "Pairs":
        rows = torch.cat([self.source, self.target]).int().mul_(2)
        rows[self.source.shape[0] :] += 1
        rows, order = rows.sort(stable=True)
        every_row = torch.arange(2 * nodes + 1, dtype=torch.int32, device=rows.device)
        offsets = torch.searchsorted(rows, every_row, out_int32=True)
        return self._replace(order=order.int(), offsets=offsets)

    def ends(self) -> dict[str, Tensor]:
        return {"source": self.source.contiguous(), "target": self.target.contiguous()}


def pair_sum(nodes: Tensor, pairs: Pairs, backend: str) -> Tensor:
    """nodes[source, 0] + nodes[target, 1], for `nodes` of shape [N, 2, H]."""
    if launch := try_launch(backend, rows=nodes):
        return PairSumFunction.apply(launch, pairs, nodes)
    # An embedding's backward sums in a fixed order on a GPU; that of index_select does not.
    table = nodes.flatten(0, 1)
    return F.embedding(2 * pairs.source, table) + F.embedding(2 * pairs.target + 1, table)


def cross_entropy(logits: Tensor, level: Tensor, backend: str) -> Tensor:
    """Eq. 15."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if launch := try_launch(backend, logits):
        return CrossEntropyFunction.apply(launch, logits, level)
    # With the levels first, the softmax is vectorised over the many pairs.
    return -F.log_softmax(logits.T.contiguous(), dim=0).gather(0, level[None]).mean()


def nodes_gradient(launch: Launch, pairs: Pairs, nodes: int, grad: Tensor) -> Tensor:
    """The gradient of the nodes of a pair sum."""
    dtype = grad.dtype
    if launch.backend == "cpu":
        grad = grad.float()  # it adds up in the result
    elif pairs.order is None:
        pairs = pairs.grouped(nodes)
    out = new_rows(grad, nodes, 2, grad.shape[1])
    launch(
        "pair_sum_backward",
        **_sizes(grad),
        **pairs.ends(),
        order=pairs.order,
        offsets=pairs.offsets,
        nodes=None,
        num_nodes=nodes,
        grad=buffer(grad),
        out=out,
    )
    return out.to(dtype)


def _sizes(sums: Tensor) -> dict[str, int]:
    return {"pairs": sums.shape[0], "width": sums.shape[1], "dtype": DTYPES.index(sums.dtype)}


class PairSumFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launch: Launch, pairs: Pairs, nodes: Tensor) -> Tensor:
        ctx.launch, ctx.pairs, ctx.nodes = launch, pairs, nodes.shape[0]
        out = nodes.new_empty(pairs.source.shape[0], nodes.shape[2])
        launch(
            "pair_sum",
            **_sizes(out),
            **pairs.ends(),
            nodes=buffer(nodes),
            num_nodes=ctx.nodes,
            out=out,
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        refuse_second_derivative("pair sum")
        return None, None, nodes_gradient(ctx.launch, ctx.pairs, ctx.nodes, grad)


class CrossEntropyFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launch: Launch, logits: Tensor, level: Tensor) -> Tensor:
        logits, level = buffer(logits), buffer(level)
        rows, levels = logits.shape
        ctx.launch, ctx.sizes = launch, {"rows": rows, "levels": levels}
        ctx.save_for_backward(logits, level)
        losses = logits.new_empty(rows)
        launch("cross_entropy", **ctx.sizes, logits=logits, level=level, grad=None, out=losses)
        return losses.mean()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        refuse_second_derivative("cross-entropy")
        logits, level = ctx.saved_tensors
        out = torch.empty_like(logits)
        ctx.launch("cross_entropy", **ctx.sizes, logits=logits, level=level, grad=grad, out=out)
        return None, out, None
