"""The benchmarks' baselines compute what the library does."""

import pytest

from bench import graphs
from bench.cases.epoch import Epoch
from bench.cases.messages import Attention, DistMult
from bench.cases.operator import Operator, TwoHops
from bench.cases.tasks import PairFeatures
from bench.harness import assert_equal
from trustgtn_fast import Ratings
from trustgtn_fast.data import generate_ratings

pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")

CASES = [
    Operator("small"),
    Operator("small", channels=3, width=6, dtype="bfloat16"),
    TwoHops("small"),
    Epoch("small", "default"),
    Epoch("small", "paper"),
    Epoch("small", "paper", rotation=False),
    PairFeatures("small"),
    Attention("triples"),
]


@pytest.fixture(autouse=True)
def small_graph(monkeypatch):
    """With a repeated pair and a self-rating, which generated ratings lack."""
    extra = Ratings.from_arrays([0, 0, 1, 2], [1, 1, 0, 2], [1, 2, 3, 4])
    ratings = generate_ratings(60, 400).extended(extra)
    monkeypatch.setitem(graphs.GENERATED, "small", None)
    monkeypatch.setitem(graphs.KNOWLEDGE, "triples", (20, 200, 3))
    monkeypatch.setattr(graphs, "ratings", lambda name: ratings)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.suite}/{case.name}")
def test_baselines_agree_with_the_library(case):
    *others, ours = (case.prepare(name, "cpu") for name in case.contenders("cpu", large=False))
    for baseline in filter(lambda job: job.values, others):
        assert_equal(baseline.values(), ours.values(), case.tolerance)


@pytest.mark.parametrize("case", [CASES[0], CASES[3]], ids=["operator", "epoch"])
def test_the_baseline_that_only_a_gpu_runs(case):
    table, ours = (case.prepare(name, "cpu").values() for name in ("table", "cpu"))
    assert_equal(table, ours, case.tolerance)


@pytest.mark.parametrize("name", ["csr", "bag", "gather"])
def test_the_baselines_of_distmult(name):
    case = DistMult("triples", queries=3)
    assert_equal(case.prepare(name, "cpu").values(), case.prepare("cpu", "cpu").values(), 1e-5)


def test_a_wrong_gradient_is_caught():
    *others, last = Operator("small").prepare("cpu", "cpu").values()
    with pytest.raises(AssertionError, match="tensor 6"):
        assert_equal([*others, 1.01 * last], [*others, last], 1e-3)
