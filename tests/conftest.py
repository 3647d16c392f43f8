import os

import pytest
import torch

from tests.helpers import WHOLE_GRAPH
from trustgtn_fast import TrustModel, split_ratings
from trustgtn_fast.data import generate_ratings
from trustgtn_fast.ops import backends, recycling

GPU = torch.cuda.is_available()
if not GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(params=backends.NAMES)
def backend(request):
    """Every backend that can run here. A GPU backend that is broken on a GPU fails, not skips."""
    if request.param == "triton":
        pytest.importorskip("triton")
    if request.param == "cuda" and not GPU:
        pytest.skip("the cuda backend needs a GPU")
    return request.param


@pytest.fixture
def device(request):
    """Where the test's backend runs; for a test without one, the best device here."""
    on_cpu = "backend" in request.fixturenames and request.getfixturevalue("backend") == "cpu"
    return torch.device("cuda" if GPU and not on_cpu else "cpu")


@pytest.fixture
def nan_in_empty(monkeypatch):
    """Fills `torch.empty` with NaN, so that an element that a kernel forgot shows."""
    monkeypatch.setattr(recycling, "LEAST_BYTES", float("inf"))
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def force_instruction_set(monkeypatch):
    def force(name):
        cpu = backends.load("cpu")
        if name not in cpu.INSTRUCTION_SETS:
            pytest.skip(f"this CPU lacks {name}")
        monkeypatch.setattr(cpu, "instruction_set", name)

    return force


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def instruction_set(request, force_instruction_set):
    force_instruction_set(request.param)


@pytest.fixture(scope="session")
def split():
    return split_ratings(generate_ratings(400, 6000))


@pytest.fixture(scope="session")
def models(split):
    """A briefly trained model of each whole-graph preset. Tests that change one must copy it."""
    return {
        name: TrustModel.fit(split.ratings[split.train], name, epochs=80) for name in WHOLE_GRAPH
    }


@pytest.fixture(params=WHOLE_GRAPH)
def model(request, models):
    return models[request.param]
