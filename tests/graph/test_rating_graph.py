import math

import pytest
import torch

from trustgtn_fast import Config
from trustgtn_fast.data import generate_ratings
from trustgtn_fast.graph import RatingGraph, Relations
from trustgtn_fast.graph.evidence import as_tensor

# 0 rates itself, 1 (twice) and 2; 2 rates 1. Rows: trusters, trustees, levels.
RATINGS = torch.tensor([[2, 0, 0, 0, 0], [1, 1, 0, 2, 1], [0, 1, 1, 0, 0]])


def test_statistics():
    inputs = RatingGraph(RATINGS, 4, 2, Config()).view().inputs
    one, two = math.log(2), math.log(3)
    assert inputs[0].tolist() == pytest.approx([two, one, 0, 0, 2 / 4, 1 / 4, 0, 0, 0, 1])
    assert inputs[1].tolist() == pytest.approx([0, 0, two, one, 0, 0, 2 / 4, 1 / 4, 0, 0])
    assert not inputs[3].any()


def test_edge_weights_of_both_presets():
    paper = RatingGraph(RATINGS, 3, 2, Config.preset("paper")).view().graph
    assert (1 / paper.edge_weight).tolist() == [2, 4, 4, 2, 4, 2, 4, 2]
    default = RatingGraph(RATINGS, 3, 2, Config()).view().graph
    assert (1 / default.edge_weight).tolist() == [2, 4, 4, 2, 4, 5, 5, 5, 5, 2, 1, 1, 1]
    assert default.edge_type.tolist() == [1, 1, 0, 0, 0, 3, 3, 2, 2, 2, 4, 4, 4]


def test_hiding_a_pair_is_removing_all_its_ratings():
    hidden = RatingGraph(RATINGS, 3, 2, Config()).view(torch.tensor([1]))  # the pair (0, 1)
    removed = RatingGraph(RATINGS[:, [0, 2, 3]], 3, 2, Config()).view()
    visible = hidden.graph.edge_scale != 0
    assert torch.equal(hidden.inputs, removed.inputs)
    assert torch.equal(hidden.graph.edge_index[:, visible], removed.graph.edge_index)
    assert torch.equal(hidden.graph.edge_weight[visible], removed.graph.edge_weight)


@pytest.mark.parametrize("undirected", [False, True])
def test_a_pairs_features_are_those_with_its_own_ratings_removed(undirected):
    """Other hidden pairs do count in them, which shows no pair its own answer."""
    rows = as_tensor(generate_ratings(15, 90), "cpu")
    rows = torch.cat([rows, rows[:, :30]], dim=1)
    if undirected:
        rows = torch.cat([rows, rows[[1, 0, 2]]], dim=1)
    graph = RatingGraph(rows, 15, 4, Config(), undirected=undirected)
    for u, v in rows[:2, :40, None].transpose(0, 1):
        others = rows[:, graph.pair_key(rows[0], rows[1]) != graph.pair_key(u, v)]
        removed = RatingGraph(others, 15, 4, Config())
        assert torch.equal(graph.pair_features(u, v), removed.pair_features(u, v))
        assert torch.equal(graph.view(graph.find(u, v)).inputs, removed.view().inputs)


def test_the_relations_by_number():
    relations = Relations(2, has_reversed=True, has_identity=True)
    assert relations.names(["a", "b"]) == ["a", "b", "a (reversed)", "b (reversed)", "identity"]
    assert (len(relations), relations.identity, relations.level(3)) == (5, 4, 1)
    assert [relations.is_reversed(r) for r in range(5)] == [False, False, True, True, False]
    assert relations.opposite(torch.arange(4)).tolist() == [2, 3, 0, 1]
