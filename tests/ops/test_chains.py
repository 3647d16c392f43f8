"""The pair features against scipy's sparse products."""

import numpy as np
import pytest
import scipy.sparse
import torch

from trustgtn_fast.ops import ChainIndex


def random_edges(nodes, edges, relations):
    """With hubs, loops, parallel and mutual edges."""
    rng = np.random.default_rng(0)
    ends = (nodes * rng.random((2, edges)) ** 3).astype(np.int64)
    return torch.from_numpy(ends), torch.from_numpy(rng.integers(relations, size=edges))


def oracle(edge_index, edge_type, nodes, relations, u, v):
    proper = edge_index[0] != edge_index[1]
    (source, target), kind = edge_index[:, proper].numpy(), edge_type[proper].numpy()
    along = [
        scipy.sparse.csr_array(
            (np.ones((m := kind == r).sum()), (source[m], target[m])), (nodes,) * 2
        )
        for r in range(relations)
    ]
    steps = along + [a.T for a in along]
    weight = scipy.sparse.diags_array(4 / np.sqrt(1 + sum(steps).sum(1)))
    reverse = np.stack([a.toarray()[v, u] for a in along], axis=1)
    counts = [(a @ b).toarray()[u, v] for a in steps for b in steps]
    weighted = [(a @ weight @ b).toarray()[u, v] for a in steps for b in steps]
    chains = np.log1p(np.stack(counts + weighted, axis=1)) * (u != v)[:, None]
    shares = reverse / np.maximum(reverse.sum(1, keepdims=True), 1)
    return torch.from_numpy(np.column_stack([u == v, shares, chains])).float()


def check(device, nodes, edges, relations):
    edge_index, edge_type = random_edges(nodes, edges, relations)
    u, v = (nodes * np.random.default_rng(1).random((2, 500)) ** 2).astype(np.int64)
    index = ChainIndex(edge_index.to(device), edge_type.to(device), nodes, relations)
    found = index.features(torch.from_numpy(u).to(device), torch.from_numpy(v).to(device))
    torch.testing.assert_close(found.cpu(), oracle(edge_index, edge_type, nodes, relations, u, v))


@pytest.mark.parametrize(
    ("nodes", "edges", "relations"), [(5, 0, 2), (4, 60, 1), (40, 300, 4), (30, 900, 20)]
)
def test_features(device, nan_in_empty, nodes, edges, relations):
    check(device, nodes, edges, relations)


def test_hubs_on_every_instruction_set(instruction_set):
    check("cpu", 600, 12_000, 2)


def test_the_edge_asked_about_plays_no_part():
    edge_index, edge_type = random_edges(20, 200, 3)
    asked = (edge_index[0] == 0) & (edge_index[1] == 1)
    pair = torch.tensor([[0], [1]])
    assert asked.any()
    with_it = ChainIndex(edge_index, edge_type, 20, 3).features(*pair)
    without = ChainIndex(edge_index[:, ~asked], edge_type[~asked], 20, 3).features(*pair)
    assert torch.equal(with_it, without)


def test_single_chains_add_up_to_the_features():
    index = ChainIndex(*random_edges(20, 200, 2), 20, 2)
    u, v = torch.tensor([[0], [3]])
    chains, features = index.chains(0, 3), index.features(u, v)[0, 3:].expm1()
    counts = torch.zeros(16).index_add(0, chains.first * 4 + chains.second, chains.copies)
    torch.testing.assert_close(counts, features[:16])
    lost = features - index.features_without(u, v, chains)[:, 3:].expm1()
    torch.testing.assert_close(lost.sum(0), features, rtol=1e-4, atol=1e-3)
    assert not len(index.chains(3, 3).through)


def test_bad_pairs_are_refused():
    index = ChainIndex(*random_edges(5, 9, 2), 5, 2)
    with pytest.raises(ValueError, match="target holds 5"):
        index.features(torch.tensor([0]), torch.tensor([5]))
    with pytest.raises(ValueError, match="target has shape"):
        index.features(torch.tensor([0]), torch.tensor([1, 2]))


def test_opcheck():
    index = ChainIndex(*random_edges(5, 20, 2), 5, 2)
    buffers = index.offsets, index.neighbor, index.steps, index.node_weight
    pairs = torch.tensor([0, 1]), torch.tensor([2, 1])
    torch.library.opcheck(torch.ops.trustgtn_fast.pair_features, (*buffers, *pairs, 2))


def test_a_pair_alone_gets_the_bits_that_it_gets_among_many():
    """Many pairs are looked up in tables, and a few by searching."""
    edge_index, edge_type = random_edges(600, 12_000, 2)
    index = ChainIndex(edge_index, edge_type, 600, 2)
    alone = [index.features(*pair[:, None]) for pair in edge_index.T[:200]]
    torch.testing.assert_close(torch.cat(alone), index.features(*edge_index)[:200], rtol=0, atol=0)
