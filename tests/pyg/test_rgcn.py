"""`RGCNConv` against PyTorch Geometric's, in values and gradients."""

import copy
import pickle

import pytest
import torch

geometric = pytest.importorskip("torch_geometric")

from trustgtn_fast.pyg import RGCNConv, relational  # noqa: E402

NODES, RELATIONS = 20, 7
# The sizes and options that lead to each way of computing the sum.
FORMS = {
    "full": (5, 3, {}),
    "full, too wide for the kernel": (1100, 1100, {}),
    "bases as channels": (5, 3, {"num_bases": 2}),
    "bases as matrices": (5, 3, {"num_bases": 9}),
    "blocks as vectors": (9, 6, {"num_blocks": 3}),
    "blocks as matrices": (6, 20, {"num_blocks": 2}),
    "blocks one by one": (130, 140, {"num_blocks": 2}),
}
SMALL = [form for form in FORMS if "wide" not in form]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def edges(sources=NODES, targets=NODES, count=150):
    """With parallel edges, a target without any, and a relation without any."""
    edge_index = torch.stack([torch.randint(n, (count,)) for n in (sources, targets - 1)])
    edge_type = torch.randint(RELATIONS - 1, (count,))
    return edge_index, edge_type + (edge_type >= 2)


def both(in_channels, out_channels, backend="auto", **options):
    theirs = geometric.nn.RGCNConv(in_channels, out_channels, RELATIONS, **options)
    if theirs.bias is not None:
        torch.nn.init.normal_(theirs.bias)
    ours = RGCNConv(in_channels, out_channels, RELATIONS, **options, backend=backend)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def of_form(form, **more):
    inputs, outputs, options = FORMS[form]
    return *both(inputs, outputs, **options, **more), torch.randn(NODES, inputs, requires_grad=True)


def assert_same(ours, theirs, x, *graph, tolerance=1e-4):
    sides = x if isinstance(x, tuple) else [x]
    leaves = [side for side in sides if side is not None and side.requires_grad]
    results = []
    for conv in ours, theirs:
        out = conv(x, *graph)
        grad = torch.arange(out.numel()).sin().view_as(out).to(out)
        wanted = [*leaves, *conv.parameters()]
        results.append([out, *torch.autograd.grad(out, wanted, grad, materialize_grads=True)])
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("aggr", ["mean", "add"])
@pytest.mark.parametrize("form", FORMS)
def test_equals_theirs(form, aggr):
    assert_same(*of_form(form, aggr=aggr), *edges())


def test_on_each_backend(backend, device):
    ours, theirs, x = of_form("full", backend=backend)
    assert_same(*(item.to(device) for item in (ours, theirs, x, *edges(count=12))))


def test_the_forms_take_every_route(monkeypatch):
    def spy(segments, x, weight, backend):
        dimensions[form] = weight.dim()
        return sum_products(segments, x, weight, backend)

    dimensions, sum_products = {}, relational.sum_products
    monkeypatch.setattr(relational, "sum_products", spy)
    for form in SMALL:
        ours, _, x = of_form(form)
        ours(x, *edges())
    by_groups = {"full": 3, "bases as matrices": 3, "blocks as matrices": 3, "blocks one by one": 4}
    assert dimensions == by_groups


@pytest.mark.parametrize("form", SMALL)
def test_bipartite(form):
    inputs, outputs, options = FORMS[form]
    x = torch.randn(NODES, inputs, requires_grad=True), torch.randn(9, 4, requires_grad=True)
    assert_same(*both((inputs, 4), outputs, **options), x, *edges(targets=9))


@pytest.mark.parametrize("aggr", ["mean", "sum"])
@pytest.mark.parametrize("num_bases", [None, 3])
def test_featureless(num_bases, aggr):
    layers = both(NODES, 5, num_bases=num_bases, aggr=aggr)
    index = torch.randint(NODES, (12,))
    assert_same(*layers, None, *edges())
    assert_same(*layers, index, *edges(12, 12))
    assert_same(*layers, (None, index), *edges(NODES, 12))


@pytest.mark.parametrize("form", SMALL)
@pytest.mark.parametrize("nodes", [0, NODES])
def test_no_edges(form, nodes):
    ours, theirs, x = of_form(form)
    out = ours(x[:nodes], *edges(count=0))
    torch.testing.assert_close(out, x[:nodes] @ theirs.root + theirs.bias)
    out.sum().backward()
    assert not ours.weight.grad.any()


@pytest.mark.parametrize(
    "options",
    [
        {"root_weight": False, "bias": False},
        {"flow": "target_to_source"},
        {"is_sorted": True},
        {"decomposed_layers": 2},
        {"aggr": "max"},
        {"aggr": geometric.nn.aggr.MeanAggregation()},
        {"aggr": "softmax", "aggr_kwargs": {"learn": True}},
    ],
    ids=str,
)
def test_their_other_options(options):
    edge_index, edge_type = edges()
    assert_same(*of_form("full", **options), edge_index, edge_type.sort().values)


def test_the_same_seed_gives_the_same_layer():
    states = []
    for layer in RGCNConv, geometric.nn.RGCNConv:
        torch.manual_seed(0)
        states.append(layer(4, 6, RELATIONS, 2, None, "add").state_dict())
    assert list(states[0]) == list(states[1])
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_other_kinds_of_tensor():
    ours, theirs, x = of_form("full")
    edge_index, edge_type = edges()
    expected = theirs(x, edge_index, edge_type)
    torch.testing.assert_close(ours(x, geometric.EdgeIndex(edge_index), edge_type), expected)
    torch.testing.assert_close(
        ours(x.T.contiguous().T, edge_index.int(), edge_type.byte()), expected
    )


def test_a_sparse_tensor():
    sparse = pytest.importorskip("torch_sparse")
    (source, target), edge_type = edges()
    adjacency = sparse.SparseTensor(target, None, source, edge_type, (NODES, NODES))
    assert_same(*of_form("full"), adjacency)


@pytest.mark.parametrize("form", SMALL)
def test_precisions(form):
    ours, theirs, x = of_form(form)
    graph = edges()
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(ours, theirs, x, *graph, tolerance=0.1)
    assert_same(ours.double(), theirs.double(), x.double(), *graph, tolerance=1e-12)
    assert_same(ours.bfloat16(), theirs.bfloat16(), x.bfloat16(), *graph, tolerance=0.1)


def test_hooks_and_overrides_of_the_messages_take_effect():
    class Doubled(RGCNConv):
        def message(self, x_j, edge_type_ptr):
            return 2 * x_j

    ours, theirs, x = of_form("full")
    doubled = Doubled(5, 3, RELATIONS)
    doubled.load_state_dict(ours.state_dict())
    for conv in ours, theirs:
        conv.register_message_forward_hook(lambda module, inputs, out: 2 * out)
    assert_same(ours, theirs, x, *edges())
    assert_same(doubled, theirs, x, *edges())


def test_copies_and_results_changed_in_place():
    ours, theirs, x = of_form("full", root_weight=False, bias=False)
    for copied in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert_same(copied, theirs, x, *edges())
    for conv in ours, theirs:
        conv.register_forward_hook(lambda module, inputs, out: out.relu_())
    assert_same(ours, theirs, x, *edges())


def test_compile_and_func():
    ours, theirs, x = of_form("full")
    graph = edges()
    assert_same(torch.compile(ours, backend="aot_eager"), theirs, x, *graph)
    gradients, batches = [], []
    for conv in ours, theirs:
        gradients.append(torch.func.grad(lambda x, conv=conv: conv(x, *graph).square().sum())(x))
        batches.append(torch.vmap(conv, (0, None, None))(torch.stack([x, x.cos()]), *graph))
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(*batches)


def test_an_exported_layer_serves_other_edges(monkeypatch):
    monkeypatch.setattr(geometric.backend, "use_segment_matmul", False)
    ours, theirs, x = of_form("full")
    exported, graph = torch.export.export(ours, (x, *edges())).module(), edges()
    torch.testing.assert_close(exported(x, *graph), theirs(x, *graph))


def test_a_second_derivative_needs_the_reference():
    def second(conv, x):
        (first,) = torch.autograd.grad(conv(x, *graph).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), conv.weight)

    graph = edges()
    ours, theirs, x = of_form("full", backend="reference")
    torch.testing.assert_close(second(ours, x), second(theirs, x), rtol=1e-4, atol=1e-4)
    with pytest.raises(RuntimeError, match="backend='reference'"):
        second(of_form("full")[0], x)


def test_mistakes_are_named():
    conv, _, x = of_form("full")
    edge_index, edge_type = edges()
    backwards = RGCNConv(5, 3, RELATIONS, flow="target_to_source")
    for message, call in {
        "edge_type is missing": lambda: conv(x, edge_index),
        "edge_type holds 7": lambda: conv(x, edge_index, edge_type + 1),
        r"edge_index\[0\] holds -1": lambda: conv(x, edge_index - 1, edge_type),
        r"edge_index\[1\] holds": lambda: conv((x, x[:3]), edge_index, edge_type),
        "must be a dense tensor": lambda: conv(x, torch.eye(NODES).to_sparse(), edge_type),
        r"expected \[N, 5\]": lambda: conv(x[:, :4], edge_index, edge_type),
        "x holds 19": lambda: conv(torch.arange(NODES), edge_index, edge_type),
        r"x\[1\] must be": lambda: conv((x, None), edge_index, edge_type),
        "needs features": lambda: RGCNConv(NODES, 4, 7, num_blocks=2)(None, edge_index, edge_type),
        "as many sources": lambda: backwards((x, torch.cat([x, x])), edge_index, edge_type),
        "use torch.compile": lambda: torch.jit.script(conv),
    }.items():
        with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
            call()
