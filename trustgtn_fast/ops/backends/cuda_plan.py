"""A small graph's plan, from the kernels of csrc/cuda/plan.cu."""

import torch
from torch import Tensor

from trustgtn_fast.ops import plan
from trustgtn_fast.ops.backends import Launch
from trustgtn_fast.ops.plan import Plan

MAX_ROWS = MAX_EDGES = 2**22  # beyond these, launches no longer count, and memory does


def takes(edges: int, sources: int, targets: int, relations: int) -> bool:
    keys = (targets + 2 * sources) * relations
    return 0 < edges <= MAX_EDGES and sources + targets + relations <= MAX_ROWS and 0 < keys < 2**32


def build(
    edge_index: Tensor, edge_type: Tensor, sources: int, targets: int, relations: int
) -> Plan | None:
    """Waits for the device once. None means that an index is out of range."""
    launch, edges = Launch("cuda", edge_type.device), edge_type.shape[0]
    limit = plan.chunk_limit(edge_type.device, edges)
    source, target = edge_index.long().contiguous().unbind()
    totals = edge_type.new_zeros(7, dtype=torch.int32)  # see PlanArgs::totals
    arguments = {
        "edges": edges,
        "sources": sources,
        "targets": targets,
        "relations": relations,
        "limit": limit,
        "relation_limit": plan.relation_limit(limit),
        "source": source,
        "target": target,
        "relation": edge_type.long().contiguous(),
        "totals": totals,
    }
    size = launch("plan_workspace", **arguments, workspace=None)
    workspace = totals.new_empty(size, dtype=torch.uint8)
    launch("sort_edges", **arguments, workspace=workspace)

    *sizes, invalid = totals.tolist()
    if invalid:
        return None
    built = plan.empty(edge_type, list(zip(sizes[::2], sizes[1::2], strict=True)))
    launch("write_plan", **arguments, workspace=workspace, plan=built)
    return built
