"""Which relation each number stands for."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from trustgtn_fast.config import Config


@dataclass(frozen=True)
class Relations:
    """The levels come first, then the levels reversed, and last the identity.

    A rating is an edge from truster to trustee in its level's relation, and an edge back in the
    reversed one. The steps of a chain are numbered in the same way, whatever the graph stores.
    """

    num_levels: int
    has_reversed: bool = True
    has_identity: bool = False

    @classmethod
    def of(cls, config: Config, num_levels: int) -> "Relations":
        return cls(num_levels, config.both_directions, config.self_loops)

    def __len__(self) -> int:
        return len(self.names([""] * self.num_levels))

    @property
    def identity(self) -> int:
        return len(self) - 1

    def reversed(self, level: Tensor) -> Tensor:
        return level + self.num_levels

    def opposite(self, relation: Tensor) -> Tensor:
        """The same rating, crossed the other way."""
        return (relation + self.num_levels) % (2 * self.num_levels)

    def is_reversed(self, relation: int) -> bool:
        return self.num_levels <= relation < 2 * self.num_levels

    def level(self, relation: int) -> int:
        return relation % self.num_levels

    def names(self, levels: Sequence[str]) -> list[str]:
        names = list(levels)
        if self.has_reversed:
            names += [f"{level} (reversed)" for level in levels]
        if self.has_identity:
            names.append("identity")
        return names
