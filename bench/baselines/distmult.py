"""DistMult's hop, the sum of x[source] * vector[relation], as NBFNet and CompGCN compute it."""

from typing import Any

import torch
from torch import Tensor

from bench.baselines.csr import Lookup, Pattern
from bench.baselines.edges import Edges, row_keys


class GatherProducts:
    """A message per edge, as PyTorch Geometric's `MessagePassing` has."""

    def __init__(self, edges: Edges) -> None:
        (self.source, self.target), self.relation = edges.edge_index, edges.edge_type

    def __call__(self, x: Tensor, vector: Tensor) -> Tensor:
        message = x.index_select(0, self.source) * vector.index_select(0, self.relation)
        index = self.target[:, None, None].expand_as(message)
        return torch.zeros_like(x).scatter_add_(0, index, message)


class ProductTable:
    """A message per (source, relation) pair that occurs. Every sum is a sparse product."""

    def __init__(self, edges: Edges, bag: bool) -> None:
        nodes, relations, target = edges.num_sources, edges.num_relations, edges.edge_index[1]
        keys, row = row_keys(edges).unique(return_inverse=True)
        self.source = Lookup(keys // relations, nodes, bag)
        self.relation = Lookup(keys % relations, relations, bag)
        self.pattern = Pattern(target, row, (nodes, len(keys)), bag)
        self.transpose = Pattern(row, target, (len(keys), nodes), bag)
        self.ones = torch.ones(edges.num_edges, device=edges.device)

    def __call__(self, x: Tensor, vector: Tensor) -> Tensor:
        return SumOfProducts.apply(self, x, vector)


class SumOfProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: ProductTable, x: Tensor, vector: Tensor) -> Tensor:
        ctx.table = table
        ctx.save_for_backward(x, vector)
        messages = table.source.take(x).mul_(table.relation.take(vector))
        return table.pattern.times_sorted(table.ones, messages.flatten(1)).view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        table, (x, vector) = ctx.table, ctx.saved_tensors
        d_messages = table.transpose.times_sorted(table.ones, grad.flatten(1).contiguous())
        d_messages = d_messages.view(-1, *x.shape[1:])
        d_x = table.source.sum(table.relation.take(vector).mul_(d_messages))
        return None, d_x, table.relation.sum(table.source.take(x).mul_(d_messages))
