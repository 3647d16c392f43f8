"""The constants of a timeline, and the columns of its results. See csrc/common/timeline.h."""

import math
from typing import NamedTuple

from torch import Tensor

SCALES = (math.inf, 0.001, 0.01, 0.1)  # on which events fade, as shares of the span
PAIR_SCALE = SCALES[2]  # the one on which chains fade
AGE_UNIT = 1e-4  # of the span: ages are logarithmic from about here
MEMORY = 16  # the last events from which running means, and a pair's own sums, are taken
RUNNING = 0.7  # what a running mean keeps at each event
CHAIN_WALK = 256  # the last events of a pair's less active end, from which chains are found
MAX_BANDS = 6  # more relations are merged for chains, whose kinds would multiply


class TimedEdges(NamedTuple):
    source: Tensor  # int32 [E]
    target: Tensor
    relation: Tensor
    time: Tensor  # float64 [E]


class Events(NamedTuple):
    """Edges as one of their ends sees them. The kind is r for one coming in, R + r going out."""

    neighbor: Tensor
    kind: Tensor
    time: Tensor


def num_bands(relations: int) -> int:
    return min(relations, MAX_BANDS)


def chain_column(first_kind: Tensor, second_kind: Tensor, relations: int) -> Tensor:
    """Where chains with these events at u and at v are counted. Their faded sum follows it."""
    bands = num_bands(relations)
    return 2 * (first_kind * bands // relations * 2 * bands + second_kind * bands // relations)


def num_state_features(relations: int) -> int:
    """Per kind: counts and shares on each scale, the last and the running mean. Then 3 more."""
    return 2 * relations * (2 * len(SCALES) + 2) + 3


def num_pair_features(relations: int) -> int:
    """Two per kind of chain; per kind of its own edges, each scale's sum and the last; u = v."""
    return 2 * (2 * num_bands(relations)) ** 2 + 2 * relations * (len(SCALES) + 1) + 1
