"""A backtest of `risk` on Bitcoin-OTC, beside the rule "negatives in the last 30 days".

On the first of each month from July 2012 to June 2014, each flags 20 users, knowing only earlier
ratings. A hit is a flagged user who receives a negative rating in the next 30 days.
"""

import argparse
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from trustgtn_fast import InputError, TrustModel
from trustgtn_fast.data import Ratings, load_dataset

MONTHS = np.arange("2012-07", "2014-07", dtype="datetime64[M]")
DAYS = 30
TIE_DAYS = 180  # that the rule looks back to break ties
FLAGGED = 20
REFIT_EVERY = 6  # months; in between, the model is only told of the new ratings


def backtest(ratings: Ratings, moments: NDArray[np.float64]) -> dict[str, int]:
    """Each contender's hits, over all the moments."""
    ratings = ratings[np.argsort(ratings.time, kind="stable")]
    negatives, horizon, hits = ratings[ratings.level == 0], DAYS * ratings.clock.day, Counter()
    for moment, model in zip(moments, _models(ratings, moments), strict=True):
        by_risk = model.risk(DAYS)["user"][:FLAGGED].to_pylist()
        by_rule = ratings.users.names(_by_rule(ratings, moment)).to_pylist()
        flagged = {f"`risk({DAYS})`": by_risk, f"negatives in the last {DAYS} days": by_rule}
        hit = np.flatnonzero(_received(negatives, moment, moment + horizon))
        were_hit = set(ratings.users.names(hit).to_pylist())
        for name, users in flagged.items():
            hits[name] += len(were_hit.intersection(users))
    return hits


def _models(ratings: Ratings, moments: NDArray[np.float64]) -> Iterator[TrustModel]:
    """For each moment, a model that knows just the ratings before it."""
    for index, known in enumerate(np.searchsorted(ratings.time, moments)):
        if index % REFIT_EVERY == 0:
            model = TrustModel.fit(ratings[:known], "forecast")
        else:
            model.add_ratings(ratings[len(model.ratings) : known])
        yield model


def _by_rule(ratings: Ratings, moment: float) -> NDArray[np.int64]:
    """Many tie with one negative. Of those, the users who were rated most of late come first."""
    day = ratings.clock.day
    negatives = _received(ratings[ratings.level == 0], moment - DAYS * day, moment)
    of_any_level = _received(ratings, moment - TIE_DAYS * day, moment)
    return np.lexsort((-of_any_level, -negatives))[:FLAGGED]


def _received(ratings: Ratings, start: float, end: float) -> NDArray[np.int64]:
    """How many of the ratings each user received from `start` until before `end`."""
    within = (start <= ratings.time) & (ratings.time < end)
    return np.bincount(ratings.target[within], minlength=len(ratings.users))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.forecast.risk", description=__doc__)
    parser.parse_args()
    try:
        ratings = load_dataset("bitcoin-otc")
    except (InputError, OSError) as error:
        parser.error(str(error))
    hits = backtest(ratings, ratings.clock.read(MONTHS.astype("datetime64[s]")))
    print(tabulate(hits.items(), ["", f"hits out of {FLAGGED * len(MONTHS)}"], "github"))


if __name__ == "__main__":
    main()
