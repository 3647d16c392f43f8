"""Training: the choice of preset, the one loop, its batches, and its capture on a GPU."""

from trustgtn_fast.training.loop import Trainer
from trustgtn_fast.training.preparation import new_network, standardized
from trustgtn_fast.training.presets import choose_config, choose_preset

__all__ = ["Trainer", "choose_config", "choose_preset", "new_network", "standardized"]
