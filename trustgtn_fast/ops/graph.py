"""RelationGraph: typed, weighted edges, checked and sorted once for the fused kernels."""

from types import ModuleType
from typing import Any, SupportsIndex, cast

import torch
from torch import Tensor

from trustgtn_fast.ops import backends, plan
from trustgtn_fast.ops.backends import cpu_plan, cuda_plan
from trustgtn_fast.ops.checks import FLOAT_DTYPES, INDEX_DTYPES, check_tensor
from trustgtn_fast.ops.library import define
from trustgtn_fast.ops.plan import Plan

MAX_SIZE = 2**31 - 1024  # of edges, nodes and relations: the plan's indices are int32


class RelationGraph:
    """A graph for `relation_spmm`. Messages flow from `edge_index[0]` to `edge_index[1]`.

    Build it once and reuse it: building checks every index and sorts the edges twice. The graph
    keeps its own sorted copy, so later changes to the given tensors do not reach it. The attributes
    named after them put that copy back in the caller's order, as a new tensor each time.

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
        built = _build_op(
            edge_index, edge_type, self.num_sources, self.num_targets, self.num_relations
        )
        self.plan = Plan.from_tensors(built, has_weight=False, has_scale=False)
        self._float64: dict[str, Tensor] = {}  # weights and scales that the plan would round
        self._reweight(edge_weight, edge_scale)

    @property
    def num_edges(self) -> int:
        return self.plan.position.shape[0]

    @property
    def device(self) -> torch.device:
        return self.plan.position.device

    @property
    def edge_index(self) -> Tensor:
        """int64 [2, E]."""
        by_target, by_source = self.plan.by_target, self.plan.by_source
        source, target = by_target.unsort(by_target.neighbor), by_source.unsort(by_source.neighbor)
        return torch.stack([source, target]).long()

    @property
    def edge_type(self) -> Tensor:
        """int64 [E]."""
        return self.plan.by_target.unsort(self.plan.by_target.relation).long()

    @property
    def edge_weight(self) -> Tensor | None:
        """float32 [E], or float64 if it was given so."""
        return self._as_given("edge_weight", self.plan.by_target.weight)

    @property
    def edge_scale(self) -> Tensor | None:
        """float32 [E], or float64 if it was given so."""
        return self._as_given("edge_scale", self.plan.by_target.scale)

    def tensors(self) -> list[Tensor]:
        """Every tensor that the graph holds, in a fixed order.

        Copying another graph's tensors into these, where all shapes agree, turns this graph into
        that one, as a captured CUDA graph needs. Graphs from `reweighted` share their structure.
        """
        return self.plan.tensors() + [self._float64[name] for name in sorted(self._float64)]

    def reweighted(
        self, edge_weight: Tensor | None = None, edge_scale: Tensor | None = None
    ) -> "RelationGraph":
        """The same plan with new weights or scales, in the caller's edge order; None keeps them.

        It neither sorts nor waits for the device, so it can run at every training step.
        """
        other = object.__new__(type(self))  # torch 2.11 can trace neither copy.copy nor vars
        other.num_sources, other.num_targets = self.num_sources, self.num_targets
        other.num_relations, other.plan = self.num_relations, self.plan
        other._float64 = dict(self._float64)
        other._reweight(edge_weight, edge_scale)
        return other

    def averaged(self) -> "RelationGraph":
        """The graph whose sums are means: each scale is divided by its target's visible edges."""
        by_target, by_source = self.plan.by_target, self.plan.by_source
        target, scale = by_source.neighbor.long(), by_source.scale
        if scale is None:
            scale = torch.ones_like(target, dtype=torch.float32)
        degree = target.new_zeros(self.num_targets).scatter_add_(0, target, (scale != 0).long())
        divisor = degree.clamp(min=1).index_select(0, target)
        if "edge_scale" in self._float64:
            divisor = by_source.unsort(divisor)
            return self.reweighted(edge_scale=self._float64["edge_scale"] / divisor)
        scale, other = scale / divisor, self.reweighted()
        other.plan = self.plan.with_sides(
            by_target.with_values(weight=None, scale=scale.index_select(0, self.plan.position)),
            by_source.with_values(weight=None, scale=scale),
        )
        return other

    def to(self, device: torch.device | str | int) -> "RelationGraph":
        """The graph on another device, planned again for that device."""
        if torch.empty(0, device=device).device == self.device:  # "cuda" means the current GPU
            return self
        weight, scale = self.edge_weight, self.edge_scale
        return RelationGraph(
            self.edge_index.to(device),
            self.edge_type.to(device),
            num_nodes=(self.num_sources, self.num_targets),
            num_relations=self.num_relations,
            edge_weight=None if weight is None else weight.to(device),
            edge_scale=None if scale is None else scale.to(device),
        )

    def _reweight(self, weight: Tensor | None, scale: Tensor | None) -> None:
        for name, values in (("edge_weight", weight), ("edge_scale", scale)):
            if values is None:
                continue
            dtypes = (*FLOAT_DTYPES, torch.bool, *INDEX_DTYPES)
            check_tensor(name, values, (self.num_edges,), dtypes, self.device)
            if values.requires_grad and torch.is_grad_enabled():
                raise ValueError(f"{name} gets no gradient; pass {name}.detach()")
            self._float64.pop(name, None)
            if values.dtype == torch.float64:
                self._float64[name] = values.clone()
        self.plan = self.plan.reweighted(weight, scale)

    def _as_given(self, name: str, by_target: Tensor | None) -> Tensor | None:
        if name in self._float64:
            return self._float64[name].clone()
        return None if by_target is None else self.plan.by_target.unsort(by_target)

    def __repr__(self) -> str:
        return (
            f"RelationGraph(num_nodes=({self.num_sources}, {self.num_targets}), num_edges="
            f"{self.num_edges}, num_relations={self.num_relations}, device={self.device})"
        )


def check_graph(graph: RelationGraph) -> None:
    if not isinstance(graph, RelationGraph):
        raise TypeError(f"graph must be a RelationGraph, not {type(graph).__name__}")


def check_edges(edge_index: Tensor, edge_type: Tensor) -> None:
    check_tensor("edge_index", edge_index, (2, "E"), INDEX_DTYPES)
    edges = _size("the number of edges", edge_index.shape[1])
    check_tensor("edge_type", edge_type, (edges,), INDEX_DTYPES, edge_index.device)


def _size(name: str, value: SupportsIndex) -> int:
    if not isinstance(value, int | torch.SymInt):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
        value = value.__index__()
    size = cast(int, value)
    # A comparison would tie a traced program to a range of sizes. `_build` checks when it runs.
    if not torch.compiler.is_compiling() and not 0 <= size <= MAX_SIZE:
        raise ValueError(f"{name} is {size:,}; it must be from 0 to {MAX_SIZE:,}")
    return size


def _builder(device: torch.device) -> ModuleType | None:
    """The kernels that build the same plan as `plan.build`, if the device has any."""
    if device.type == "cpu" and not plan.is_gpu(device):
        return cpu_plan if backends.works("cpu") else None
    return cuda_plan if backends.choose("auto", device) == "cuda" else None


def _build(
    edge_index: Tensor, edge_type: Tensor, sources: int, targets: int, relations: int
) -> list[Tensor]:
    device, edges = edge_type.device, edge_type.shape[0]
    for size in edges, sources, targets, relations:
        _size("a size of the graph", size)
    builder, built = _builder(device), None
    if builder is not None and builder.takes(edges, sources, targets, relations):
        built = builder.build(edge_index, edge_type, sources, targets, relations)
    if built is None:  # also after a bad index, which only the definition names
        built = plan.build(edge_index, edge_type, sources, targets, relations)
    return built.tensors()


def _fake_build(
    edge_index: Tensor, edge_type: Tensor, sources: int, targets: int, relations: int
) -> list[Tensor]:
    unknown = torch.library.get_ctx().new_dynamic_size
    groupings = 3 if plan.is_gpu(edge_type.device) else 2
    cuts: list[Any] = [(unknown(), unknown()) for _ in range(groupings)]
    return plan.empty(edge_type, cuts).tensors()


_build_op = define(
    "build_plan(Tensor edge_index, Tensor edge_type, SymInt sources, SymInt targets,"
    " SymInt relations) -> Tensor[]",
    _build,
    _fake_build,
)
