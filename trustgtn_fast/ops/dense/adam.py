"""Adam and AdamW, with all their state on the device, so that a step can be captured."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from trustgtn_fast.ops.backends.native import buffer
from trustgtn_fast.ops.dense.fusing import kernels

PER_LAUNCH = 48  # AdamArgs::kMaxTensors


class Adam:
    """For parameters that own their memory. PyTorch's class takes seconds to import."""

    def __init__(
        self, parameters: list[Tensor], rate: float, decay: float, decoupled: bool, backend: str
    ) -> None:
        self.launch = kernels(backend, *parameters)
        self.states = {p: (p, torch.zeros_like(p), torch.zeros_like(p)) for p in parameters}
        self.rate, self.number = parameters[0].new_tensor(rate), parameters[0].new_ones(())
        self.settings: dict[str, Any] = {
            "lr": self.rate,
            "beta1": 0.9,
            "beta2": 0.999,
            "eps": 1e-8,
            "weight_decay": decay,
            "decoupled_weight_decay": decoupled,
        }
        self.counts = [] if self.launch else [p.new_zeros(()) for p in parameters]

    def arguments(self, parameter: Tensor) -> dict[str, Any]:
        """What another kernel needs to make a parameter's coming step itself."""
        return {**self.settings, "step": self.number, "state": self.states[parameter]}

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor | None]) -> None:
        """A gradient is None where another kernel has made the step."""
        pairs = zip(self.states.values(), gradients, strict=True)
        tensors = [(*state, buffer(grad)) for state, grad in pairs if grad is not None]
        if self.launch is None:
            parameters, means, squares, grads = map(list, zip(*tensors, strict=True))
            options: dict[str, Any] = self.settings | {
                "fused": True,
                "amsgrad": False,
                "maximize": False,
            }
            return adam(parameters, grads, means, squares, [], self.counts, **options)
        for first in range(0, len(tensors), PER_LAUNCH):
            some = tensors[first : first + PER_LAUNCH]
            self.launch("adam", **self.settings, step=self.number, tensors=some)
        self.number += 1
