"""When each user was last active, which stands beside a standing and beside a risk."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trustgtn_fast.data import Ratings


def last_activity(ratings: Ratings, users: NDArray[np.int64]) -> pa.Array:
    """The time of each user's last rating, given or received, as text. Null if there is none."""
    if ratings.time is None:
        return pa.nulls(len(users), pa.string())
    last = np.full(len(ratings.users), -np.inf)
    for end in ratings.source, ratings.target:
        np.maximum.at(last, end, ratings.time)
    return ratings.clock.show(np.where(np.isinf(last), np.nan, last)[users])
