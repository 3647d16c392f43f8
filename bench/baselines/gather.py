"""Gather, a message per edge, and scatter: what PyTorch Geometric's `MessagePassing` runs."""

from torch import Tensor

from bench.baselines.edges import Baseline, Edges, rotate, row_keys


class GatherScatter(Baseline):
    def __init__(self, edges: Edges, channels: int, rotation: bool) -> None:
        super().__init__(edges, channels, rotation)
        self.target = edges.edge_index[1]

    @staticmethod
    def need(edges: Edges, channels: int, width: int, compiled: bool) -> int:
        return (3 if compiled else 7) * edges.num_edges * channels * width * 4

    def aggregate(self, x: Tensor, weight: Tensor, phase: Tensor | None) -> Tensor:
        message = self.of_source(x)
        if phase is not None:
            message = rotate(message, self.of_relation(phase.cos()), self.of_relation(phase.sin()))
        message = message * weight[..., None]
        index = self.target[:, None, None].expand_as(message)
        return x.new_zeros(x.shape).scatter_add_(0, index, message)


class GatherTable(Baseline):
    """Gathers from a table of all N x R rotated rows.

    The gradients of a lookup by relation meet in R rows, where a GPU's atomics queue up. Here every
    such lookup goes through the table's rows, whose gradients are then summed by a reduction.
    """

    def __init__(self, edges: Edges, channels: int, rotation: bool) -> None:
        super().__init__(edges, channels, rotation)
        self.nodes, self.row, self.target = edges.num_sources, row_keys(edges), edges.edge_index[1]
        self.of_relation = lambda table: self.take(table.expand(self.nodes, -1, -1))

    @staticmethod
    def need(edges: Edges, channels: int, width: int, compiled: bool) -> int:
        return 3 * edges.num_sources * edges.num_relations * channels * width * 4

    def take(self, table: Tensor) -> Tensor:
        return table.flatten(0, 1).index_select(0, self.row)

    def aggregate(self, x: Tensor, weight: Tensor, phase: Tensor | None) -> Tensor:
        if phase is None:
            message = self.of_source(x)
        else:
            message = self.take(rotate(x[:, None], phase.cos(), phase.sin()))
        return x.new_zeros(x.shape).index_add_(0, self.target, message * weight[..., None])
