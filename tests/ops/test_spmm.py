"""Every backend against the float64 reference, and the reference against the paper."""

from functools import partial

import pytest
import torch
from torch.library import opcheck

from tests.ops.samples import (
    EXTENDED,
    assert_close,
    assert_same_bits,
    forms,
    fused,
    plan_with,
    sample,
    two_stars,
)
from trustgtn_fast import RelationGraph, relation_spmm
from trustgtn_fast.ops import backends
from trustgtn_fast.ops.operands import Operands

pytestmark = pytest.mark.usefixtures("nan_in_empty")

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
# D, C, R: each pair of values of any two of them occurs.
SHAPES = [
    (width, channels, (1, 9, 500)[(i + j) % 3])
    for i, width in enumerate((2, 6, 100, 512))
    for j, channels in enumerate((1, 3, 8))
]


@pytest.mark.parametrize(("width", "channels", "relations"), [*SHAPES, (64, 2, 9)])
def test_shapes(backend, device, width, channels, relations):
    shape = {"width": width, "channels": channels, "relations": relations}
    sample(device, edges=40, hidden=True, **shape).check(backend)


@pytest.mark.parametrize("gate", [False, True])
@pytest.mark.parametrize("rotation", [False, True])
@pytest.mark.parametrize(("weighted", "hidden"), [(False, False), (True, False), (False, True)])
def test_optional_parts(backend, device, gate, rotation, weighted, hidden):
    parts = {"gate": gate, "rotation": rotation, "weighted": weighted, "hidden": hidden}
    sample(device, width=6, **parts).check(backend)


@pytest.mark.parametrize(
    "parts",
    [
        {"vector": True},
        {"vector": True, "factor": "all"},
        {"factor": "each"},
        {"factor": "each", "rotation": False},
        {"shared": True, "rotation": False},
        {"shared": True, "factor": "all"},
    ],
    ids=str,
)
def test_vectors_factors_and_shared_x(backend, device, parts):
    bare = {"gate": False, "weighted": False}
    sample(device, channels=3, width=6, edges=20, **bare, **parts).check(backend)
    sample(device, channels=4, width=36, edges=20, hidden=True, **parts).check(backend)


@pytest.mark.parametrize(("width", "channels", "relations"), SHAPES[1:10:2])
def test_extended_shapes(backend, device, width, channels, relations):
    shape = {"width": width, "channels": channels, "relations": relations}
    sample(device, edges=40, hidden=True, **shape, **EXTENDED).check(backend)


def test_the_extended_operands_by_hand(backend, device):
    edge_index, edge_type = torch.tensor([[1, 0], [0, 0]]), torch.tensor([1, 0])
    graph = RelationGraph(edge_index.to(device), edge_type.to(device), (2, 1), 2)
    x = torch.tensor([[[1.0, 2.0]], [[10.0, 20.0]]], device=device)
    vector = torch.tensor([[[1.0, 1.0], [2.0, 3.0]], [[1.0, -1.0], [0.0, 1.0]]], device=device)
    factor = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device=device)
    ones = torch.ones(2, 2, device=device)
    out = relation_spmm(graph, x, ones, backend=backend, relation_vector=vector, edge_factor=factor)
    assert out.tolist() == [[[10 + 3, -20 + 6], [0 + 8, 40 + 24]]]


@forms
@pytest.mark.parametrize("width", [1, 7])
def test_odd_width_without_rotation(backend, device, width, form):
    sample(device, width=width, rotation=False, **form).check(backend)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("width", [6, 64, 100])
@forms
def test_16_bits(backend, device, dtype, width, form):
    sample(device, width=width, dtype=dtype, hidden=True, **form).check(backend)


@fused
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@forms
def test_rows_cut_into_chunks(backend, device, dtype, form, monkeypatch):
    plan_with(monkeypatch, chunks_of=4, gpu=backend != "cpu")
    case = sample(device, edge_index=two_stars(30, 9), dtype=dtype, hidden=True, **form)
    assert len(case.graph.plan.by_target.hubs) and len(case.graph.plan.by_source.hubs)
    case.check(backend)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [2, 30, 64, 254])
@pytest.mark.parametrize("extras", [False, True])
def test_instruction_sets(instruction_set, dtype, width, extras):
    parts = dict.fromkeys(["gate", "rotation", "weighted", "hidden"], extras)
    sample("cpu", (3000, 30), edges=20_000, width=width, dtype=dtype, **parts).check("cpu")


@pytest.mark.parametrize(("channels", "width"), [(3, 30), (3, 254), (1, 64)])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("vector", [False, True])
def test_instruction_sets_with_extended_operands(instruction_set, channels, width, shared, vector):
    """With enough edges a node for the walk to take the channels in sweeps."""
    shape = {"channels": channels, "width": width, "relations": 9}
    parts = {"vector": vector, "shared": shared, "factor": "each", "hidden": True}
    sample("cpu", (50, 50), edge_index=two_stars(600, 50), **shape, **parts).check("cpu")


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("width", [8, 16, 32, 64, 128])
def test_rows_of_one_register_tile(instruction_set, channels, width):
    shape = {"channels": channels, "width": width}
    sample("cpu", edge_index=two_stars(600, 9), hidden=True, **shape).check("cpu")


@pytest.mark.parametrize(
    ("dtype", "width"), [(DTYPES[0], 64), (DTYPES[0], 224), (DTYPES[0], 200), (DTYPES[1], 448)]
)
def test_results_that_outgrow_the_caches(dtype, width):
    """Those of 32 MiB are written past them, where the rows are whole cache lines."""
    case = sample("cpu", (400, 400), edge_index=two_stars(600, 400), width=width, dtype=dtype)
    expected, graph, more = case.run("cpu"), case.graph, 2**25 // case.grad[0].nbytes
    case.graph = RelationGraph(graph.edge_index, graph.edge_type, 400 + more, 3, graph.edge_weight)

    def padded(name, t):
        by_node = name in ("out", "x") or name.endswith("score")
        return torch.cat([t, t.new_zeros(more, *t.shape[1:])]) if by_node else t

    case.tensors = {name: padded(name, t) for name, t in case.tensors.items()}
    case.grad = padded("out", case.grad)
    assert case.grad.nbytes > 2**25
    assert_close(case.run("cpu"), {name: padded(name, t) for name, t in expected.items()})


@pytest.mark.parametrize("threads", [1, 3, 70])
@forms
def test_any_number_of_threads_on_hubs_of_several_tiles(threads, form, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    edge_index = two_stars(5000, 9)
    case = sample("cpu", edge_index=edge_index, channels=3, width=94, hidden=True, **form)
    case.check("cpu")
    assert_same_bits(case.run("cpu"), case.run("cpu"))


def test_each_gate_and_its_slope_to_a_few_units_in_the_last_place(instruction_set):
    score = torch.cat([torch.linspace(-80, 80, 4001), torch.logspace(-8, 0, 99), torch.zeros(1)])
    nodes = torch.arange(2 * len(score))
    graph = RelationGraph(nodes.expand(2, -1), torch.zeros_like(nodes), len(nodes), 1)
    score = torch.cat([score, -score])[:, None].requires_grad_()
    weights = torch.zeros(1, 1), torch.ones(1, 1)
    gate = relation_spmm(graph, torch.ones(len(nodes), 1, 1), *weights, score, 0 * score.detach())
    expected = torch.exp(-torch.nn.functional.elu(score.double()))
    torch.testing.assert_close(gate[..., 0].double(), expected, rtol=5e-7, atol=0)
    slopes = (torch.autograd.grad(value.sum(), score)[0] for value in (gate, expected))
    torch.testing.assert_close(*slopes, rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("factor", [1.0, 1.5, 0.3])
def test_cpu_rounds_every_16_bit_number_as_torch_does(instruction_set, dtype, factor):
    x = torch.arange(-(2**15), 2**15).short().view(dtype).view(1, 1, -1)
    graph = RelationGraph(torch.zeros(2, 1).long(), torch.zeros(1).long(), 1, 1)
    out = relation_spmm(graph, x, torch.tensor([[factor]]))
    torch.testing.assert_close(out, (x.float() * factor).to(dtype), rtol=0, atol=0, equal_nan=True)


def test_reweighted_equals_a_new_graph(backend, device):
    case = sample(device, hidden=True)
    graph, expected = case.graph, case.run(backend)
    bare = RelationGraph(graph.edge_index, graph.edge_type, (11, 9), 3)
    case.graph = bare.reweighted(edge_weight=graph.edge_weight).reweighted(None, graph.edge_scale)
    torch.testing.assert_close(case.run(backend), expected)
    assert case.graph.plan.by_target.order is bare.plan.by_target.order
    assert bare.edge_weight is None and bare.plan.by_target.scale is None


def test_hidden_edges_are_as_good_as_absent(backend, device):
    case = sample(device)
    graph = case.graph
    kept = graph.edge_index[0] != 3
    case.tensors["x"][3] = case.tensors["source_score"][3] = torch.nan
    case.graph = graph.reweighted(edge_scale=kept)
    found = case.run(backend)
    edges = graph.edge_index[:, kept], graph.edge_type[kept]
    case.graph = RelationGraph(*edges, (11, 9), 3, graph.edge_weight[kept])
    torch.testing.assert_close(found, case.run(backend))


def test_a_hidden_edge_ignores_its_factor(backend, device):
    case = sample(device, hidden=True, factor="each")
    hidden, expected = case.graph.edge_scale == 0, case.run(backend)
    case.tensors["edge_factor"][hidden] = torch.nan
    assert_same_bits(case.run(backend), expected)
    assert hidden.any() and not expected["edge_factor"][hidden].any()


@forms
def test_reference_passes_gradcheck(form):
    case = sample("cpu", (5, 4), edges=12, width=4, hidden=True, **form)

    def call(*tensors):
        return relation_spmm(case.graph, **dict(zip(case.tensors, tensors, strict=True)))

    tensors = [t.double().requires_grad_() for t in case.tensors.values()]
    assert torch.autograd.gradcheck(call, tensors)
    assert torch.autograd.gradgradcheck(call, tensors)


@fused
@pytest.mark.parametrize(("extras", "form"), [(False, {}), (True, {}), (True, EXTENDED)])
def test_opcheck(backend, device, extras, form):
    case = sample(device, (4, 3), edges=8, gate=extras, rotation=extras, hidden=extras, **form)
    plan, operators = case.graph.plan.tensors(), torch.ops.trustgtn_fast
    shared = {"plan": plan, "has_weight": True, "has_scale": extras, "backend": backend}
    operands = Operands(**case.tensors)
    if operands.phase is not None:
        operands = operands._replace(rotation=backends.load(backend).rotation(operands.phase))
    opcheck(operators.relation_spmm_backward, (*shared.values(), case.grad, *operands))
    leaves = Operands(**{name: t.requires_grad_() for name, t in case.tensors.items()})
    opcheck(operators.relation_spmm, (*shared.values(), 3, *leaves))


def test_opcheck_of_the_plan(device):
    graph = sample(device).graph
    arguments = graph.edge_index, graph.edge_type, 11, 9, 3
    opcheck(torch.ops.trustgtn_fast.build_plan, arguments)


def test_auto_takes_the_fastest_backend_that_works():
    gpu = "cuda" if backends.works("cuda") else "triton"
    assert backends.choose("auto", torch.device("cpu")) == "cpu"
    assert backends.choose("auto", torch.device("cuda")) == gpu
    assert backends.choose("auto", torch.device("cpu"), torch.float64) == "reference"
    case = sample("cpu")
    assert_same_bits(case.run("auto"), case.run("cpu"))
