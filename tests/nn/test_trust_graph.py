import math

import pytest
import torch

from trustgtn_fast import Config
from trustgtn_fast.nn import TrustGraph

# 0 rates itself, 1 (twice) and 2; 2 rates 1. Rows: trusters, trustees, levels.
RATINGS = torch.tensor([[2, 0, 0, 0, 0], [1, 1, 0, 2, 1], [0, 1, 1, 0, 0]])


def test_statistics():
    inputs = TrustGraph(RATINGS, 4, 2, Config()).view().inputs
    one, two = math.log(2), math.log(3)
    assert inputs[0].tolist() == pytest.approx([two, one, 0, 0, 2 / 4, 1 / 4, 0, 0, 0, 1])
    assert inputs[1].tolist() == pytest.approx([0, 0, two, one, 0, 0, 2 / 4, 1 / 4, 0, 0])
    assert not inputs[3].any()


def test_edge_weights_of_both_presets():
    paper = TrustGraph(RATINGS, 3, 2, Config.preset("paper")).view().graph
    assert (1 / paper.edge_weight).tolist() == [2, 4, 4, 2, 4, 2, 4, 2]
    default = TrustGraph(RATINGS, 3, 2, Config()).view().graph
    assert (1 / default.edge_weight).tolist() == [2, 4, 4, 2, 4, 5, 5, 5, 5, 2, 1, 1, 1]
    assert default.edge_type.tolist() == [1, 1, 0, 0, 0, 3, 3, 2, 2, 2, 4, 4, 4]


def test_hiding_a_pair_is_removing_all_its_ratings():
    hidden = TrustGraph(RATINGS, 3, 2, Config()).view(torch.tensor([1]))  # the pair (0, 1)
    removed = TrustGraph(RATINGS[:, [0, 2, 3]], 3, 2, Config()).view()
    visible = hidden.graph.edge_scale != 0
    assert torch.equal(hidden.inputs, removed.inputs)
    assert torch.equal(hidden.graph.edge_index[:, visible], removed.graph.edge_index)
    assert torch.equal(hidden.graph.edge_weight[visible], removed.graph.edge_weight)
