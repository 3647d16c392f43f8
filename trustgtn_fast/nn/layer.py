"""One TrustGTN layer: Eq. 11 to 13 of the paper."""

import math

import torch
from torch import Tensor, nn

from trustgtn_fast.ops import RelationGraph, dense, relation_spmm


class Phases(nn.Module):
    """RotatE's angles: each relation's vector, projected by its own matrix and read as pairs."""

    def __init__(self, relations: int, channels: int, width: int, edge_dim: int | None) -> None:
        super().__init__()
        self.channels, self.width = channels, width
        # A one-hot vector would select one row of each matrix, so only that row is kept.
        self.vector = None if edge_dim is None else nn.Parameter(torch.empty(relations, edge_dim))
        self.projection = nn.Parameter(torch.empty(relations, edge_dim or 1, channels * width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        edge_dim = len(self.projection)  # of a one-hot vector
        if self.vector is not None:
            edge_dim = nn.init.xavier_normal_(self.vector, gain=1.414).shape[1]
        nn.init.normal_(self.projection, std=math.sqrt(2 / (edge_dim + self.width)))

    def forward(self, backend: str = "auto") -> Tensor:
        return dense.phases(self.vector, self.projection, self.channels, backend)


class TrustGTNConv(nn.Module):
    """Soft meta-paths over a graph with typed edges, called like PyTorch Geometric's `RGCNConv`.

    Each channel projects the input, sends it `hops` steps along edges whose relations it learns
    to weigh, and mixes the result with the projection. A Linear joins the channels, then ELU.
    The layer adds no self-loops and keeps no graph between calls.

    Args:
        in_channels: size of a node's input.
        out_channels: D, the size of each channel and of the output; even if `rotation` is on.
        num_relations: R.
        channels: C, the number of meta-path mixtures.
        hops: their length.
        gamma: share of a node's own projection in the mix.
        recalibration: whether edge weights get a gate computed from both ends (Eq. 13).
        rotation: whether messages are rotated by their relation (RotatE).
        edge_dim: size of a relation's learnable vector, or None for one-hot vectors.
        normalize: whether the aggregated features pass a LayerNorm without parameters.
        aggr: "mean" over a node's visible incoming edges, or "sum" ("add") as in the paper.
        backend: as for `relation_spmm`.

    Example:
        >>> conv = TrustGTNConv(16, 32, num_relations=3)
        >>> edge_index, edge_type = torch.tensor([[0, 1, 2], [1, 2, 0]]), torch.tensor([0, 1, 2])
        >>> conv(torch.randn(3, 16), edge_index, edge_type).shape
        torch.Size([3, 32])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_relations: int,
        *,
        channels: int = 2,
        hops: int = 1,
        gamma: float = 0.1,
        recalibration: bool = True,
        rotation: bool = True,
        edge_dim: int | None = None,
        normalize: bool = False,
        aggr: str = "mean",
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if aggr not in ("mean", "sum", "add"):
            raise ValueError(f"aggr is {aggr!r}; use 'mean' or 'sum'")
        if rotation and out_channels % 2:
            raise ValueError(f"out_channels is {out_channels}; make it even or pass rotation=False")
        if min(in_channels, out_channels, num_relations, channels, hops) < 1:
            raise ValueError(
                "in_channels, out_channels, num_relations, channels and hops must be at least 1"
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.num_relations, self.channels, self.hops = num_relations, channels, hops
        self.gamma, self.normalize, self.aggr, self.backend = gamma, normalize, aggr, backend

        self.project = nn.Linear(in_channels, channels * out_channels, bias=False)
        self.filters = nn.Parameter(torch.empty(hops, channels, num_relations))
        # Eq. 13's vector a, as its halves for the source and for the target.
        self.score = nn.Parameter(torch.empty(2, channels, out_channels)) if recalibration else None
        self.phases = Phases(num_relations, channels, out_channels, edge_dim) if rotation else None
        self.join = nn.Linear(channels * out_channels, out_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for child in self.project, self.phases, self.join:
            if child is not None:
                child.reset_parameters()
        nn.init.normal_(self.filters, std=0.1)
        if self.score is not None:
            nn.init.normal_(self.score, std=0.09)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor | RelationGraph,
        edge_type: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """
        Args:
            x: [N, in_channels], or the sources' and the targets' features for a bipartite graph.
            edge_index: [2, E], or a `RelationGraph`, which saves sorting the edges at every call.
            edge_type: [E], with a tensor `edge_index`.
            edge_weight: [E], 1 by default.

        Returns:
            [targets, out_channels].
        """
        h_source, h_target = (x, x) if isinstance(x, Tensor) else x
        if self.hops > 1 and not isinstance(x, Tensor):
            raise ValueError(f"hops is {self.hops}, but a bipartite graph can be crossed only once")
        graph = self._graph(edge_index, edge_type, edge_weight, h_source.size(0), h_target.size(0))
        out = self.convolve(graph, h_source, None if isinstance(x, Tensor) else h_target)
        return out.clone() if out.requires_grad else out  # the caller may change it in place

    def convolve(self, graph: RelationGraph, h: Tensor, h_target: Tensor | None = None) -> Tensor:
        """The layer on a graph that is ready. The backward reads the result."""
        how = self.project, self.channels, self.score, self.backend
        sources = dense.project(h, *how)
        targets = sources if h_target is None else dense.project(h_target, *how)
        scores = sources.source_score, targets.target_score
        phase = None if self.phases is None else self.phases(self.backend)

        result = sources.sent
        for weights in dense.hop_weights(self.filters, self.score is not None, self.backend):
            result = self.propagate(graph, result, *weights, *scores, phase)  # Eq. 12
        mix = targets.own, result, self.gamma, self.normalize
        return dense.mixed_linear(*mix, self.join, self.backend)  # Eq. 11

    def propagate(
        self, graph: RelationGraph, x: Tensor, relation_weight: Tensor, *optional: Tensor | None
    ) -> Tensor:
        """One hop, with the arguments of `relation_spmm`."""
        gate_weight, source_score, target_score, phase = optional
        return relation_spmm(
            graph, x, relation_weight, gate_weight, source_score, target_score, phase, self.backend
        )

    def _graph(
        self,
        edges: Tensor | RelationGraph,
        edge_type: Tensor | None,
        edge_weight: Tensor | None,
        sources: int,
        targets: int,
    ) -> RelationGraph:
        if isinstance(edges, RelationGraph):
            if edge_type is not None:
                raise ValueError("a RelationGraph has its own edge_type; leave the argument out")
            found = edges.num_sources, edges.num_targets, edges.num_relations
            if found != (sources, targets, self.num_relations):
                raise ValueError(
                    f"the graph has {found} sources, targets and relations, but x and the layer "
                    f"have {(sources, targets, self.num_relations)}"
                )
            graph = edges
        elif edge_type is None:
            raise ValueError("edge_type is missing; give it with edge_index, or a RelationGraph")
        else:
            graph = RelationGraph(edges, edge_type, (sources, targets), self.num_relations)
        scale = _mean_scale(graph) if self.aggr == "mean" else None
        return graph.reweighted(edge_weight, scale)

    def extra_repr(self) -> str:
        return f"num_relations={self.num_relations}, hops={self.hops}, aggr={self.aggr!r}"


def _mean_scale(graph: RelationGraph) -> Tensor:
    """The graph's scales over each target's number of visible edges."""
    target, scale = graph.edge_index[1].long(), graph.edge_scale
    if scale is None:
        scale = torch.ones_like(target, dtype=torch.float32)
    degree = target.new_zeros(graph.num_targets).scatter_add_(0, target, (scale != 0).long())
    return scale / degree.clamp(min=1).index_select(0, target)
