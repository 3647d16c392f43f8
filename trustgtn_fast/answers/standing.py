"""Users from most to least trusted."""

from typing import Any

import numpy as np
import pyarrow as pa

from trustgtn_fast.answers.predictor import Predictor
from trustgtn_fast.data import TRUSTEE
from trustgtn_fast.errors import InputError

TRUSTERS = 64  # in the sample over which a standing is averaged
USERS_AT_ONCE = 2**14


def standing(predictor: Predictor, at: Any) -> pa.Table:
    moment = predictor.moments(at, 1)
    ratings = predictor.known_before(moment)
    if ratings.levels.values is None:
        raise InputError("the levels have no order, so users cannot be ranked; give --levels")
    if not len(ratings):
        raise InputError("there are no ratings before that moment; choose a later one")
    trusters = np.random.default_rng(0).permutation(np.unique(ratings.source))[:TRUSTERS]
    users = np.arange(len(ratings.users))
    if at is not None:  # who will appear later is not yet known
        users = np.union1d(ratings.source, ratings.target)
    if ratings.users.side is not None:
        users = users[ratings.users.side[users] == TRUSTEE]

    scale, means = np.array(ratings.levels.values, np.float32), []
    for start in range(0, len(users), USERS_AT_ONCE):
        target, source = np.meshgrid(users[start : start + USERS_AT_ONCE], trusters, indexing="ij")
        moments = None if moment is None else moment.repeat(source.size)
        questions = predictor.ask_by_index(source.ravel(), target.ravel(), moments)
        expected = predictor.probabilities(questions).cpu().numpy() @ scale
        by_others = np.ma.array(expected.reshape(source.shape), mask=source == target)
        means.append(by_others.mean(1).astype(np.float32).filled(np.nan))

    from_others = ratings.target[ratings.source != ratings.target]
    table = pa.table(
        {
            "user": ratings.users.names(users),
            "standing": pa.array(np.concatenate(means), from_pandas=True),
            "ratings_received": np.bincount(from_others, minlength=len(ratings.users))[users],
        }
    )
    return table.sort_by([("standing", "descending")])
