"""TGN (Rossi et al., 2020) from PyTorch Geometric's parts, with a rating's level as the message.

It departs from the stock parts where they would handicap it on ratings: messages and edges say
who gave the rating, ages are encoded by their logarithm, and the head is told the lead.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot
from torch_geometric.nn import TGNMemory, TransformerConv
from torch_geometric.nn.models.tgn import (
    IdentityMessage,
    LastNeighborLoader,
    MeanAggregator,
    TimeEncoder,
)
from torch_geometric.utils import scatter

TIME_WIDTH = 16
HEADS = 2


class Stream(NamedTuple):
    """Ratings in order of time."""

    source: Tensor
    target: Tensor
    level: Tensor
    tick: Tensor  # int64, which TGNMemory demands of times


class Network(nn.Module):
    """It is told a stream's ratings batch by batch, and answers from those it has been told."""

    def __init__(self, users: int, levels: int, width: int, neighbors: int, dropout: float) -> None:
        super().__init__()
        self.levels = levels
        self.memory = _Memory(users, levels, width)
        self.neighbors = LastNeighborLoader(users, neighbors)
        self.attention = TransformerConv(
            width, width // HEADS, HEADS, dropout=dropout, edge_dim=2 * levels + TIME_WIDTH
        )
        self.head = nn.Sequential(
            nn.Linear(2 * width + TIME_WIDTH, 2 * width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(2 * width, levels),
        )

    def begin(self, stream: Stream) -> None:
        """Forgets every rating."""
        self.stream, self.told = stream, 0
        self.memory.reset_state()
        self.neighbors.reset_state()

    @torch.no_grad()
    def tell(self, end: int) -> None:
        """Takes in, as one batch, the stream's further ratings up to the row `end`."""
        source, target, level, tick = (column[self.told : end] for column in self.stream)
        self.memory.update_state(source, target, tick, one_hot(level, self.levels).float())
        self.neighbors.insert(source, target)
        self.told = end

    def forward(self, source: Tensor, target: Tensor, at: Tensor) -> Tensor:
        """The logits of ratings to be given at the ticks `at`."""
        stream, encode_age = self.stream, self.memory.time_enc
        now = stream.tick[self.told - 1] if self.told else 0
        users, place = torch.cat([source, target]).unique(return_inverse=True)
        nodes, (sender, receiver), row = self.neighbors(users)
        memory, _ = self.memory(nodes)

        receiver = nodes[receiver]
        kind = stream.level[row] + self.levels * (stream.source[row] == receiver)
        edges = torch.cat([one_hot(kind, 2 * self.levels), encode_age(now - stream.tick[row])], 1)
        edge_index = torch.stack([sender, torch.searchsorted(users, receiver)])
        own = memory[torch.searchsorted(nodes, users)]
        embedding = self.attention((memory, own), edge_index, edges)
        return self.head(torch.cat([*embedding[place].chunk(2), encode_age(at - now)], 1))


class _Memory(TGNMemory):
    def __init__(self, users: int, levels: int, width: int) -> None:
        given = _DirectedMessage(levels, width, is_given=True)
        super().__init__(users, levels, width, TIME_WIDTH, given, _LatestMessages())
        self.msg_d_module = _DirectedMessage(levels, width, is_given=False)
        self.time_enc = _LogTimeEncoder(TIME_WIDTH)

    def train(self, mode: bool = True) -> None:
        """Stays in training mode, so that scoring updates the memory exactly as training did."""


class _DirectedMessage(IdentityMessage):
    """A level that was given has other columns than one that was received."""

    def __init__(self, levels: int, width: int, is_given: bool) -> None:
        super().__init__(2 * levels, width, TIME_WIDTH)
        self.padding = (levels, 0) if is_given else (0, levels)

    def forward(self, own: Tensor, other: Tensor, level: Tensor, age: Tensor) -> Tensor:
        return super().forward(own, other, nn.functional.pad(level, self.padding), age)


class _LatestMessages(MeanAggregator):
    """The mean of the messages that share a user's latest time.

    Without torch-scatter, the stock LastAggregator hands a user with no message another user's.
    """

    def forward(self, messages: Tensor, user: Tensor, tick: Tensor, users: int) -> Tensor:
        latest = tick == scatter(tick, user, dim_size=users, reduce="max")[user]
        return super().forward(messages[latest], user[latest], tick[latest], users)


class _LogTimeEncoder(TimeEncoder):
    """Ages run from seconds to years, and a cosine of the age itself resolves only one scale."""

    def forward(self, age: Tensor) -> Tensor:
        return super().forward(age.float().clamp(min=0).log1p() / 4)
