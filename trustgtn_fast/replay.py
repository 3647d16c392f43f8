"""A training step as a CUDA graph."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor


class Replay:
    """Runs `step(draw())` a few times, which compiles its kernels, and then replays a capture.

    Drawing a batch is many small kernels, so the capture draws the next one beside the step.
    """

    EAGER_STEPS = 3

    def __init__(self, device: torch.device) -> None:
        self.device, self.calls = device, 0
        self.stream, self.beside = torch.cuda.Stream(device, priority=-1), torch.cuda.Stream(device)
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, step: Callable[[Any], Tensor], draw: Callable[[], Any]) -> Tensor:
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls <= self.EAGER_STEPS:
                torch.cuda.synchronize()
                with torch.cuda.stream(self.stream):
                    loss = step(draw())
                torch.cuda.synchronize()
                return loss
            if self.calls == self.EAGER_STEPS + 1:
                self._capture(step, draw)
            self.graph.replay()
            return self.loss.clone()

    def _capture(self, step: Callable[[Any], Tensor], draw: Callable[[], Any]) -> None:
        self.batch = draw()
        with torch.cuda.graph(self.graph, stream=self.stream):
            self.beside.wait_stream(self.stream)
            self.loss = step(self.batch)
            with torch.cuda.stream(self.beside):
                following = draw()
            self.stream.wait_stream(self.beside)
            by_dtype: dict[torch.dtype, dict[Tensor, Tensor]] = {}
            for old, new in changed(self.batch, following):
                by_dtype.setdefault(old.dtype, {})[old] = new
            for copies in by_dtype.values():  # one launch each
                torch._foreach_copy_(list(copies), list(copies.values()))


def changed(old: Any, new: Any) -> Iterator[tuple[Tensor, Tensor]]:
    """The tensors in which two nests of tuples and objects differ."""
    if old is new:
        return
    if isinstance(old, Tensor):
        yield old, new
    elif isinstance(old, tuple):
        for pair in zip(old, new, strict=True):
            yield from changed(*pair)
    elif hasattr(old, "__dict__"):
        for name, value in vars(old).items():
            yield from changed(value, getattr(new, name))
