"""A vendor's sparse product over a table of rotated features.

The table has a row for each (source, relation) that occurs, not for all N x R. One product on a
cached CSR pattern serves all channels. The backward is written by hand and has no scatter: the
cached transpose for the table, `sampled_addmm` for the weights, and sparse products for the sums.
"""

from typing import Any

import torch
from torch import Tensor

from bench.baselines.csr import ChannelMatrices, Lookup
from bench.baselines.edges import Baseline, Edges, rotate, row_keys


class SparseTable(Baseline):
    """On MKL or cuSPARSE."""

    bag = False

    def __init__(self, edges: Edges, channels: int, rotation: bool) -> None:
        super().__init__(edges, channels, rotation)
        (column, target), rows = edges.edge_index, edges.num_sources
        if rotation:
            relations = edges.num_relations
            keys, column = row_keys(edges).unique(return_inverse=True)
            self.row_source = self.lookup(keys // relations, rows)
            self.row_relation = self.lookup(keys % relations, relations)
            rows = len(keys)
        shape = edges.num_targets, rows
        self.matrices = ChannelMatrices(target, column, shape, channels, self.bag)

    def lookup(self, index: Tensor, rows: int) -> Lookup:
        return Lookup(index, rows, self.bag)

    @staticmethod
    def need(edges: Edges, channels: int, width: int, compiled: bool) -> int:
        table = len(row_keys(edges).unique()) * channels * width * 4
        return (3 if compiled else 6) * table + 100 * edges.num_edges * channels

    def aggregate(self, x: Tensor, weight: Tensor, phase: Tensor | None) -> Tensor:
        if phase is not None:
            x = RotatedTable.apply(self.row_source, self.row_relation, x, phase)
        return self.matrices(weight, x)


class BagTable(SparseTable):
    """On `embedding_bag`, which computes the same product, and on some CPUs faster than MKL."""

    bag = True


class RotatedTable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Lookup, relation: Lookup, x: Tensor, phase: Tensor) -> Tensor:
        cos, sin = phase.cos(), phase.sin()
        table = rotate(source.take(x), relation.take(cos), relation.take(sin))
        ctx.source, ctx.relation = source, relation
        ctx.save_for_backward(table, cos, sin)
        return table

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor, Tensor]:
        table, cos, sin = ctx.saved_tensors
        (real, imaginary), (d_real, d_imaginary) = table.chunk(2, -1), grad.chunk(2, -1)
        d_phase = ctx.relation.sum((real * d_imaginary).addcmul_(imaginary, d_real, value=-1))
        d_x = ctx.source.sum(rotate(grad, ctx.relation.take(cos), ctx.relation.take(-sin)))
        return None, None, d_x, d_phase
