"""The graph plan that every fused backend reads. csrc/common/spmm.h is its C++ twin."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trustgtn_fast.ops.checks import check_range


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


class ByRelation(NamedTuple):
    """The edges in chunks whose rows are relations, for summing the relations' gradients.

    A GPU has too many threads to give each a table of such sums, as the CPU does.
    """

    chunks: Tensor
    hubs: Tensor
    edges: Tensor  # int32 [E, 3]: source, target, place in `by_source`


class Plan(NamedTuple):
    by_target: Side
    by_source: Side
    position: Tensor  # int32 [E]: where each edge of `by_target` is in `by_source`
    by_relation: ByRelation | None = None  # in a GPU's plan only

    def flatten(self) -> list[Tensor | None]:
        return [*self.by_target, *self.by_source, self.position, *(self.by_relation or ())]

    @staticmethod
    def unflatten(tensors: Sequence[Any], weighted: bool = True) -> "Plan":
        size = 7 if weighted else 5
        position, *rest = tensors[2 * size :]
        by_relation = ByRelation(*rest) if rest else None
        return Plan(Side(*tensors[:size]), Side(*tensors[size : 2 * size]), position, by_relation)


def num_slots(side: Side | ByRelation, rows: int) -> int:
    """Every row that is no hub has exactly one chunk, even if it has no edges."""
    return side.chunks.shape[0] - rows + side.hubs.shape[0]


def schedule(device: torch.device, edges: int) -> tuple[int, bool]:
    """The longest chunk, and whether long chunks come first.

    A GPU needs many short chunks to fill it on a small graph, and similar lengths side by side.
    The CPU balances its threads by edge count and streams the plan, so it needs edge order.
    """
    if device.type == "cpu":
        return 256, False
    return (32 if edges < 2**16 else 64 if edges < 2**19 else 128 if edges < 2**23 else 256), True


def relation_limit(limit: int) -> int:
    """Nearly all chunks by relation are full, so shorter ones give as many as a side has."""
    return (limit + 1) // 2


def _cut(row: Tensor, rows: int, limit: int, longest_first: bool) -> tuple[Tensor, Tensor]:
    """The chunks and hubs of edges that are sorted by `row`."""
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
    return chunks, torch.stack([hub, end - pieces[hub], end], 1).int()


def _side(row: Tensor, neighbor: Tensor, relation: Tensor, rows: int, relations: int) -> Side:
    key = row.to(torch.int32 if rows * relations < 2**31 else torch.int64) * relations + relation
    order = key.argsort(stable=True).int()
    chunks, hubs = _cut(row, rows, *schedule(row.device, len(row)))
    return Side(
        chunks, hubs, neighbor.index_select(0, order), relation.index_select(0, order), order
    )


def group_by_relation(plan: Plan, relations: int) -> ByRelation:
    relation = plan.by_source.relation
    source = torch.empty_like(relation).index_put_((plan.position,), plan.by_target.neighbor)
    place = relation.argsort(stable=True).int()
    edges = torch.stack([source[place], plan.by_source.neighbor[place], place], 1)
    limit = relation_limit(schedule(relation.device, len(relation))[0])
    return ByRelation(*_cut(relation, relations, limit, longest_first=True), edges)


def for_gpu(device: torch.device) -> bool:
    return schedule(device, 0)[1]


def build(
    edge_index: Tensor, edge_type: Tensor, sources: int, targets: int, relations: int
) -> Plan:
    check_range("edge_index[0]", edge_index[0], sources)
    check_range("edge_index[1]", edge_index[1], targets)
    check_range("edge_type", edge_type, relations)
    (source, target), relation = edge_index.int(), edge_type.int()
    by_target = _side(target, source, relation, targets, relations)
    by_source = _side(source, target, relation, sources, relations)
    place = torch.empty_like(by_source.order)
    place[by_source.order] = torch.arange(len(place), dtype=place.dtype, device=place.device)
    plan = Plan(by_target, by_source, place.index_select(0, by_target.order))
    if for_gpu(edge_type.device):
        plan = plan._replace(by_relation=group_by_relation(plan, relations))
    return plan
