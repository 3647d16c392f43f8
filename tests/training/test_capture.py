"""A captured step trains as the plain one does. On the CPU, a stand-in plays the GPU."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from tests.ops.samples import needs_gpu
from tests.training.test_loop import TINY, build, losses, presets
from trustgtn_fast import Config
from trustgtn_fast.training import Trainer
from trustgtn_fast.training.capture import Capture, CudaGraphs


class StandIn:
    """As on a GPU, recording runs nothing, and a replay reads the batch that was recorded."""

    def run(self, step):
        return step()

    def record(self, step, beside):
        def replay():
            loss = step()
            beside()
            return loss

        return replay

    def fork_rng(self):
        return torch.random.fork_rng([])


def without_dropout(preset):
    """So that the batches alone draw random numbers."""
    return Config.preset(preset, epochs=Capture.EAGER_STEPS + 5, input_dropout=0, head_dropout=0)


@presets
@pytest.mark.parametrize("ratings", [TINY, TINY.extended(TINY[:60])], ids=["once", "repeated"])
def test_two_batches_that_refill_each_other_give_the_losses_of_fresh_ones(preset, ratings):
    plain, captured = (Trainer(*build(ratings, without_dropout(preset))) for _ in range(2))
    captured.capture = Capture(captured.learn, captured.batches, StandIn())
    assert torch.equal(losses(captured), losses(plain)) and len(captured.capture.replays) == 2


def test_lists_dicts_and_objects_that_declare_their_tensors_are_refilled():
    def draw():
        a, b, c = torch.rand(3, 1).unbind()
        return [a, None], {"b": (b,), "c": SimpleNamespace(tensors=lambda: [c])}

    def step(batch):
        return torch.cat([batch[0][0], batch[1]["b"][0], *batch[1]["c"].tensors()])

    capture = Capture(step, draw, StandIn())
    torch.manual_seed(0)
    found = torch.stack([capture() for _ in range(9)])
    torch.manual_seed(0)
    assert torch.equal(found, torch.stack([step(draw()) for _ in range(9)]))


@pytest.mark.parametrize("part", [3, SimpleNamespace(x=torch.ones(1))], ids=["number", "object"])
def test_what_a_replay_would_freeze_is_refused(part):
    capture = Capture(lambda _: torch.zeros(()), lambda: [part], StandIn())
    with pytest.raises(TypeError, match=f"holds a {type(part).__name__}"):
        for _ in range(Capture.EAGER_STEPS + 1):
            capture()


def test_a_network_with_a_hook_is_not_replayed():
    trainer, calls = Trainer(*build(TINY, without_dropout("default"))), []
    trainer.capture = Capture(trainer.learn, trainer.batches, StandIn())
    trainer.network.layers[0].register_forward_hook(lambda *_: calls.append(1))
    assert len(losses(trainer)) == len(calls) and not trainer.capture.calls


def test_other_threads_may_use_the_gpu_during_a_capture(monkeypatch):
    modes = []

    def graph(*_, capture_error_mode="global"):
        modes.append(capture_error_mode)
        return nullcontext()

    stream = SimpleNamespace(wait_stream=lambda _: None)
    for name, result in {"Stream": stream, "CUDAGraph": None, "graph_pool_handle": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, result=result, **__: result)
    for name in "device", "stream":
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    monkeypatch.setattr(torch.cuda, "graph", graph)
    CudaGraphs(torch.device("cuda")).record(lambda: None, lambda: None)
    assert modes == ["thread_local"]


@needs_gpu
@pytest.mark.parametrize("backend", ["triton", "cuda"], indirect=True)
@presets
def test_replaying_gives_the_losses_of_plain_steps(backend, device, preset):
    plain, captured = (
        Trainer(*build(TINY, without_dropout(preset), device, backend)) for _ in range(2)
    )
    plain.capture = None
    torch.testing.assert_close(losses(captured), losses(plain))
    assert captured.capture.replays
