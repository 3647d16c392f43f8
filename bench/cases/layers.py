"""`trustgtn_fast.pyg.RGCNConv` against PyTorch Geometric's two layers, forward and backward."""

from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor

from bench import contenders, graphs
from bench.cases.base import Case, Job

WIDTH = 64


@dataclass(frozen=True)
class Rgcn(Case):
    """The mean, with root and bias. Each call is given plain tensors, so ours sorts them anew."""

    suite = "rgcn"

    bases: int | None = None
    blocks: int | None = None
    featureless: bool = False

    @property
    def variant(self) -> list[str]:
        form = "full"
        if self.bases or self.blocks:
            form = f"{self.bases} bases" if self.bases else f"{self.blocks} blocks"
        return [form, "featureless"] if self.featureless else [form]

    def num_edges(self) -> int:
        return graphs.edges(self.graph).num_edges

    def contenders(self, device: str, large: bool) -> list[str]:
        if find_spec("torch_geometric") is None:
            return []
        return ["RGCNConv", "FastRGCNConv", *contenders.ours(device)]

    def need(self, contender: str) -> int:
        edges = graphs.edges(self.graph)
        table = 4 * edges.num_relations * edges.num_targets * WIDTH
        messages = 4 * edges.num_edges * WIDTH
        if self.featureless:  # the weights of all relations, and their gradient
            return 3 * table + 3 * messages
        if contender == "RGCNConv":  # it keeps each relation's means for the backward
            return table + 3 * messages
        # A matrix for each edge and its gradient, and for the mean a row of R numbers per edge.
        return (
            2 * WIDTH // (self.blocks or 1) + 4
        ) * messages + 8 * edges.num_edges * edges.num_relations

    def prepare(self, contender: str, device: str) -> Job:
        import torch_geometric.nn

        from trustgtn_fast.pyg import RGCNConv

        edges = graphs.edges(self.graph).to(device)
        nodes = edges.num_targets
        sizes = nodes if self.featureless else WIDTH, WIDTH, edges.num_relations
        form = {"num_bases": self.bases, "num_blocks": self.blocks}
        torch.manual_seed(0)
        if contenders.is_baseline(contender):
            conv = getattr(torch_geometric.nn, contender)(*sizes, **form).to(device)
        else:
            conv = RGCNConv(*sizes, **form, backend=contender).to(device)
        grad = torch.randn(nodes, WIDTH).to(device)
        x, leaves = None, list(conv.parameters())
        if not self.featureless:
            x = torch.randn(nodes, WIDTH).to(device).requires_grad_()
            leaves.append(x)

        def run() -> list[Tensor]:
            out = conv(x, edges.edge_index, edges.edge_type)
            return [out.detach(), *torch.autograd.grad(out, leaves, grad)]

        return Job(run, run)
