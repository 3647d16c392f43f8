"""RelationGraph: typed, weighted edges, checked and sorted once for the fused kernels."""

from typing import SupportsIndex

import torch
from torch import Tensor

from trustgtn_fast.ops import backends, plan
from trustgtn_fast.ops.backends import cuda_plan
from trustgtn_fast.ops.checks import FLOAT_DTYPES, INDEX_DTYPES, check_tensor
from trustgtn_fast.ops.library import define
from trustgtn_fast.ops.plan import Plan, Side

MAX_SIZE = 2**31 - 1024  # of edges, nodes and relations: the plan's indices are int32


class RelationGraph:
    """A graph for `relation_spmm`. Messages flow from `edge_index[0]` to `edge_index[1]`.

    Build it once and reuse it: building checks every index and sorts the edges twice.

    Args:
        edge_index: [2, E] sources and targets. Parallel edges add up.
        edge_type: [E] each edge's relation.
        num_nodes: N, or (sources, targets) where they are different sets of nodes.
        num_relations: R.
        edge_weight: [E] multiplies the relation's weight; 1 by default. It has no gradient.
        edge_scale: [E] multiplies the edge's whole weight, gate included; 1 by default. It has
            no gradient. A scale of 0 hides the edge.

    Example:
        >>> edge_index, edge_type = torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 1])
        >>> RelationGraph(edge_index, edge_type, num_nodes=3, num_relations=2)
        RelationGraph(num_nodes=(3, 3), num_edges=2, num_relations=2, device=cpu)
    """

    def __init__(
        self,
        edge_index: Tensor,
        edge_type: Tensor,
        num_nodes: int | tuple[int, int],
        num_relations: int,
        edge_weight: Tensor | None = None,
        edge_scale: Tensor | None = None,
    ) -> None:
        check_edges(edge_index, edge_type)
        sources, targets = num_nodes if isinstance(num_nodes, tuple | list) else [num_nodes] * 2
        self.num_sources = _size("num_nodes", sources)
        self.num_targets = _size("num_nodes", targets)
        self.num_relations = _size("num_relations", num_relations)
        self.edge_index, self.edge_type = edge_index, edge_type
        self.edge_weight: Tensor | None = None
        self.edge_scale: Tensor | None = None
        sizes = self.num_sources, self.num_targets, self.num_relations
        self.plan = Plan.unflatten(_build_op(edge_index, edge_type, *sizes), weighted=False)
        self._reweight(edge_weight, edge_scale)

    @property
    def num_edges(self) -> int:
        return self.edge_type.shape[0]

    @property
    def device(self) -> torch.device:
        return self.edge_type.device

    def reweighted(
        self, edge_weight: Tensor | None = None, edge_scale: Tensor | None = None
    ) -> "RelationGraph":
        """The same plan with new weights or scales, in the caller's edge order; None keeps them.

        It neither sorts nor waits for the device, so it can run at every training step.
        """
        other = object.__new__(type(self))  # torch 2.11 can trace neither copy.copy nor vars
        other.num_sources, other.num_targets = self.num_sources, self.num_targets
        other.num_relations, other.plan = self.num_relations, self.plan
        other.edge_index, other.edge_type = self.edge_index, self.edge_type
        other.edge_weight, other.edge_scale = self.edge_weight, self.edge_scale
        other._reweight(edge_weight, edge_scale)
        return other

    def to(self, device: torch.device | str | int) -> "RelationGraph":
        """The graph on another device, planned again for that device."""
        edge_type = self.edge_type.to(device)
        if edge_type.device == self.device:
            return self
        weights = (w if w is None else w.to(device) for w in (self.edge_weight, self.edge_scale))
        nodes = self.num_sources, self.num_targets
        return RelationGraph(
            self.edge_index.to(device), edge_type, nodes, self.num_relations, *weights
        )

    def _reweight(self, weight: Tensor | None, scale: Tensor | None) -> None:
        for name, values in (("edge_weight", weight), ("edge_scale", scale)):
            if values is None:
                continue
            dtypes = (*FLOAT_DTYPES, torch.bool, *INDEX_DTYPES)
            check_tensor(name, values, (self.num_edges,), dtypes, self.device)
            if values.requires_grad and torch.is_grad_enabled():
                raise ValueError(f"{name} gets no gradient; pass {name}.detach()")
            setattr(self, name, values.detach())

        def arrange(side: Side) -> Side:
            return Side(
                *side[:5],
                side.weight if weight is None else weight.float().index_select(0, side.order),
                side.scale if scale is None else scale.float().index_select(0, side.order),
            )

        by_target, by_source, position, by_relation = self.plan
        self.plan = Plan(arrange(by_target), arrange(by_source), position, by_relation)

    def __repr__(self) -> str:
        return (
            f"RelationGraph(num_nodes=({self.num_sources}, {self.num_targets}), num_edges="
            f"{self.num_edges}, num_relations={self.num_relations}, device={self.device})"
        )


def check_edges(edge_index: Tensor, edge_type: Tensor) -> None:
    check_tensor("edge_index", edge_index, (2, "E"), INDEX_DTYPES)
    edges = _size("the number of edges", edge_index.shape[1])
    check_tensor("edge_type", edge_type, (edges,), INDEX_DTYPES, edge_index.device)


def _size(name: str, value: SupportsIndex) -> int:
    if not isinstance(value, int):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
        value = value.__index__()
    if not 0 <= value <= MAX_SIZE:
        raise ValueError(f"{name} is {value:,}; it must be from 0 to {MAX_SIZE:,}")
    return value


def _build(edge_index: Tensor, edge_type: Tensor, *sizes: int) -> list[Tensor]:
    device, edges, built = edge_type.device, edge_type.shape[0], None
    if backends.choose("auto", device) == "cuda" and cuda_plan.takes(edges, *sizes):
        built = cuda_plan.build(edge_index, edge_type, *sizes)
    built = built or plan.build(edge_index, edge_type, *sizes)  # which names a bad index
    return [tensor for tensor in built.flatten() if tensor is not None]


def _fake_build(edge_index: Tensor, edge_type: Tensor, *sizes: int) -> list[Tensor]:
    unknown, edges = torch.library.get_ctx().new_dynamic_size, edge_type.shape
    by_target, by_source = ([(unknown(), 4), (unknown(), 3), edges, edges, edges] for _ in range(2))
    shapes = [*by_target, *by_source, edges]
    if plan.for_gpu(edge_type.device):
        shapes += [(unknown(), 4), (unknown(), 3), (*edges, 3)]
    return [edge_type.new_empty(shape, dtype=torch.int32) for shape in shapes]


_build_op = define(
    "build_plan(Tensor edge_index, Tensor edge_type, SymInt sources, SymInt targets,"
    " SymInt relations) -> Tensor[]",
    _build,
    _fake_build,
)
