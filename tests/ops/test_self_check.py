"""`auto` takes the CUDA extension only if each kernel is right. The GPU is the emulator."""

import re
import sys
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec

import pytest
import torch

from tests.helpers import ids, probabilities
from tests.ops.samples import needs_gpu, plan_with, sample
from trustgtn_fast import TrustModel, info, relation_spmm
from trustgtn_fast.data import generate_ratings
from trustgtn_fast.errors import InputError
from trustgtn_fast.hardware import choose_device
from trustgtn_fast.ops import backends, self_check

CPU = torch.device("cpu")
REAL_LOAD = backends.load

# For each kernel: the check that must catch a fault in it, and a tensor that it writes.
FAULTS = {
    "sort_edges": ("planner", lambda given: given["totals"][-1:]),
    "write_plan": ("planner", lambda given: given["plan"].position),
    "rotation": ("operator", lambda given: given["out"]),
    "forward": ("operator", lambda given: given["out"]),
    "backward": ("operator", lambda given: given["out"]),
    "softmax": ("softmax", lambda given: given["out"]),
    "chains": ("pair_features", lambda given: given["out"]),
    "timeline": ("timeline", lambda given: torch.ones(1) if given["out"] is None else given["out"]),
    "linear": ("linear", lambda given: given["out"]),
    "linear_backward": ("projection", lambda given: given["d_weight"]),
    "pair_sum": ("pair_sum", lambda given: given["out"]),
    "pair_sum_backward": ("pair_linear", lambda given: given["out"]),
    "cross_entropy": ("cross_entropy", lambda given: given["out"]),
    "phases": ("phases", lambda given: given["phase"]),
    "phases_backward": ("phases", lambda given: given["d_projection"]),
    "hop_weights": ("hop_weights", lambda given: given["weights"]),
    "hop_weights_backward": ("hop_weights", lambda given: given["d_filters"]),
    "adam": ("adam", lambda given: given["tensors"][0][0]),
}


class Card:
    """Makes `auto` treat the CPU as a new GPU, whose kernels run in the emulator."""

    def __init__(self, emulated, monkeypatch):
        self.launched, self.wrong, self.missing = [], None, {"triton"}
        self.emulated, self.real_launch, self.monkeypatch = emulated, emulated.launch, monkeypatch
        monkeypatch.setattr(emulated, "launch", self.launch)
        monkeypatch.setattr(emulated, "status", lambda: "the emulator")
        monkeypatch.setattr(backends, "load", self.load)
        monkeypatch.setattr(backends, "GPU", "cpu")
        monkeypatch.setattr(backends, "_chosen", {})
        plan_with(monkeypatch, chunks_of=32)

    def load(self, name):
        if name in self.missing:
            raise RuntimeError(f"the {name} backend is not installed")
        return self.emulated if name == "cuda" else REAL_LOAD(name)

    def launch(self, device, kernel, arguments):
        self.launched.append(kernel)
        result = self.real_launch(device, kernel, arguments)
        if kernel == self.wrong:
            FAULTS[kernel][1](arguments).detach().view(-1)[-1] += 1
        return result

    def check_only(self, name):
        self.monkeypatch.setattr(self_check, "CHECKS", [getattr(self_check, name)])


@pytest.fixture
def card(emulated, monkeypatch):
    return Card(emulated, monkeypatch)


@pytest.fixture
def unusual_modes():
    precision = torch.get_float32_matmul_precision()
    with ExitStack() as modes:
        modes.callback(torch.set_float32_matmul_precision, precision)
        modes.callback(torch.set_default_dtype, torch.float32)
        torch.set_float32_matmul_precision("medium")
        torch.set_default_dtype(torch.float64)
        modes.enter_context(torch.inference_mode())
        modes.enter_context(torch.autocast("cpu", torch.float16))
        modes.enter_context(torch.device("meta"))
        yield


def test_right_kernels_all_pass_whatever_the_callers_modes(card, unusual_modes, caplog):
    random_state = torch.get_rng_state()
    assert backends.choose("auto", CPU) == "cuda"
    assert torch.equal(torch.get_rng_state(), random_state) and not caplog.records

    names = {name for name in dir(card.emulated._trustgtn_cuda) if not name.startswith("_")}
    assert set(card.launched) == names - {"probe", "count_tables"}
    card.launched.clear()
    assert backends.choose("auto", CPU) == "cuda" and not card.launched


@pytest.mark.parametrize("kernel", FAULTS)
def test_one_wrong_number_from_any_kernel_is_caught(card, kernel, caplog):
    card.wrong, check = kernel, FAULTS[kernel][0]
    card.check_only(check)
    assert backends.choose("auto", CPU) == "reference"
    assert re.search(
        f"its {check.replace('_', ' ')} failed: .*(relative error|differs)", caplog.text
    )


def test_training_goes_on_without_a_wrong_kernel(card, caplog):
    card.wrong, ratings = "backward", generate_ratings(30, 200)
    model = TrustModel.fit(ratings, epochs=3, device="cpu")
    assert card.launched[-1] == "backward" and card.launched.count("backward") == 1  # in the check
    (warning,) = caplog.records
    assert "runs on the reference backend" in warning.message
    assert "the gradient of x has a relative error" in warning.message

    right = TrustModel.fit(ratings, epochs=3, device="cpu", backend="reference")
    assert (probabilities(model, *ids(ratings)) == probabilities(right, *ids(ratings))).all()


def test_a_missing_build_falls_back_to_triton(card, caplog):
    pytest.importorskip("triton")
    card.missing = {"cuda"}
    assert backends.choose("auto", CPU) == "triton"
    assert "not on cuda: the cuda backend is not installed" in caplog.text


def test_compiled_code_falls_back_to_the_reference_too(card):
    card.missing = {"cuda", "triton"}
    sample(CPU).check("auto", torch.compile(relation_spmm, fullgraph=True, backend="eager"))


def test_no_check_runs_inside_a_capture(card, monkeypatch):
    card.check_only("phases")
    with monkeypatch.context() as capture:
        capture.setattr(backends, "_is_capturing", lambda device: True)
        assert backends.choose("auto", CPU) == "reference" and not card.launched
    assert backends.choose("auto", CPU) == "cuda" and card.launched


def test_the_chosen_gpu_is_probed_and_not_the_current_one(card, monkeypatch, capsys):
    current = [0]

    @contextmanager
    def device(chosen):
        current.append(current[-1] if chosen == -1 else chosen.index)
        yield
        current.pop()

    def status():
        if current[-1] != 1:
            raise RuntimeError("no code for this card")

    for name, mock in {
        "device": device,
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "get_device_name": lambda device: "a card",
        "current_device": lambda: current[-1],
        "is_current_stream_capturing": lambda: False,
    }.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    monkeypatch.setattr(backends, "GPU", "cuda")
    monkeypatch.setattr(card.emulated, "status", status)
    monkeypatch.setattr(self_check, "CHECKS", [])
    chosen = [backends.choose("auto", torch.device(name)) for name in ("cuda:1", "cuda:0", "cuda")]
    assert chosen == ["cuda", "reference", "reference"]
    assert choose_device("cuda:1", "cuda") == torch.device("cuda:1")
    with pytest.raises(InputError, match="no code for this card"):
        choose_device("cuda:0", "cuda")

    info.run(None)
    reports = r"cuda:0, a card\n.*no code for this card\n\ncuda:1, a card\n.*agrees"
    assert re.search(reports, capsys.readouterr().out)


def test_the_builds_note_is_the_reason(tmp_path, monkeypatch):
    (tmp_path / "_trustgtn_cuda.txt").write_text("the driver is too old")
    cpu = ModuleSpec("_trustgtn_cpu", None, origin=str(tmp_path / "_trustgtn_cpu.so"))
    monkeypatch.setattr(backends, "find_spec", lambda name: cpu)
    monkeypatch.setitem(sys.modules, "trustgtn_fast.ops.backends.cuda", None)
    with pytest.raises(RuntimeError, match="not installed: at build time, the driver is too old"):
        backends.load.__wrapped__("cuda")


@needs_gpu
def test_this_gpu_passes():
    backends.check_cuda(torch.device("cuda", torch.cuda.current_device()))
