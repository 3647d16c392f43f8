"""The timeline's kernels against their definition, however the edges arrived."""

import numpy as np
import pytest
import torch

from trustgtn_fast.ops.timeline import TimedEdges, Timeline, layout
from trustgtn_fast.ops.timeline.definition import Definition

SPAN = 200.0


def timed_edges(nodes, count, relations, seed=0):
    """With hubs, loops, repeated pairs and many equal times, in no order."""
    random = np.random.default_rng(seed)
    source, target = (nodes * random.random((2, count)) ** 2).astype(int)
    columns = source, target, random.integers(relations, size=count)
    return TimedEdges(*map(torch.tensor, (*columns, random.integers(SPAN, size=count) * 1.0)))


def indexed(edges, relations, cuts=(), device="cpu"):
    """The edges between two cuts arrive together."""
    parts = zip(*(column.to(device).tensor_split(list(cuts)) for column in edges), strict=True)
    first, *later = ((torch.stack([u, v]), relation, time) for u, v, relation, time in parts)
    timeline = Timeline(*first, relations, SPAN)
    for part in later:
        timeline = timeline.extended(*part)
    return timeline


def assert_as_defined(timeline, edges, nodes, queries=40):
    relations, device = timeline.num_relations, timeline.device
    asked = timed_edges(nodes + 2, queries, 1, seed=1)
    u, v, now = (column.to(device) for column in (asked.source, asked.target, asked.time - 5))
    definition = Definition(edges, relations, SPAN)
    rows = list(zip(u.tolist(), v.tolist(), now.tolist(), strict=True))
    states = torch.stack([definition.state(a, when) for a, _, when in rows])
    pairs = torch.stack([definition.pair_features(*row) for row in rows])
    for found, expected in (
        (timeline.states(u, now), states),
        (timeline.pair_features(u, v, now), pairs),
    ):
        torch.testing.assert_close(found.cpu().double(), expected, rtol=1e-5, atol=1e-5)

    events = [definition.events(a, when) for a, _, when in rows]
    recent = [(q, rank, *e) for q, found in enumerate(events) for rank, e in enumerate(found[:5])]
    assert list(zip(*(c.tolist() for c in timeline.recent(u, now, 5)), strict=True)) == recent
    latest = [
        next((e.kind - relations for e in found if e.neighbor == b and e.kind >= relations), -1)
        for found, (_, b, _) in zip(events, rows, strict=True)
    ]
    assert timeline.latest_relation(u, v, now).tolist() == latest


@pytest.mark.parametrize(
    ("nodes", "count", "relations"), [(12, 600, 2), (300, 200, 1), (30, 900, 11), (3, 1, 32)]
)
def test_results_are_as_defined(device, nodes, count, relations):
    edges = timed_edges(nodes, count, relations)
    assert_as_defined(indexed(edges, relations, device=device), edges, nodes)


def test_every_instruction_set(instruction_set):
    edges = timed_edges(12, 300, 3)
    assert_as_defined(indexed(edges, 3), edges, 12)


@pytest.mark.parametrize("cuts", [(0, 0), (560, 590, 599), range(1, 600, 7)], ids=str)
def test_late_arrivals_count_as_if_they_had_always_been_there(device, cuts):
    edges = timed_edges(12, 600, 2)
    assert_as_defined(indexed(edges, 2, cuts, device), edges, 12)


def test_adding_shares_the_index_and_leaves_the_old_timeline_as_it_was():
    edges = timed_edges(12, 600, 2)
    first = TimedEdges(*(column[:590] for column in edges))
    old = indexed(first, 2)
    new = old.extended(torch.stack(edges[:2])[:, 590:], edges.relation[590:], edges.time[590:])
    assert len(new.segments) == 2 and new.segments[0] is old.segments[0]
    assert_as_defined(old, first, 12)


def test_chains_come_from_the_last_events_of_the_less_active_end(monkeypatch):
    monkeypatch.setattr(layout, "CHAIN_WALK", 7)
    edges = timed_edges(12, 600, 2)
    assert_as_defined(indexed(edges, 2), edges, 12)


def test_a_pair_worked_by_hand():
    # 0 rates 1 twice, 1 rates 2, and 2 rates 0. The last rating comes after the moment.
    rows = [(0, 1, 0, 1), (0, 1, 1, 2), (1, 2, 0, 4), (2, 0, 1, 6), (0, 2, 0, 7)]
    *indices, time = torch.tensor(rows).T
    timeline = indexed(TimedEdges(*indices, time.double()), 2)
    u, v, now = torch.tensor([0]), torch.tensor([2]), timeline.latest_before(time[-1:].double())
    assert now.tolist() == [6] and timeline.counts(u, now).tolist() == [[0, 1, 1, 1]]
    first, second = timeline.chains(u, v, now)
    assert [column.tolist() for column in (*first, *second)] == [[1], [3], [2], [1], [0], [4]]
    features = timeline.pair_features(u, v, now)
    chain = 2 * (3 * 4 + 0)
    assert features[0, :32].nonzero()[:, 0].tolist() == [chain, chain + 1]
    assert features[0, chain : chain + 2].expm1().tolist() == pytest.approx([1, np.exp(-1)])
    assert features[0, -5:].tolist() == [0, 1, 0, 0, 0]
    without = timeline.features_without(features, now, first, second)
    assert without[0, :32].max() < 1e-6 and torch.equal(without[0, 32:], features[0, 32:])


def test_a_node_with_a_million_events():
    """Asked about at each of them, which would never end if a query read them all."""
    count = 1_000_000
    time, hub = torch.arange(count).double(), torch.zeros(count, dtype=torch.long)
    others = 1 + torch.arange(count) % 3 * torch.arange(count)  # a third are the same node
    timeline = indexed(TimedEdges(others, hub, hub, time), 1)
    some = slice(None, None, 10)
    counts = timeline.counts(hub[some], time[some])[:, 0]
    torch.testing.assert_close(counts, time[some].float() + 1, rtol=3e-6, atol=0)
    assert timeline.pair_features(others[some], hub[some], time[some])[:, -2].all()


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [("source", -1, "edge_index"), ("relation", 2, "edge_type"), ("time", np.nan, "finite")],
)
def test_bad_edges_are_refused(column, value, words):
    edges = timed_edges(5, 9, 2)
    getattr(edges, column)[3] = value
    with pytest.raises(ValueError, match=words):
        indexed(edges, 2)
