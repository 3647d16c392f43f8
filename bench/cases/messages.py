"""The operator under other models' messages: DistMult's product, and attention."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench import contenders, graphs
from bench.baselines import Edges
from bench.baselines.distmult import GatherProducts, ProductTable
from bench.cases.base import Case, Job
from trustgtn_fast import edge_softmax, relation_spmm

WIDTH = 64


@dataclass(frozen=True)
class DistMult(Case):
    """One hop of NBFNet with a query in each channel, and the gradients of x and the vectors."""

    suite = "distmult"

    queries: int = 1

    @property
    def variant(self) -> list[str]:
        return ["1 query" if self.queries == 1 else f"{self.queries} queries"]

    def num_edges(self) -> int:
        return graphs.edges(self.graph).num_edges

    def contenders(self, device: str, large: bool) -> list[str]:
        eager = contenders.eager(device)
        baselines = [*eager, *(f"{name}-compiled" for name in eager)]
        if device == "cpu" and not large:  # these lose by far, and take most of the time
            slow = (
                ["gather-compiled"] if self.queries == 1 else ["gather", "gather-compiled", "csr"]
            )
            baselines = [name for name in baselines if name not in slow]
        return baselines + contenders.ours(device)

    def need(self, contender: str) -> int:
        return (5 if contender == "gather" else 3) * self.num_edges() * self.queries * WIDTH * 4

    def result_bytes(self) -> int:
        edges = graphs.edges(self.graph)
        return (2 * edges.num_sources + edges.num_relations) * self.queries * WIDTH * 4

    def prepare(self, contender: str, device: str) -> Job:
        edges = graphs.edges(self.graph).to(device)
        x, grad, vector = _normal(
            device,
            *[(edges.num_sources, self.queries, WIDTH)] * 2,
            (edges.num_relations, self.queries, WIDTH),
        )
        leaves, hop = [x.requires_grad_(), vector.requires_grad_()], self._hop(contender, edges)

        def run() -> list[Tensor]:
            out = hop(x, vector)
            return [out.detach(), *torch.autograd.grad(out, leaves, grad)]

        return Job(run, run, capturable=True)

    def _hop(self, contender: str, edges: Edges) -> Callable[[Tensor, Tensor], Tensor]:
        if contender in contenders.OURS:
            ones = torch.ones(edges.num_relations, self.queries, device=edges.device)
            spmm = partial(relation_spmm, edges.planned(), relation_weight=ones, backend=contender)
            return lambda x, vector: spmm(x, relation_vector=vector)
        method = contenders.method(contender)
        hop = GatherProducts(edges) if method == "gather" else ProductTable(edges, method == "bag")
        if contenders.is_compiled(contender):
            return torch.compile(hop.__call__, fullgraph=True, dynamic=False)
        return hop


@dataclass(frozen=True)
class Attention(Case):
    """A whole `GATConv`, Linear included, and the gradients of its input and parameters.

    Ours computes the same from the same parameters. Neither adds loops or a bias.
    """

    suite = "attention"
    heads, width = 4, 32

    def num_edges(self) -> int:
        return graphs.edges(self.graph).num_edges

    def contenders(self, device: str, large: bool) -> list[str]:
        theirs = ["GATConv"] if find_spec("torch_geometric") else []
        return [*theirs, *contenders.ours(device)]

    def need(self, contender: str) -> int:
        return 5 * self.num_edges() * self.heads * self.width * 4

    def prepare(self, contender: str, device: str) -> Job:
        edges = graphs.edges(self.graph).to(device)
        nodes, outputs = edges.num_sources, self.heads * self.width
        h, grad, weight, to_source, to_target = _normal(
            device,
            (nodes, WIDTH),
            (nodes, outputs),
            (outputs, WIDTH),
            *[(1, self.heads, self.width)] * 2,
        )
        parameters = [nn.Parameter(t / t.shape[-1] ** 0.5) for t in (weight, to_source, to_target)]
        build = self._ours if contender in contenders.OURS else self._theirs
        layer = build(contender, edges, *parameters)

        def run() -> list[Tensor]:
            out = layer(h.requires_grad_())
            return [out.detach(), *torch.autograd.grad(out, [h, *parameters], grad)]

        return Job(run, run, capturable=True)

    def _theirs(
        self, _: str, edges: Edges, weight: Tensor, to_source: Tensor, to_target: Tensor
    ) -> Callable[[Tensor], Tensor]:
        from torch_geometric.nn import GATConv

        conv = GATConv(WIDTH, self.width, self.heads, add_self_loops=False, bias=False)
        conv.lin.weight, conv.att_src, conv.att_dst = weight, to_source, to_target
        return partial(conv, edge_index=edges.edge_index)

    def _ours(
        self, backend: str, edges: Edges, weight: Tensor, to_source: Tensor, to_target: Tensor
    ) -> Callable[[Tensor], Tensor]:
        nodes, one_relation = edges.num_sources, torch.zeros_like(edges.edge_type)
        graph = Edges(edges.edge_index, one_relation, nodes, 1).planned()
        ones = weight.new_ones(1, self.heads)
        source, target = (end.expand(self.heads, -1) for end in edges.edge_index)

        def layer(h: Tensor) -> Tensor:
            x = F.linear(h, weight).view(nodes, self.heads, self.width)
            # a . (W h) as (a W) . h, a thin product in place of a pass over x.
            thin = (
                torch.cat([to_source, to_target])[..., None] * weight.view(*x.shape[1:], -1)
            ).sum(2)
            # With the heads first, each thread scatters into memory of its own in the backward.
            source_score, target_score = (thin.flatten(0, 1) @ h.T).chunk(2)
            logits = source_score.gather(1, source) + target_score.gather(1, target)
            attention = edge_softmax(
                graph, F.leaky_relu(torch.stack(logits.unbind(), 1), 0.2), backend
            )
            return relation_spmm(graph, x, ones, backend=backend, edge_factor=attention).flatten(1)

        return layer


def _normal(device: str, *shapes: tuple[int, ...]) -> list[Tensor]:
    random = torch.Generator(device).manual_seed(0)
    return [torch.randn(shape, generator=random, device=device) for shape in shapes]
