"""A CPU graph's plan, from the counting sorts of csrc/cpu/plan.h."""

from functools import partial

import torch
from torch import Tensor

from trustgtn_fast.ops import plan
from trustgtn_fast.ops.backends import Launch
from trustgtn_fast.ops.plan import Plan
from trustgtn_fast.ops.recycling import new_rows


def takes(edges: int, sources: int, targets: int, relations: int) -> bool:
    return min(edges, sources, targets, relations) > 0


def build(
    edge_index: Tensor, edge_type: Tensor, sources: int, targets: int, relations: int
) -> Plan | None:
    """None means that an index is out of range."""
    edges, device = edge_type.shape[0], edge_type.device
    limit = plan.chunk_limit(device, edges)
    dtype = torch.int64 if torch.int64 in (edge_index.dtype, edge_type.dtype) else torch.int32
    source, target = edge_index.to(dtype).contiguous().unbind()
    most_cuts = edges // limit
    cuts = [(rows + most_cuts, most_cuts) for rows in (targets, sources)]
    # Mapping fresh memory page by page would take longer than the sorts.
    new_list = partial(new_rows, edge_type, dtype=torch.int32, keep_large=False)
    built = plan.empty(edge_type, cuts, new_list)
    counts = edge_type.new_empty(2, 2, dtype=torch.int64)
    valid = Launch("cpu", device)(
        "build_plan",
        edges=edges,
        sources=sources,
        targets=targets,
        relations=relations,
        limit=limit,
        wide=dtype == torch.int64,
        source=source,
        target=target,
        edge_type=edge_type.to(dtype).contiguous(),
        plan=built,
        counts=counts,
        dealt=new_list(4 * edges),
        row_end=new_list(max(sources, targets)),
    )
    if not valid:
        return None
    sides = built.by_target, built.by_source
    for side, (chunks, hubs) in zip(sides, counts.tolist(), strict=True):
        side.chunks.resize_(chunks, 4)
        side.hubs.resize_(hubs, 3)
    return built
