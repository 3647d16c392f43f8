"""Running a training step again without its Python, as a CUDA graph."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor


class Replay:
    """Runs `step(draw())` a few times, which compiles its kernels, and then replays a capture.

    Drawing a batch is many small kernels, so each capture draws the next one beside its step.
    Two captures take turns, and fill each other's batch.
    """

    EAGER_STEPS = 3

    def __init__(self, device: torch.device) -> None:
        self.device, self.calls = device, 0
        self.stream, self.beside = torch.cuda.Stream(device, priority=-1), torch.cuda.Stream(device)
        self.captures: list[tuple[torch.cuda.CUDAGraph, Tensor]] = []

    def __call__(self, step: Callable[[Any], Tensor], draw: Callable[[], Any]) -> Tensor:
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls <= self.EAGER_STEPS:
                torch.cuda.synchronize()
                with torch.cuda.stream(self.stream):
                    loss = step(draw())
                torch.cuda.synchronize()
                return loss
            if not self.captures:
                self._capture(step, draw)
            graph, loss = self.captures[(self.calls - self.EAGER_STEPS - 1) % 2]
            graph.replay()
            return loss.clone()

    def _capture(self, step: Callable[[Any], Tensor], draw: Callable[[], Any]) -> None:
        first = draw()
        with torch.random.fork_rng([self.device]):  # the second is overwritten before it is read
            self.batches = first, draw()
        pool = torch.cuda.graph_pool_handle()
        for batch, following in self.batches, self.batches[::-1]:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool, self.stream):
                self.beside.wait_stream(self.stream)
                loss = step(batch)
                with torch.cuda.stream(self.beside):
                    for old, new in changed(following, draw()):
                        old.copy_(new)
                self.stream.wait_stream(self.beside)
            self.captures.append((graph, loss))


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
