"""One part of a timeline's index. csrc/common/timeline.h describes its fields."""

from typing import NamedTuple

import torch
from torch import Tensor

from trustgtn_fast.ops.timeline.layout import SCALES, TimedEdges

_NEGLIGIBLE_EXPONENT = -27.0  # what has faded further is 0, or denormals would slow the CPU


class Segment(NamedTuple):
    edges: TimedEdges  # in order of time
    nodes: Tensor | None
    offsets: Tensor
    time: Tensor
    neighbor: Tensor
    kind: Tensor
    fade: Tensor
    checkpoints: Tensor
    pair_key: Tensor
    pair_event: Tensor

    @property
    def num_edges(self) -> int:
        return len(self.edges.time)


def checkpoint_interval(relations: int) -> int:
    """Events between checkpoints, which then take at most 16 bytes an event."""
    return max(16, 2 * relations)


def build_segment(edges: TimedEdges, relations: int, span: float) -> Segment:
    """All but the checkpoints, which are zeros until a kernel fills them."""
    if (edges.time.diff() < 0).any():
        order = edges.time.argsort(stable=True)
        edges = TimedEdges(*(column[order] for column in edges))

    # Event 2e is edge e at its target, and 2e + 1 at its source. A loop has only the second.
    ends = torch.stack([edges.target.int(), edges.source.int()], dim=1)
    is_loop = edges.source == edges.target
    sort_key = ends.clone()
    sort_key[:, 0].masked_fill_(is_loop, torch.iinfo(torch.int32).max)
    node, event = sort_key.flatten().sort(stable=True)
    count = len(node) - int(is_loop.sum())
    node, event = node[:count], event[:count].int()
    edge, outgoing = event >> 1, event & 1
    neighbor = ends.flatten().index_select(0, event ^ 1)
    kind = edges.relation.int().index_select(0, edge) + outgoing * relations
    time = edges.time.index_select(0, edge)

    nodes, sizes = node.unique_consecutive(return_counts=True)
    rows = int(nodes[-1]) + 1 if count else 0
    has_every_row = rows <= count  # then a row needs no search; otherwise most would be empty
    if has_every_row:
        sizes = sizes.new_zeros(rows).index_put_((nodes,), sizes)
    offsets = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])

    key = 2 * neighbor + outgoing
    pair_event = (node.long() * 2 * rows + key).argsort(stable=True).int()
    shape = count // checkpoint_interval(relations), 2 * relations, len(SCALES)
    return Segment(
        edges=edges,
        nodes=None if has_every_row else nodes,
        offsets=offsets,
        time=time,
        neighbor=neighbor,
        kind=kind,
        fade=_fades(time, span),
        checkpoints=time.new_zeros(shape, dtype=torch.float32),
        pair_key=key.index_select(0, pair_event),
        pair_event=pair_event,
    )


def _fades(time: Tensor, span: float) -> Tensor:
    """[events, scales]. A row's first event has no gap of its own, and its value is never used."""
    gap = (time.diff(prepend=time[:1]) / span).float().clamp_(min=0)
    exponent = gap[:, None] * gap.new_tensor([-1 / scale for scale in SCALES])
    negligible = exponent < _NEGLIGIBLE_EXPONENT
    return exponent.clamp_(min=_NEGLIGIBLE_EXPONENT).exp_().masked_fill_(negligible, 0)
