"""What the harness needs to know of a case."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor

from bench import contenders, graphs


class Job(NamedTuple):
    run: Callable[[], object]  # what is timed
    values: Callable[[], Sequence[Tensor]] | None = None  # what all contenders must agree on
    capturable: bool = False  # whether the harness should replay `run` as a CUDA graph


@dataclass(frozen=True)
class Case:
    """A description only, so that it is free to list and can be sent to another process."""

    suite: ClassVar[str]
    cold: ClassVar[bool] = False  # timed once, with no warm-up

    graph: str
    _: KW_ONLY
    large: bool = False  # runs only with --large
    memory: bool = False  # measure peak memory too, which takes a process per contender
    without: tuple[str, ...] = ()  # baselines that are left out to save time

    @property
    def variant(self) -> list[str]:
        """What sets the case apart from others of its suite on the same graph."""
        return []

    @property
    def name(self) -> str:
        return "-".join([self.graph, *self.variant]).replace(" ", "-").replace("=", "")

    @property
    def title(self) -> str:
        return ", ".join([graphs.title(self.graph), *self.variant])

    @property
    def tolerance(self) -> float:
        """Of each tensor's relative error. Baselines add up to millions of floats in a row."""
        return 1e-3

    def num_edges(self) -> int | None:
        return None

    def result_bytes(self) -> int | None:
        """Of the output and gradients, where peak memory is to be set beside them."""
        return None

    def contenders(self, device: str, large: bool) -> list[str]:
        """Baselines first, so that ours are checked against values that are already there."""
        return contenders.default(device)

    def need(self, contender: str) -> int:
        """An estimate of a baseline's memory in bytes, by which it is run or not."""
        return 0

    def prepare(self, contender: str, device: str) -> Job:
        raise NotImplementedError
