"""Generated trust networks, for trials, tests and benchmarks."""

from dataclasses import replace

import numpy as np

from trustgtn_fast.data.cells import Floats, Indices
from trustgtn_fast.data.clock import Clock
from trustgtn_fast.data.levels import Levels
from trustgtn_fast.data.limits import check_size
from trustgtn_fast.data.ratings import Ratings
from trustgtn_fast.data.users import Users
from trustgtn_fast.errors import InputError

_DECAY = 0.75  # degree ~ rank^-0.75: a tail exponent of 2.3, as in social networks
_FLAT_TOP = 10  # ranks start here, so that no single user takes a large share
_COMMUNITY_SIZE = 200
_INSIDE = 0.6  # the share of ratings that stay in their community
_RETURNED = 0.25  # the share that get a rating back
_START, _SPAN = 1_577_836_800, 1461 * 86400  # the years 2020 to 2023, in seconds
_LAST_JOIN = 0.95  # as a share of the span
_FALLING = 0.15  # the share of users whose quality falls at once
_FALL = 3.0  # by this many standard deviations


def generate_ratings(
    users: int = 2000, ratings: int = 20000, levels: int = 4, seed: int = 0, timed: bool = False
) -> Ratings:
    """A power-law network of exactly `ratings` distinct pairs, with no self-ratings.

    A level follows from the trustee's quality, the truster's generosity, whether the two share a
    community, a bond that both directions of a pair share, and noise.

    `timed` ratings come in order of time, in epoch seconds over four years. Users join as time
    passes, and their quality drifts and sometimes falls at once, so recent ratings tell the most.
    """
    check_size(ratings, users)
    if not 0 < ratings <= users * (users - 1) or users < 2:
        raise InputError(f"{users:,} users cannot give {ratings:,} ratings of distinct pairs")
    scale = Levels(tuple(str(i + 1) for i in range(levels)), tuple(range(1, levels + 1)))
    rng = np.random.default_rng(seed)
    communities = max(1, users // _COMMUNITY_SIZE)
    source, target = np.divmod(_distinct_pairs(rng, users, ratings, communities), users)

    quality, generosity, phase = rng.standard_normal((3, users), np.float32)
    score = quality[target] + 0.6 * generosity[source]
    score += 0.5 * (source % communities == target % communities)
    score += 0.3 * np.sin(100 * (phase[source] + phase[target]))
    score += 0.2 * rng.standard_normal(ratings, np.float32)
    if timed:
        moment, change = _history(rng, users, source, target)
        score += change
    cuts = np.quantile(score, np.cumsum(_level_shares(levels))[:-1])
    level = np.searchsorted(cuts, score)

    # So far a user's index is its rank, which would flatter every cache.
    shuffled = rng.permutation(users)
    result = Ratings(shuffled[source], shuffled[target], level, Users.numbered(users), scale)
    if not timed:
        return result
    time = np.floor(_START + _SPAN * moment)
    return replace(result, time=time, clock=Clock("seconds"))[np.argsort(moment)]


def _history(
    rng: np.random.Generator, users: int, source: Indices, target: Indices
) -> tuple[Floats, Floats]:
    """Each rating's moment, from 0 to 1, and how far its trustee's quality has moved by then."""
    # The most active users, who have the lowest ranks, joined first.
    joined = _LAST_JOIN * rng.random(users) * np.sqrt(np.arange(users) / users)
    both_joined = np.maximum(joined[source], joined[target])
    moment = both_joined + (1 - both_joined) * rng.random(len(source)) ** 1.5

    cycles, phase = rng.uniform(0.3, 1.5, users), rng.random(users)
    drift = np.sin(2 * np.pi * (cycles[target] * moment + phase[target]))
    falls_at = np.where(rng.random(users) < _FALLING, rng.uniform(joined, 1), np.inf)
    return moment, drift - _FALL * (moment > falls_at[target])


def _level_shares(levels: int) -> Floats:
    """People give high levels more often than low ones."""
    weights = np.linspace(1, 2, levels)
    return np.asarray(weights / weights.sum())


def _distinct_pairs(rng: np.random.Generator, users: int, count: int, communities: int) -> Indices:
    """Keys `source * users + target`, in random order."""
    if 4 * count > users * (users - 1):  # too dense for a power law, and for drawing by rejection
        source, other = np.divmod(rng.choice(users * (users - 1), count, replace=False), users - 1)
        return np.asarray(source * users + other + (other >= source))
    keys = np.empty(0, np.int64)
    while len(keys) < count:
        source, target = _ranks(rng, users, (2, count - len(keys) + count // 16 + 16))
        inside = rng.random(len(source)) < _INSIDE
        target += inside * (source % communities - target % communities)
        valid = (source != target) & (target < users)
        source, target = source[valid], target[valid]
        back = slice(int(_RETURNED * len(source)))
        keys = np.concatenate([keys, source * users + target, target[back] * users + source[back]])
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) != 0]
    rng.shuffle(keys)
    return keys[:count]


def _ranks(rng: np.random.Generator, users: int, shape: tuple[int, int]) -> Indices:
    """Draws from the power law, by inverting its distribution function."""
    power = 1 - _DECAY
    uniform = rng.uniform(_FLAT_TOP**power, (users + _FLAT_TOP) ** power, shape)
    return np.minimum((uniform ** (1 / power) - _FLAT_TOP).astype(np.int64), users - 1)
