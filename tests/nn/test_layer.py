"""The layer against the paper's equations, and among PyTorch's and PyTorch Geometric's tools."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from trustgtn_fast import Config, RelationGraph, TrustGTNConv
from trustgtn_fast.models.parts import Layer

NODES, RELATIONS = 12, 3


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    stored = (torch.rand(RELATIONS, NODES, NODES) < 0.15).nonzero().T
    return torch.randn(NODES, 5), stored[1:], stored[0], torch.rand(stored.shape[1]) + 0.1


def dense_layer(conv, h, edge_index, edge_type, edge_weight):
    """Eq. 11 to 13 with an N x N matrix per relation, and complex numbers."""
    x = conv.project(h).view(NODES, conv.channels, -1).transpose(0, 1)
    initial = h.new_zeros(RELATIONS, NODES, NODES)
    initial[edge_type, edge_index[1], edge_index[0]] = edge_weight
    channels = []
    for c, own in enumerate(x):
        a, result = initial, own
        for alpha in conv.filters[:, c].softmax(-1):
            a = alpha[:, None, None] * a
            if conv.score is not None:
                both = torch.cat(torch.broadcast_tensors(own[None, :], own[:, None]), dim=-1)
                a = (a + torch.exp(-F.elu(both @ conv.score[:, c].flatten())) * (initial != 0)) / 2
            result = a @ result
            if conv.phases is not None:
                z = torch.complex(*result.chunk(2, -1)) * torch.exp(1j * conv.phases()[:, c, None])
                result = torch.cat([z.real, z.imag], dim=-1)
            result = result.sum(0)
        channels.append(F.elu(conv.gamma * own + (1 - conv.gamma) * result))
    return F.elu(conv.join(torch.cat(channels, dim=1)))


@pytest.mark.parametrize("recalibration", [False, True])
@pytest.mark.parametrize("rotation", [False, True])
def test_equals_the_dense_equations(backend, device, inputs, recalibration, rotation):
    parts = {"recalibration": recalibration, "rotation": rotation}
    conv = TrustGTNConv(5, 4, RELATIONS, hops=3, aggr="sum", backend=backend, **parts)
    h, edge_index, edge_type, weight = inputs
    expected = dense_layer(copy.deepcopy(conv).double(), h.double(), *inputs[1:3], weight.double())
    found = conv.to(device)(*(t.to(device) for t in (h, edge_index, edge_type, weight)))
    torch.testing.assert_close(found.cpu(), expected.float(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("edge_dim", [None, 8])
def test_every_parameter_gets_a_gradient(backend, device, inputs, edge_dim):
    conv = TrustGTNConv(5, 4, RELATIONS, hops=2, edge_dim=edge_dim, backend=backend).to(device)
    conv(*(t.to(device) for t in inputs)).square().sum().backward()
    assert all(
        parameter.grad.count_nonzero() > parameter.numel() / 2 for parameter in conv.parameters()
    )


def test_a_graph_gives_what_tensors_give_and_nothing_is_cached(inputs):
    h, edge_index, edge_type, weight = inputs
    conv = TrustGTNConv(5, 4, RELATIONS)
    before = conv(*inputs)
    assert torch.equal(before, conv(h, RelationGraph(edge_index, edge_type, NODES, 3, weight)))
    edge_index[0] = edge_index[0].flip(0)
    assert not torch.allclose(before, conv(*inputs))


def test_the_mean_ignores_copies_and_hidden_edges(inputs):
    h, edge_index, edge_type, _ = inputs
    conv = TrustGTNConv(5, 4, RELATIONS, aggr="mean")
    extra = torch.cat([edge_index, edge_index, edge_index.flip(0)], dim=1)
    scale = torch.arange(3 * len(edge_type)) < 2 * len(edge_type)
    graph = RelationGraph(extra, edge_type.repeat(3), NODES, RELATIONS, edge_scale=scale)
    torch.testing.assert_close(conv(h, graph), conv(h, edge_index, edge_type))


def test_a_bipartite_graph(inputs):
    h, edge_index, edge_type, _ = inputs
    conv, kept = TrustGTNConv(5, 4, RELATIONS), edge_index[1] < 4
    found = conv((h, h[:4]), edge_index[:, kept], edge_type[kept])
    torch.testing.assert_close(found, conv(h, edge_index, edge_type)[:4])


def test_a_pair_of_sizes_gives_each_side_its_projection(inputs):
    h, *edges = inputs
    paired, shared = TrustGTNConv((5, 7), 4, RELATIONS), TrustGTNConv(12, 4, RELATIONS)
    state = paired.state_dict()
    state["project.weight"] = torch.cat(
        [paired.project.weight, state.pop("project_target.weight")], 1
    )
    shared.load_state_dict(state)
    h_target = torch.randn(NODES, 7)
    expected = shared((F.pad(h, (0, 7)), F.pad(h_target, (5, 0))), *edges)
    torch.testing.assert_close(paired((h, h_target), *edges), expected, rtol=1e-4, atol=1e-5)
    paired = TrustGTNConv((5, 5), 4, RELATIONS)
    assert torch.equal(paired(h, *edges), paired((h, h), *edges))


def test_four_default_layers_learn():
    pytest.importorskip("torch_geometric")
    from bench import depth

    valid, _ = depth.scores(depth.generated(nodes=1300), TrustGTNConv, depth=4, seed=0, epochs=30)
    assert valid > 80  # chance is 25


def test_the_presets_start_from_pytorchs_own_linears():
    layer = Layer(Config(), RELATIONS, "auto")
    for linear in layer.project, layer.join:
        assert 0.95 < linear.weight.abs().max() * math.sqrt(linear.in_features) <= 1


def test_an_empty_batch():
    none = torch.zeros(2, 0, dtype=torch.long)
    assert TrustGTNConv(5, 4, RELATIONS)(torch.zeros(0, 5), none, none[0]).shape == (0, 4)


def test_mistakes_are_named(inputs):
    h, edge_index, edge_type, _ = inputs
    with pytest.raises(ValueError, match="edge_type is missing"):
        TrustGTNConv(5, 4, RELATIONS)(h, edge_index)
    with pytest.raises(ValueError, match="crossed only once"):
        TrustGTNConv(5, 4, RELATIONS, hops=2)((h, h), edge_index, edge_type)
    with pytest.raises(ValueError, match="sources, targets and relations"):
        TrustGTNConv(5, 4, 7)(h, RelationGraph(edge_index, edge_type, NODES, RELATIONS))
    for x in None, (None, h), torch.arange(NODES):
        with pytest.raises(TypeError, match=r"not (None|torch\.int64); for nodes without features"):
            TrustGTNConv(5, 4, RELATIONS)(x, edge_index, edge_type)
    with pytest.raises(ValueError, match=r"in_channels is \(5, 0\)"):
        TrustGTNConv((5, 0), 4, RELATIONS)
    with pytest.raises(ValueError, match="make it even"):
        TrustGTNConv(5, 3, RELATIONS)


def test_state_dict_deepcopy_and_to(inputs):
    conv, other = (TrustGTNConv(5, 4, RELATIONS, edge_dim=8) for _ in range(2))
    torch.nn.init.normal_(conv.join.bias, std=0.1)  # from 0, where a reset would not show
    other.load_state_dict(conv.state_dict())
    expected = conv(*inputs)
    assert torch.equal(other(*inputs), expected)
    for dtype, tolerance in (torch.float64, 1e-5), (torch.bfloat16, 5e-2), (torch.float16, 5e-3):
        found = copy.deepcopy(conv).to(dtype)(inputs[0].to(dtype), *inputs[1:])
        assert found.dtype == dtype
        torch.testing.assert_close(found.float(), expected, rtol=0, atol=tolerance)
    other.reset_parameters()
    assert not any(map(torch.equal, other.parameters(), conv.parameters()))


def test_the_result_may_be_changed_in_place(inputs):
    conv = TrustGTNConv(5, 4, RELATIONS)
    results = conv(*inputs).relu_(), conv(*inputs).relu()
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), conv.filters) for out in results))


@pytest.mark.parametrize("name", ["project", "join"])
def test_hooks_and_wrappers_of_inner_modules_take_effect(inputs, name):
    conv = TrustGTNConv(5, 4, RELATIONS, recalibration=False)
    plain, hooked, wrapped = conv(*inputs), copy.deepcopy(conv), copy.deepcopy(conv)
    getattr(hooked, name).register_forward_hook(lambda module, given, out: out.tanh())
    setattr(wrapped, name, torch.nn.Sequential(getattr(wrapped, name), torch.nn.Tanh()))
    assert not torch.allclose(hooked(*inputs), plain)
    torch.testing.assert_close(hooked(*inputs), wrapped(*inputs))


def test_a_tracer_sees_every_step(inputs):
    h, edge_index, edge_type, _ = inputs
    conv, graph = TrustGTNConv(5, 4, RELATIONS), RelationGraph(edge_index, edge_type, NODES, 3)
    traced = make_fx(lambda h: conv(h, graph))(h)
    torch.testing.assert_close(traced(h + 1), conv(h + 1, graph))


def test_export_with_dynamic_sizes(inputs):
    h, edge_index, edge_type, _ = inputs
    conv, nodes, edges = TrustGTNConv(5, 4, RELATIONS), *torch.export.dims("nodes", "edges")
    sizes = {0: nodes}, {1: edges}, {0: edges}
    exported = torch.export.export(conv, (h, edge_index, edge_type), dynamic_shapes=sizes).module()
    other = torch.randn(30, 5), torch.randint(30, (2, 99)), torch.randint(RELATIONS, (99,))
    torch.testing.assert_close(exported(*other), conv(*other), rtol=1e-4, atol=1e-4)


def test_func_grad_and_vmap(inputs):
    h, *edges = inputs
    conv, batch = TrustGTNConv(5, 4, RELATIONS), torch.stack([h, h.cos()])

    def loss(parameters, h):
        return torch.func.functional_call(conv, parameters, (h, *edges)).square().mean()

    parameters = dict(conv.named_parameters())
    found = torch.vmap(torch.func.grad(loss), (None, 0))(parameters, batch)
    expected = torch.autograd.grad(loss(parameters, batch[1]), list(parameters.values()))
    torch.testing.assert_close([g[1] for g in found.values()], list(expected), rtol=1e-3, atol=1e-4)
    conv.backend = "cpu"
    with pytest.raises(RuntimeError, match='backend="reference"'):
        torch.func.grad(loss)(parameters, h)


def test_autocast(inputs):
    conv = TrustGTNConv(5, 4, RELATIONS, edge_dim=8, normalize=True)
    with torch.autocast("cpu", torch.bfloat16):
        found = conv(*inputs)
    found.sum().backward()
    torch.testing.assert_close(found.float(), conv(*inputs), rtol=0, atol=5e-2)


def test_compiles_whole_even_with_the_graph_built_inside(inputs):
    conv = TrustGTNConv(5, 4, 9)  # a shape at which the filters' softmax is easily miscompiled
    torch.compiler.reset()
    results = []
    for call in conv, torch.compile(conv, fullgraph=True):
        out = call(*inputs)
        results.append([out, *torch.autograd.grad(out.sum(), list(conv.parameters()))])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_inside_a_pytorch_geometric_model(inputs):
    geometric = pytest.importorskip("torch_geometric.nn")
    first, second = geometric.RGCNConv(5, 6, RELATIONS), TrustGTNConv(6, 4, RELATIONS)
    arguments = "x, edge_index, edge_type"
    model = geometric.Sequential(
        arguments, [(conv, f"{arguments} -> x") for conv in (first, second)]
    )
    h, *edges, _ = inputs
    assert torch.equal(model(h, *edges), second(first(h, *edges), *edges))


def distributed_worker(rank, store, inputs):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    conv = TrustGTNConv(5, 4, RELATIONS)
    alone, shared = copy.deepcopy(conv), torch.nn.parallel.DistributedDataParallel(conv)
    h, edge_index, edge_type, _ = inputs
    graph = RelationGraph(edge_index, edge_type, NODES, RELATIONS)
    for _ in range(2):  # the second step fails if the first left a parameter unused
        shared(h + rank, graph).sum().backward()
        ((alone(h, graph) + alone(h + 1, graph)).sum() / 2).backward()
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (conv, alone)))
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(distributed_worker, (tmp_path / "store", inputs), nprocs=2)
