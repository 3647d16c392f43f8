"""Adam and AdamW, with all their state on the device, so that a step can be captured."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from trustgtn_fast.ops.backends.native import buffer
from trustgtn_fast.ops.dense.fusing import kernels

BETAS, EPS = (0.9, 0.999), 1e-8
PER_LAUNCH = 48  # AdamArgs::kMaxTensors


class Adam:
    """For parameters that own their memory. PyTorch's class spends seconds importing the compiler."""

    def __init__(
        self, parameters: list[Tensor], rate: float, decay: float, decoupled: bool, backend: str
    ) -> None:
        self.parameters, self.decay, self.decoupled = parameters, decay, decoupled
        self.launch = kernels(backend, *parameters)
        self.rate = parameters[0].new_tensor(rate)
        self.means, self.squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
        self.steps = [p.new_zeros(()) for p in (parameters[:1] if self.launch else parameters)]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        gradients = [buffer(gradient) for gradient in gradients]
        if self.launch is None:
            return adam(
                self.parameters,
                gradients,
                self.means,
                self.squares,
                [],
                self.steps,
                fused=True,
                decoupled_weight_decay=self.decoupled,
                amsgrad=False,
                beta1=BETAS[0],
                beta2=BETAS[1],
                lr=self.rate,
                weight_decay=self.decay,
                eps=EPS,
                maximize=False,
            )
        step = self.steps[0].add_(1)
        tensors = list(zip(self.parameters, self.means, self.squares, gradients, strict=True))
        for first in range(0, len(tensors), PER_LAUNCH):
            self.launch(
                "adam",
                tensors=tensors[first : first + PER_LAUNCH],
                rate=self.rate,
                step=step,
                beta1=BETAS[0],
                beta2=BETAS[1],
                eps=EPS,
                decay=self.decay,
                decoupled=self.decoupled,
            )
