"""What the baselines share: a plain edge list, the edges' weights and the rotation."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from trustgtn_fast import RelationGraph

Take = Callable[[Tensor], Tensor]  # a table's row for each edge


class Edges(RelationGraph):
    """A `RelationGraph` without the plan, so that no baseline pays for building or updating it."""

    # Plain attributes, in place of the properties that read the plan.
    edge_index = edge_type = edge_weight = edge_scale = None

    def __init__(
        self,
        edge_index: Tensor,
        edge_type: Tensor,
        num_nodes: int,
        num_relations: int,
        edge_weight: Tensor | None = None,
        edge_scale: Tensor | None = None,
    ) -> None:
        self.edge_index, self.edge_type = edge_index, edge_type
        self.num_sources = self.num_targets = num_nodes
        self.num_relations = num_relations
        self.edge_weight, self.edge_scale = edge_weight, edge_scale

    @property
    def num_edges(self) -> int:
        return self.edge_type.shape[0]

    @property
    def device(self) -> torch.device:
        return self.edge_type.device

    def tensors(self) -> list[Tensor]:
        return [value for value in self._arguments() if isinstance(value, Tensor)]

    @classmethod
    def of(cls, graph: RelationGraph) -> "Edges":
        indices = graph.edge_index, graph.edge_type
        sizes = graph.num_sources, graph.num_relations
        return cls(*indices, *sizes, graph.edge_weight, graph.edge_scale)

    def reweighted(
        self, edge_weight: Tensor | None = None, edge_scale: Tensor | None = None
    ) -> "Edges":
        weight = self.edge_weight if edge_weight is None else edge_weight
        scale = self.edge_scale if edge_scale is None else edge_scale
        sizes = self.num_sources, self.num_relations
        return Edges(self.edge_index, self.edge_type, *sizes, weight, scale)

    def to(self, device: torch.device | str | int) -> "Edges":
        return Edges(*(v.to(device) if isinstance(v, Tensor) else v for v in self._arguments()))

    def planned(self) -> RelationGraph:
        return RelationGraph(*self._arguments())

    def _arguments(self) -> tuple:
        sizes = self.num_sources, self.num_relations
        return self.edge_index, self.edge_type, *sizes, self.edge_weight, self.edge_scale


class Baseline:
    """One hop of `relation_spmm`, on a fixed structure whose weights may change at every call."""

    def __init__(self, edges: Edges, channels: int, rotation: bool) -> None:
        source, target = edges.edge_index
        self.of_source = self.lookup(source, edges.num_sources)
        self.of_target = self.lookup(target, edges.num_targets)
        self.of_relation = self.lookup(edges.edge_type, edges.num_relations)

    def lookup(self, index: Tensor, rows: int) -> Take:
        return partial(torch.index_select, dim=0, index=index)

    @staticmethod
    def need(edges: Edges, channels: int, width: int, compiled: bool) -> int:
        """An estimate of the bytes that forward and backward take, from measured smaller runs."""
        raise NotImplementedError

    def aggregate(self, x: Tensor, weight: Tensor, phase: Tensor | None) -> Tensor:
        """The sum of the rotated messages, weighted by the [E, C] `weight`."""
        raise NotImplementedError

    def __call__(
        self,
        edges: Edges,
        x: Tensor,
        relation_weight: Tensor,
        gate_weight: Tensor,
        source_score: Tensor,
        target_score: Tensor,
        phase: Tensor | None,
    ) -> Tensor:
        gate = torch.exp(-F.elu(self.of_source(source_score) + self.of_target(target_score)))
        weight = self.of_relation(relation_weight) * edges.edge_weight[:, None]
        weight = torch.addcmul(weight, self.of_relation(gate_weight), gate)
        if edges.edge_scale is not None:
            weight = weight * edges.edge_scale[:, None]
        # Sums are float32, as in the library: in 16 bits a hub's sum would stop growing.
        return self.aggregate(x.float(), weight, phase).to(x.dtype)


def row_keys(edges: Edges) -> Tensor:
    """Each edge's row in a table of all (source, relation) pairs."""
    return edges.edge_index[0] * edges.num_relations + edges.edge_type


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    real, imaginary = x.chunk(2, dim=-1)
    halves = (real * cos).addcmul_(imaginary, sin, value=-1), (real * sin).addcmul_(imaginary, cos)
    return torch.cat(halves, dim=-1)
