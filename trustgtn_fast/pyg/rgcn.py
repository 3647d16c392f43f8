"""PyTorch Geometric's `RGCNConv`, computed with the fused operator."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.typing import SparseTensor

from trustgtn_fast.ops.checks import FLOAT_DTYPES, INDEX_DTYPES, check_range, check_tensor
from trustgtn_fast.pyg.base import FusedMessagePassing
from trustgtn_fast.pyg.relational import RelationalSum, affine

# The steps of `propagate`, which a subclass may override or a hook may watch.
STEPS = "message", "aggregate", "message_and_aggregate", "update"
HOOKED_STEPS = "propagate", "message", "aggregate", "message_and_aggregate"


class RGCNConv(FusedMessagePassing, torch_geometric.nn.RGCNConv):  # type: ignore[misc]
    """`torch_geometric.nn.RGCNConv`, with its arguments, `state_dict` and values.

    Sums and means run on `relation_spmm`, in every form of the weights. What needs each message
    in memory runs PyTorch Geometric's own code: another aggregation, a `SparseTensor`, and hooks
    on or overrides of the steps of `propagate`. So does a call that is being exported.

    Args:
        backend: as for `relation_spmm`. All other arguments are PyTorch Geometric's.

    Example:
        >>> conv = RGCNConv(16, 32, num_relations=3, num_bases=2)
        >>> edge_index, edge_type = torch.tensor([[0, 1, 2], [1, 2, 0]]), torch.tensor([0, 1, 2])
        >>> conv(torch.randn(3, 16), edge_index, edge_type).shape
        torch.Size([3, 32])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        num_relations: int,
        num_bases: int | None = None,
        num_blocks: int | None = None,
        aggr: str = "mean",
        root_weight: bool = True,
        is_sorted: bool = False,
        bias: bool = True,
        *,
        backend: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            num_relations,
            num_bases=num_bases,
            num_blocks=num_blocks,
            aggr=aggr,
            root_weight=root_weight,
            is_sorted=is_sorted,
            bias=bias,
            **kwargs,
        )
        self.backend = backend

    def forward(
        self,
        x: Tensor | tuple[Tensor | None, Tensor] | None,
        edge_index: Tensor,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """
        Args:
            x: [N, in_channels] features, [N] indices of nodes without features, None for all
                `in_channels` such nodes, or a pair of these for the sources and the targets.
            edge_index: [2, E].
            edge_type: [E]. A layer with one relation needs none.

        Returns:
            [targets, out_channels].
        """
        if not isinstance(edge_index, SparseTensor):
            edge_index, edge_type = self._typed_edges(edge_index, edge_type)
        if obstacle := self._obstacle_to_fusing(edge_index):
            if self.explain:  # their code would give the whole mask to each relation's edges
                raise NotImplementedError(f"an edge mask cannot be combined with {obstacle}")
            # PyTorch Geometric generates `propagate` from the next line.
            # propagate_type: (x: Tensor, edge_type_ptr: OptTensor)
            return super().forward(x, edge_index, edge_type)
        assert edge_type is not None
        return self._fused(x, edge_index.long(), edge_type.long())

    @torch.compiler.disable(reason="RGCNConv's sizes depend on the values of edge_type")
    def _fused(self, x: Any, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        x_source, x_target = self._sides(x)
        source, target = edge_index
        check_range("edge_index[0]", source, len(x_source))
        check_range("edge_index[1]", target, len(x_target))
        check_range("edge_type", edge_type, self.num_relations)
        if self.flow == "target_to_source":
            if len(x_source) != len(x_target):
                raise ValueError(
                    "flow='target_to_source' needs as many sources as targets; "
                    "use the default flow with edge_index.flip(0)"
                )
            source, target = target, source
        messages = RelationalSum(
            source,
            target,
            edge_type,
            num_sources=len(x_source),
            num_targets=len(x_target),
            num_relations=self.num_relations,
            mean=type(self.aggr_module) is MeanAggregation,
            edge_factor=self._explainer_mask(len(edge_type)),
            backend=self.backend,
        )
        out = self._received(messages, x_source)
        out = out.to(torch.promote_types(out.dtype, torch.float32))  # as theirs is
        if self.root is not None and x_target.is_floating_point():
            return out + affine(x_target, self.root, self.bias, self.backend)
        if self.root is not None:
            out = out + self.root.index_select(0, x_target.long())
        return out if self.bias is None else out + self.bias

    def _received(self, messages: RelationalSum, x: Tensor) -> Tensor:
        if x.is_floating_point():
            if self.num_bases is not None:
                return messages.with_bases(x, self.weight, self.comp)
            if self.num_blocks is not None:
                return messages.with_blocks(x, self.weight)
            return messages.with_matrices(x, self.weight)
        if self.num_blocks is not None:
            raise ValueError("num_blocks needs features, but x is None or holds node indices")
        if self.num_bases is not None:
            return messages.of_basis_embeddings(x.long(), self.weight, self.comp)
        return messages.of_embeddings(x.long(), self.weight)

    def _sides(self, x: Any) -> tuple[Tensor, Tensor]:
        """The sources' and the targets' features or indices, checked."""
        is_pair = isinstance(x, tuple)
        x_source = x[0] if is_pair else x
        if x_source is None:
            x_source = torch.arange(self.in_channels_l, device=self.weight.device)
        x_target = x[1] if is_pair else x_source
        self._check_side("x[0]" if is_pair else "x", x_source, self.in_channels_l)
        name = "x[1]" if is_pair else "x"
        if self.root is not None:
            self._check_side(name, x_target, len(self.root))
        elif not isinstance(x_target, Tensor):
            raise TypeError(f"{name} must be a tensor with a row for each target")
        return x_source, x_target

    def _check_side(self, name: str, x: Tensor, in_channels: int) -> None:
        if isinstance(x, Tensor) and not x.is_floating_point():
            check_tensor(f"{name}, as node indices,", x, ("N",), INDEX_DTYPES)
            check_range(name, x, in_channels)
        else:
            check_tensor(name, x, ("N", in_channels), FLOAT_DTYPES)

    def _obstacle_to_fusing(self, edge_index: Any) -> str | None:
        if isinstance(edge_index, SparseTensor):
            return "a SparseTensor"
        if type(self.aggr_module) not in (SumAggregation, MeanAggregation):
            return f"aggr={self.aggr!r}"
        if torch.compiler.is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined]
            return "tracing"  # which would keep the sizes of this graph's groups for all others
        for step in STEPS:
            if getattr(type(self), step) is not getattr(torch_geometric.nn.RGCNConv, step):
                return f"an override of {step}"
        for step in HOOKED_STEPS:
            if any(getattr(self, f"_{step}_forward_{kind}") for kind in ("pre_hooks", "hooks")):
                return f"a hook on {step}"
        return None
