"""A replayed step trains as the plain one does."""

import pytest
import torch

from tests.ops.samples import needs_gpu
from tests.test_training import TINY, build
from trustgtn_fast import Config
from trustgtn_fast.replay import Replay, changed
from trustgtn_fast.training import Trainer


def test_changed_finds_all_that_a_draw_renews():
    network, graph = build(TINY, Config())
    trainer = Trainer(network.eval(), graph)
    old, new = trainer.batches(), trainer.batches()
    assert trainer.loss(*old) != trainer.loss(*new)
    for before, after in changed(old, new):
        before.copy_(after)
    assert trainer.loss(*old) == trainer.loss(*new)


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
