"""Timeline: edges with times, indexed for what was known of a node or a pair at any moment."""

from copy import copy
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trustgtn_fast.ops import backends
from trustgtn_fast.ops.checks import INDEX_DTYPES, check_range, check_tensor
from trustgtn_fast.ops.graph import check_edges
from trustgtn_fast.ops.recycling import new_rows
from trustgtn_fast.ops.timeline import layout
from trustgtn_fast.ops.timeline.layout import Events, TimedEdges
from trustgtn_fast.ops.timeline.segment import Segment, build_segment, checkpoint_interval

MAX_NODES = MAX_EDGES = 2**30 - 1  # an event's place, and twice a node, are int32
GROWTH = 16  # each segment is over this many times the next, so there are at most 8


class Job(IntEnum):
    """As C++'s TimelineJob."""

    CHECKPOINTS = 0
    STATES = 1
    RECENT = 2
    LATEST = 3
    PAIRS = 4


class Recent(NamedTuple):
    """The events of several queries, one query after another, each one's latest first."""

    query: Tensor
    rank: Tensor  # 0 for the latest
    neighbor: Tensor
    kind: Tensor
    time: Tensor


class Timeline:
    """Every query has a float64 `now`, and sees the edges up to and including that time.

    It never changes. `extended` indexes further edges on their own and shares the rest, merging
    such segments as they grow, so that adding n edges in any steps costs O(n log n) in all.
    Nodes need not be declared: one that has no edges simply has no events.

    Args:
        edge_index: [2, E] sources and targets.
        edge_type: [E] each edge's relation.
        time: float64 [E], in any order. Of two edges with the same time, the later is the later.
        num_relations: R.
        span: the length of time of which the scales of decay are shares.

    Example:
        >>> time = torch.tensor([10.0, 20.0], dtype=torch.float64)
        >>> timeline = Timeline(torch.tensor([[0, 2], [1, 1]]), torch.tensor([0, 0]), time, 1, 100)
        >>> timeline.counts(torch.tensor([1, 1]), now=time).tolist()  # coming in, and going out
        [[1.0, 0.0], [2.0, 0.0]]
    """

    def __init__(
        self, edge_index: Tensor, edge_type: Tensor, time: Tensor, num_relations: int, span: float
    ) -> None:
        self.num_relations, self.span, self.device = num_relations, span, time.device
        # Without the CUDA extension, a GPU's results are computed on the CPU.
        self.on_gpu = backends.choose("auto", self.device) == "cuda"
        self.home = self.device if self.on_gpu else torch.device("cpu")
        self.segments = [self._segment(self._checked(edge_index, edge_type, time))]

    def extended(self, edge_index: Tensor, edge_type: Tensor, time: Tensor) -> "Timeline":
        """With further edges, which may be older than those that it has."""
        kept, merged = list(self.segments), [self._checked(edge_index, edge_type, time)]
        size = len(time)
        if size + sum(segment.num_edges for segment in kept) > MAX_EDGES:
            raise ValueError(f"a timeline takes at most {MAX_EDGES:,} edges")
        if not size:
            return self
        while kept and kept[-1].num_edges <= GROWTH * size:
            size += kept[-1].num_edges
            merged.insert(0, kept.pop().edges)
        other = copy(self)
        other.segments = [*kept, self._segment(_joined(merged))]
        return other

    def edges(self) -> TimedEdges:
        """Each segment's in order of time, the oldest segment first."""
        return _joined([segment.edges for segment in self.segments])

    def latest_before(self, moment: Tensor) -> Tensor:
        """The time of the last edge strictly before each moment, or minus infinity."""
        moment = moment.to(self.home).contiguous()
        latest = torch.full_like(moment, -torch.inf)
        for segment in self.segments:
            if segment.num_edges:
                place = torch.searchsorted(segment.edges.time, moment) - 1
                latest = latest.maximum(segment.edges.time[place].where(place >= 0, -torch.inf))
        return latest.to(self.device)

    def log_age(self, age: Tensor) -> Tensor:
        """A length of time as a feature, in the way of the states' own."""
        return (age / (layout.AGE_UNIT * self.span)).float().log1p_().div_(4)

    def states(self, node: Tensor, now: Tensor, spare: int = 0) -> Tensor:
        """float32 [queries, 20 R + 3 + spare]; the spare columns are zeros, for the caller."""
        out = self._new_rows(node, layout.num_state_features(self.num_relations) + spare)
        self._ask(Job.STATES, node, None, now, out=out)
        return out.to(self.device)

    def counts(self, node: Tensor, now: Tensor) -> Tensor:
        """[queries, 2 R]: how many events of each kind each node has had."""
        scales = len(layout.SCALES)
        return self.states(node, now)[:, : 2 * self.num_relations * scales : scales].expm1().round()

    def recent(self, node: Tensor, now: Tensor, limit: int) -> Recent:
        """Each node's last events, up to `limit` of them."""
        found = self._new_events(len(node) * limit)
        self._ask(Job.RECENT, node, None, now, limit=limit, found=found)
        slot = (found.kind >= 0).nonzero()[:, 0]
        neighbor, kind, time = (column.index_select(0, slot) for column in found)
        query = slot // limit
        recent = query, slot - query * limit, neighbor.long(), kind, time
        return Recent(*(column.to(self.device) for column in recent))

    def latest_relation(self, source: Tensor, target: Tensor, now: Tensor) -> Tensor:
        """The relation of the latest edge from each source to its target, or -1."""
        found = self._new_events(len(source))
        self._ask(Job.LATEST, source, target, now, found=found)
        return (found.kind.long() - self.num_relations).clamp_(min=-1).to(self.device)

    def pair_features(self, u: Tensor, v: Tensor, now: Tensor, spare: int = 0) -> Tensor:
        """float32 [queries, features + spare]: the chains u - w - v, and the pair's own edges."""
        out = self._new_rows(u, layout.num_pair_features(self.num_relations) + spare)
        self._ask(Job.PAIRS, u, v, now, limit=layout.CHAIN_WALK, out=out)
        return out.to(self.device)

    def chains(self, u: Tensor, v: Tensor, now: Tensor) -> tuple[Events, Events]:
        """The chains that `pair_features` counts for a single pair: their events at u, and at v."""
        check_tensor("u", u, (1,), (torch.int64,))
        found = self._new_events(4 * layout.CHAIN_WALK)
        found.kind.fill_(-1)
        out = self._new_rows(u, layout.num_pair_features(self.num_relations))
        self._ask(Job.PAIRS, u, v, now, limit=layout.CHAIN_WALK, out=out, found=found)
        steps = [column[found.kind >= 0].to(self.device) for column in found]
        return Events(*(step[0::2] for step in steps)), Events(*(step[1::2] for step in steps))

    def features_without(
        self, features: Tensor, now: Tensor, first: Events, second: Events
    ) -> Tensor:
        """A single pair's [1, features], with each of its chains taken away in turn."""
        row = torch.arange(len(first.kind), device=self.device)
        column = layout.chain_column(first.kind.long(), second.kind.long(), self.num_relations)
        age = now - torch.maximum(first.time, second.time)
        faded = (-age / (layout.PAIR_SCALE * self.span)).exp().float()
        features = features.repeat(len(row), 1)
        for at, share in (column, 1), (column + 1, faded):
            features[row, at] = (features[row, at].expm1() - share).clamp(min=0).log1p()
        return features

    def _checked(self, edge_index: Tensor, edge_type: Tensor, time: Tensor) -> TimedEdges:
        check_edges(edge_index, edge_type)
        check_tensor("time", time, edge_type.shape, (torch.float64,), edge_type.device)
        check_range("edge_index", edge_index, MAX_NODES)
        check_range("edge_type", edge_type, self.num_relations)
        if len(time) > MAX_EDGES or not time.isfinite().all():
            raise ValueError(f"a timeline takes finite times, and at most {MAX_EDGES:,} edges")
        source, target = edge_index.to(self.home, torch.int32, copy=True)
        relation = edge_type.to(self.home, torch.int32, copy=True)
        return TimedEdges(source, target, relation, time.to(self.home, copy=True))

    def _segment(self, edges: TimedEdges) -> Segment:
        segment = build_segment(edges, self.num_relations, self.span)
        self._launch(Job.CHECKPOINTS, [segment], queries=len(segment.offsets) - 1)
        return segment

    def _new_rows(self, queries: Tensor, width: int) -> Tensor:
        return new_rows(self.segments[0].fade, len(queries), width)

    def _new_events(self, slots: int) -> Events:
        segment = self.segments[0]
        columns = segment.neighbor, segment.kind, segment.time
        return Events(*(column.new_empty(slots) for column in columns))

    def _ask(
        self, job: Job, node: Tensor, other: Tensor | None, now: Tensor, **results: Any
    ) -> None:
        check_tensor("now", now, ("queries",), (torch.float64,))
        queries = {"now": now.to(self.home).contiguous()}
        for name, nodes in ("node", node), ("other", other):
            if nodes is not None:
                check_tensor(name, nodes, now.shape, INDEX_DTYPES)
                queries[name] = nodes.to(self.home, torch.int64).contiguous()
        self._launch(job, self.segments, queries=len(now), **queries, **results)

    def _launch(self, job: Job, segments: list[Segment], **given: Any) -> None:
        absent = {"node": None, "other": None, "now": None, "limit": 0, "out": None, "found": None}
        backend = "cuda" if self.on_gpu else "cpu"
        backends.Launch(backend, self.home)(
            "timeline",
            job=job,
            segments=segments,
            relations=self.num_relations,
            bands=layout.num_bands(self.num_relations),
            interval=checkpoint_interval(self.num_relations),
            memory=layout.MEMORY,
            rates=[1 / (scale * self.span) for scale in layout.SCALES],
            running=layout.RUNNING,
            age_unit=layout.AGE_UNIT * self.span,
            **absent | given,
        )


def _joined(parts: list[TimedEdges]) -> TimedEdges:
    if len(parts) == 1:
        return parts[0]
    return TimedEdges(*(torch.cat(columns) for columns in zip(*parts, strict=True)))
