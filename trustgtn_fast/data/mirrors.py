"""Undirected ratings, in which each row has a mirror: the same rating in the other direction."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from trustgtn_fast.data.cells import Indices, Mask

if TYPE_CHECKING:
    from trustgtn_fast.data.ratings import Ratings

log = logging.getLogger(__name__)

_MIRRORED_SHARE = 0.9  # from here on, ratings are taken as undirected
_SAMPLE_ONE_IN = 61
_LEAST_SAMPLE = 200


def edge_keys(ratings: "Ratings") -> Indices:
    """A number per row, equal for rows between the same two users."""
    source, target = ratings.source, ratings.target
    return np.minimum(source, target) * len(ratings.users) + np.maximum(source, target)


def settled(ratings: "Ratings", declared: bool) -> tuple["Ratings", Indices]:
    """The ratings as undirected if their source `declared` it or their mirrors show it.

    The second result is the row of `ratings` that each row comes from.
    """
    rows = np.arange(len(ratings))
    if ratings.users.side is not None:  # nobody is both a rater and rated
        return ratings, rows
    if declared:
        ratings, rows = completed(ratings)
        reason = "as their source says"
    elif (share := _mirrored_share(ratings)) >= _MIRRORED_SHARE:
        reason = f"as {share:.0%} of them are also listed the other way round"
    else:
        return ratings, rows
    log.info(f"the ratings are undirected, {reason}; both directions are split and hidden together")
    return replace(ratings, undirected=True), rows


def completed(ratings: "Ratings") -> tuple["Ratings", Indices]:
    """The ratings with each missing mirror added, and the row that each row comes from.

    A mirror directly follows its original, so that both directions agree on which is the latest.
    """
    rows = np.repeat(np.arange(len(ratings)), 1 + _lacks_mirror(ratings))
    both, is_mirror = ratings[rows], np.diff(rows, prepend=-1) == 0
    source = np.where(is_mirror, both.target, both.source)
    target = np.where(is_mirror, both.source, both.target)
    return replace(both, source=source, target=target), rows


def _mirrored_share(ratings: "Ratings") -> float:
    """The share of ratings with a mirror, self-ratings aside. A low share is only estimated."""
    # Both directions have the same sum, so the sample holds both or neither.
    sample = ratings[np.flatnonzero((ratings.source + ratings.target) % _SAMPLE_ONE_IN == 0)]
    share = 0.0
    for part, least in ((sample, _LEAST_SAMPLE), (ratings, 1)):
        if (count := np.count_nonzero(part.source != part.target)) >= least:
            share = float((count - np.count_nonzero(_lacks_mirror(part))) / count)
            if share < 0.5:
                break
    return share


def _lacks_mirror(ratings: "Ratings") -> Mask:
    """The rows between two users for which no opposite row has the same level and time."""
    keys = edge_keys(ratings) * len(ratings.levels) + ratings.level
    order = np.argsort(keys) if ratings.time is None else np.lexsort([ratings.time, keys])
    starts = np.diff(keys[order], prepend=-1) != 0
    if ratings.time is not None:
        starts |= np.diff(ratings.time[order], prepend=np.nan) != 0
    group = np.empty(len(ratings), np.int64)
    group[order] = np.cumsum(starts) - 1
    upward = np.bincount(group, ratings.source < ratings.target)
    downward = np.bincount(group, ratings.source > ratings.target)
    return np.asarray((upward > 0) != (downward > 0))[group]
