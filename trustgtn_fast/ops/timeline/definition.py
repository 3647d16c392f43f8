"""A timeline's results in plain code, one query at a time: the oracle of the kernels' tests."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from trustgtn_fast.ops.timeline import layout
from trustgtn_fast.ops.timeline.layout import SCALES, TimedEdges


class Event(NamedTuple):
    neighbor: int
    kind: int
    time: float


class Definition:
    """Takes the edges in the order in which they arrived, which decides among equal times."""

    def __init__(self, edges: TimedEdges, relations: int, span: float) -> None:
        rows = zip(*(column.tolist() for column in edges), strict=True)
        self.edges = sorted(rows, key=lambda edge: edge[-1])
        self.relations, self.span = relations, span

    def events(self, node: int, now: float) -> list[Event]:
        """A node's events up to and including `now`, the latest first. A loop only goes out."""
        found = []
        for source, target, relation, time in self.edges:
            if time <= now and source == node:
                found.append(Event(target, self.relations + relation, time))
            elif time <= now and target == node:
                found.append(Event(source, relation, time))
        return found[::-1]

    def state(self, node: int, now: float) -> Tensor:
        events = self.events(node, now)
        counts = self._faded_sums(events, now).view(2, self.relations, len(SCALES))
        shares = counts / (1 + counts.sum(1, keepdim=True))
        last, mean = self._zeros(2, 2 * self.relations)
        for direction in self._directions(events[: layout.MEMORY]):
            for rank, event in enumerate(direction):
                last[event.kind] += rank == 0
                mean[event.kind] += (1 - layout.RUNNING) * layout.RUNNING**rank
        ends = self._zeros(3)  # the ages of the last and the first event, and whether there is none
        if events:
            for column, event in enumerate([events[0], events[-1]]):
                ends[column] = math.log1p((now - event.time) / (layout.AGE_UNIT * self.span)) / 4
        ends[2] = not events
        return torch.cat([counts.log1p().flatten(), shares.flatten(), last, mean, ends])

    def chains(self, u: int, v: int, now: float) -> list[tuple[Event, Event]]:
        """Each chain's event at u and at v. Of one node's edges to another, the latest counts."""
        of_u, of_v = self.events(u, now), self.events(v, now)
        if len(of_u) <= len(of_v):
            of_u = of_u[: layout.CHAIN_WALK]
        else:
            of_v = of_v[: layout.CHAIN_WALK]
        return [
            (first, second)
            for first in self._latest_per_neighbor(of_u)
            for second in self._latest_per_neighbor(of_v)
            if first.neighbor == second.neighbor and first.neighbor not in (u, v) and u != v
        ]

    def pair_features(self, u: int, v: int, now: float) -> Tensor:
        chains = self._zeros(2 * (2 * layout.num_bands(self.relations)) ** 2)
        for first, second in self.chains(u, v, now):
            kinds = torch.tensor(first.kind), torch.tensor(second.kind)
            column = layout.chain_column(*kinds, self.relations)
            age = now - max(first.time, second.time)
            chains[column] += 1
            chains[column + 1] += math.exp(-age / (layout.PAIR_SCALE * self.span))
        own, last = self._faded_sums([], now), self._zeros(2 * self.relations)
        between = [event for event in self.events(u, now) if event.neighbor == v]
        for direction in filter(None, self._directions(between)):
            own += self._faded_sums(direction[: layout.MEMORY], now)
            last[direction[0].kind] = 1
        return torch.cat([chains.log1p(), own.log1p().flatten(), last, self._zeros(1) + (u == v)])

    def _faded_sums(self, events: list[Event], now: float) -> Tensor:
        sums = [[0.0] * len(SCALES) for _ in range(2 * self.relations)]
        for event in events:
            for column, scale in enumerate(SCALES):
                sums[event.kind][column] += math.exp((event.time - now) / (scale * self.span))
        return torch.tensor(sums, dtype=torch.float64)

    def _directions(self, events: list[Event]) -> tuple[list[Event], list[Event]]:
        incoming = [event for event in events if event.kind < self.relations]
        return incoming, [event for event in events if event.kind >= self.relations]

    def _latest_per_neighbor(self, events: list[Event]) -> list[Event]:
        latest: dict[tuple[int, bool], Event] = {}
        for event in events:
            latest.setdefault((event.neighbor, event.kind < self.relations), event)
        return list(latest.values())

    @staticmethod
    def _zeros(*shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.float64)
