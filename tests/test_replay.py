"""A replayed step trains as the plain one does."""

from dataclasses import fields, replace

import pytest
import torch

from tests.ops.samples import needs_gpu
from tests.test_training import TINY, build, other_value, presets
from trustgtn_fast import Config, training
from trustgtn_fast.replay import Replay, TapeReplay, changed
from trustgtn_fast.training import Trainer


def test_changed_finds_all_that_a_draw_renews():
    network, graph = build(TINY, Config())
    trainer = Trainer(network.eval(), graph)
    old, new = trainer.batches(), trainer.batches()
    assert trainer.loss(*old) != trainer.loss(*new)
    for before, after in changed(old, new):
        before.copy_(after)
    assert trainer.loss(*old) == trainer.loss(*new)


def assert_taped_like_plain_steps(config, ratings=TINY):
    results = []
    for taped in True, False:
        trainer = Trainer(*build(ratings, replace(config, epochs=5)))
        assert isinstance(trainer.replay, TapeReplay)
        trainer.replay = trainer.replay if taped else None
        results.append([list(trainer.epochs()), trainer.parameters, torch.get_rng_state()])
        assert not taped or trainer.replay.tape.playable
    torch.testing.assert_close(*results, rtol=0, atol=0)


@presets
@pytest.mark.parametrize("ratings", [TINY, TINY.extended(TINY[:60])], ids=["once", "repeated"])
def test_a_tape_gives_the_bits_of_plain_steps(preset, ratings):
    assert_taped_like_plain_steps(Config.preset(preset), ratings)


@pytest.mark.parametrize("setting", fields(Config), ids=lambda setting: setting.name)
def test_a_tape_holds_under_every_setting(setting):
    assert_taped_like_plain_steps(replace(Config(), **{setting.name: other_value(setting)}))


@presets
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "shape", [{"width": 384, "node_dim": 768, "edge_dim": 8}, {"width": 7, "rotation": False}]
)
def test_a_tape_holds_where_pytorch_takes_the_place_of_kernels(preset, precision, shape):
    assert_taped_like_plain_steps(Config.preset(preset, precision=precision, **shape))


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x + x.sum().item(),
        lambda x: x.nonzero().sum(),
        lambda x: torch.tensor([1.0]).add_(x),
        lambda x: x.expand(2, 1).clone().t_().sum(0),
    ],
    ids=["value", "shape", "literal", "strides"],
)
def test_a_step_that_a_tape_cannot_repeat_runs_as_it_is(step):
    replay, x = TapeReplay(), torch.zeros(1)
    for _ in range(4):
        assert torch.equal(replay(step, lambda: x.add_(1)), step(x))
    assert not replay.tape.playable


def test_a_tape_skips_python():
    trainer, calls = Trainer(*build(TINY, Config(epochs=5))), []
    trainer.network.register_forward_hook(lambda *_: calls.append(1))
    assert len(set(map(float, trainer.epochs()))) == 5 and len(calls) == 2


@pytest.mark.parametrize("limit", ["TAPED_BYTES", "TAPED_RATINGS", "MAX_FEATURES"])
def test_large_work_is_not_taped(limit, monkeypatch):
    monkeypatch.setattr(training, limit, len(TINY) - 1)
    assert Trainer(*build(TINY, Config())).replay is None


@needs_gpu
@pytest.mark.parametrize("backend", ["triton", "cuda"], indirect=True)
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_replaying_gives_the_losses_of_plain_steps(backend, device, preset):
    """With no dropout, so that the batches alone draw random numbers."""
    config = Config.preset(preset, epochs=Replay.EAGER_STEPS + 5, input_dropout=0, head_dropout=0)
    losses = []
    for replayed in True, False:
        trainer = Trainer(*build(TINY, config, device, backend))
        assert trainer.replay
        trainer.replay = trainer.replay if replayed else None
        losses.append(torch.stack(list(trainer.epochs())))
    torch.testing.assert_close(*losses)
