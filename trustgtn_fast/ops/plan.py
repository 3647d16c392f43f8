"""The graph plan that every fused backend reads. csrc/common/spmm.h is its C++ twin."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trustgtn_fast.ops.checks import check_range
from trustgtn_fast.ops.library import define


class Side(NamedTuple):
    """The edges grouped by one of their ends, the row, and by relation within a row.

    Long rows are cut into chunks, so that a hub's work is shared. Each chunk of such a row sums
    into a float32 slot of its own, and the slots are then added in order, with no atomics.
    """

    chunks: Tensor  # int32 [chunks, 4]: row, first edge, length, slot (-1 for a whole row)
    hubs: Tensor  # int32 [hubs, 3]: row, first slot, end slot
    neighbor: Tensor  # int32 [E]: the other end
    relation: Tensor  # int32 [E]
    order: Tensor  # int32 [E]: the edge's place in the caller's order
    weight: Tensor | None = None  # float32 [E]
    scale: Tensor | None = None  # float32 [E]

    def num_slots(self, rows: int) -> int:
        """Every row that is no hub has exactly one chunk, even if it has no edges."""
        return self.chunks.shape[0] - rows + self.hubs.shape[0]


class Plan(NamedTuple):
    by_target: Side
    by_source: Side
    position: Tensor  # int32 [E]: where each edge of `by_target` is in `by_source`

    def flatten(self) -> list[Tensor | None]:
        return [*self.by_target, *self.by_source, self.position]

    @staticmethod
    def unflatten(tensors: Sequence[Any]) -> "Plan":
        size = len(tensors) // 2
        return Plan(Side(*tensors[:size]), Side(*tensors[size:-1]), tensors[-1])


def schedule(device: torch.device, edges: int) -> tuple[int, bool]:
    """The longest chunk, and whether long chunks come first.

    A GPU needs many short chunks to fill it on a small graph, and similar lengths side by side.
    The CPU balances its threads by edge count and streams the plan, so it needs edge order.
    """
    if device.type == "cpu":
        return 256, False
    return (32 if edges < 2**19 else 128 if edges < 2**23 else 256), True


def _side(row: Tensor, neighbor: Tensor, relation: Tensor, rows: int, relations: int) -> Side:
    limit, longest_first = schedule(row.device, len(row))
    key = row.to(torch.int32 if rows * relations < 2**31 else torch.int64) * relations + relation
    order = key.argsort(stable=True).int()

    degree = torch.bincount(row, minlength=rows)
    pieces = ((degree + limit - 1) // limit).clamp_(min=1)
    owner = torch.repeat_interleave(pieces)
    piece = torch.arange(len(owner), device=row.device) - (pieces.cumsum(0) - pieces)[owner]
    length = (degree[owner] - piece * limit).clamp_(max=limit)
    cut = pieces[owner] > 1
    slot = torch.where(cut, cut.cumsum(0) - 1, -1)
    chunks = torch.stack([owner, length.cumsum(0) - length, length, slot], 1).int()
    if longest_first:
        chunks = chunks[length.argsort(descending=True, stable=True)]

    hub = (pieces > 1).nonzero()[:, 0]
    end = pieces[hub].cumsum(0)
    hubs = torch.stack([hub, end - pieces[hub], end], 1).int()
    return Side(
        chunks, hubs, neighbor.index_select(0, order), relation.index_select(0, order), order
    )


def _build(
    edge_index: Tensor, edge_type: Tensor, sources: int, targets: int, relations: int
) -> list[Tensor]:
    check_range("edge_index[0]", edge_index[0], sources)
    check_range("edge_index[1]", edge_index[1], targets)
    check_range("edge_type", edge_type, relations)
    (source, target), relation = edge_index.int(), edge_type.int()
    by_target = _side(target, source, relation, targets, relations)
    by_source = _side(source, target, relation, sources, relations)
    place = torch.empty_like(by_source.order)
    place[by_source.order] = torch.arange(len(place), dtype=place.dtype, device=place.device)
    plan = Plan(by_target, by_source, place.index_select(0, by_target.order))
    return [tensor for tensor in plan.flatten() if tensor is not None]


def _fake_build(edge_index: Tensor, edge_type: Tensor, *sizes: int) -> list[Tensor]:
    unknown, edges = torch.library.get_ctx().new_dynamic_size, edge_type.shape
    by_target, by_source = ([(unknown(), 4), (unknown(), 3), edges, edges, edges] for _ in range(2))
    shapes = [*by_target, *by_source, edges]
    return [edge_type.new_empty(shape, dtype=torch.int32) for shape in shapes]


build_plan = define(
    "build_plan(Tensor edge_index, Tensor edge_type, SymInt sources, SymInt targets,"
    " SymInt relations) -> Tensor[]",
    _build,
    _fake_build,
)
