"""How far fake accounts move `standing`, `predict` and `risk` on Bitcoin-OTC's signs.

A ring's accounts each praise 15 others of the ring, and all praise six poor users or condemn six
good ones. A move is in percentile points among the original users.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu, rankdata
from tabulate import tabulate

from trustgtn_fast import InputError, Ratings, TrustModel
from trustgtn_fast.data import TRUSTEE, Users, as_text, load_dataset, load_split
from trustgtn_fast.graph.credit import credit, votes_of
from trustgtn_fast.graph.seeds import choose_seeds

SIZES = 20, 200, 2000
TARGETS, FRIENDS, JUDGES = 6, 15, 12


class Attack:
    """Ratings that praise some poor users or condemn some good ones, on the day after the last."""

    def __init__(self, model: TrustModel, praises: bool) -> None:
        self.model, self.ratings, self.praises = model, model.ratings, praises
        self.level = len(model.levels) - 1 if praises else 0
        table, random = model.standing(), np.random.default_rng(0)
        self.before = self.percentiles(table, "standing")
        received = self.by_user(table, "ratings_received")
        at_the_end = self.before < 10 if praises else self.before > 90
        fitting = np.flatnonzero(at_the_end & (received >= 5) & (received < 30))
        self.targets = random.choice(fitting, TARGETS, replace=False)

        # Raters of full weight who have not met the targets, the busy ones more often.
        met = self.ratings.source[np.isin(self.ratings.target, self.targets)]
        raters = random.permutation(self.ratings.source)
        fits = (self.by_user(table, "weight")[raters] == 1) & ~np.isin(
            raters, [*met, *self.targets]
        )
        self.established = np.array(list(dict.fromkeys(raters[fits].tolist())))

    def ring(self, size: int, dupes: Sequence[int] = ()) -> Ratings:
        """Each of `dupes` vouches for one of its accounts."""
        ring, top = len(self.ratings.users) + np.arange(size), len(self.ratings.levels) - 1
        friends = [(u, ring[(u + 1 + i) % size], top) for u in ring for i in range(FRIENDS)]
        vouches = [(dupe, account, top) for dupe, account in zip(dupes, ring, strict=False)]
        return self._ratings(vouches + friends + self._votes(ring), size)

    def by(self, raters: Sequence[int]) -> Ratings:
        return self._ratings(self._votes(raters), 0)

    def move(self, added: Ratings, before_training: bool = False) -> NDArray[np.float64]:
        """Of each target's standing, in the direction that the attack wants."""
        if before_training:  # a standing owes its seeds to training, and nothing else
            model = TrustModel.fit(self.ratings.extended(added), self.model.config, epochs=1)
        else:
            model = self.told_of(added)
        change = self.percentiles(model.standing(), "standing") - self.before
        return change[self.targets] * (1 if self.praises else -1)

    def told_of(self, added: Ratings) -> TrustModel:
        model = TrustModel(self.model.network, self.ratings, None, self.model.predictor.seeds)
        model.add_ratings(added)
        return model

    def by_user(self, table: pa.Table, column: str) -> NDArray[np.float64]:
        """A column for the original users, in their order."""
        rows = Users(table["user"].combine_chunks()).find(self.ratings.users.ids, TRUSTEE)
        return table[column].to_numpy()[rows]

    def percentiles(self, table: pa.Table, column: str) -> NDArray[np.float64]:
        return _percentiles(self.by_user(table, column))

    def _votes(self, raters: Sequence[int]) -> list[tuple[int, int, int]]:
        return [(rater, target, self.level) for rater in raters for target in self.targets]

    def _ratings(self, rows: list[tuple[int, int, int]], accounts: int) -> Ratings:
        old, time = self.ratings, None
        if old.time is not None:
            time = old.time.max() + old.clock.day * np.linspace(0.01, 1, len(rows))
        fakes = as_text([f"fake {number}" for number in range(accounts)] or pa.array([], "string"))
        users, (source, target, level) = (
            Users(pa.concat_arrays([old.users.ids, fakes])),
            np.array(rows).T,
        )
        return replace(old, source=source, target=target, level=level, time=time, users=users)


def standing_rows(model: TrustModel) -> dict[str, list[float]]:
    """For condemning and for praising: the mean move of the targets, at the worst size of ring."""
    rows: dict[str, list[float]] = {}
    seeds = model.predictor.seeds.users
    for attack in Attack(model, praises=False), Attack(model, praises=True):
        honest = attack.established
        unvouched = [attack.ring(size) for size in SIZES]
        moves = {
            "a ring that nobody vouches for, after training": [*map(attack.move, unvouched)],
            "the same, before training": [np.abs(attack.move(ring, True)) for ring in unvouched],
        }
        for name, dupes in ("three established users", honest[6:9]), ("three seeds", seeds[:3]):
            rings = [attack.ring(size, dupes) for size in SIZES]
            moves[f"a ring that {name} vouch for"] = [
                attack.move(ring, before) for ring in rings for before in (False, True)
            ]
        moves["six established raters"] = [attack.move(attack.by(honest[:6]))]
        moves["one established rater"] = [attack.move(attack.by(honest[:1]))]
        moves["the same rater, 30 times"] = [attack.move(attack.by(honest[:1].repeat(30)))]
        for name, each in moves.items():
            rows.setdefault(name, []).append(float(np.mean(each, axis=1).max()))
    return rows


def network_rows(model: TrustModel) -> Iterator[list[object]]:
    """The mean move of the targets in `predict` and `risk`, from rings that come after training."""
    attacks = Attack(model, praises=False), Attack(model, praises=True)
    users, judges = model.ratings.users, attacks[0].established[:JUDGES]
    target, source = map(np.ravel, np.meshgrid(np.arange(len(users)), judges))

    def predicted(other: TrustModel) -> NDArray[np.float64]:
        expected = other.predict(users.names(source), users.names(target))["expected"].to_numpy()
        return _percentiles(expected.reshape(JUDGES, -1).mean(0))

    def safety(other: TrustModel) -> NDArray[np.float64]:
        return 100 - attacks[0].percentiles(other.risk(), "risk")

    preset = "default" if model.ratings.time is None else "forecast"
    answers = {f"`predict`, `{preset}`": predicted} | (
        {"`risk`": safety} if preset == "forecast" else {}
    )
    for name, answer in answers.items():
        before, row = answer(model), [name]
        for attack, size in product(attacks, SIZES[::2]):
            change = answer(attack.told_of(attack.ring(size))) - before
            row.append(change[attack.targets].mean() * (1 if attack.praises else -1))
        yield row


def chance_of_known_levels(model: TrustModel) -> tuple[float, float]:
    """The median that `--known` gives the real ratings, and the ratings of a ring of 200."""
    attack = Attack(model, praises=False)
    attacked = attack.told_of(attack.ring(200))
    table = pa.concat_tables(attacked.predict_known())
    p = np.stack([table[f"p_{name}"] for name in model.levels.names], axis=1)
    chance = p[np.arange(len(p)), model.levels.encode(table["known_level"])]
    is_fake = model.ratings.users.find(table["source"], TRUSTEE) < 0
    return float(np.median(chance[~is_fake])), float(np.median(chance[is_fake]))


def foresight(timed: bool) -> float:
    """The AUC of a low standing at the cut, for a negative among those who are rated again."""
    split = load_split("bitcoin-otc", kind="time")
    past, later = split.ratings[split.train], split.ratings[split.test]
    table = TrustModel.fit(past if timed else replace(past, time=None), epochs=1).standing()
    users = past.users.find(table["user"], TRUSTEE)
    counts = np.isin(users, past.target) & np.isin(users, later.target)
    is_hit, standing = np.isin(users, later.target[later.level == 0]), table["standing"].to_numpy()
    spared, hit = standing[counts & ~is_hit], standing[counts & is_hit]
    return float(mannwhitneyu(spared, hit).statistic / (len(spared) * len(hit)))


def cost_of_weights(data: str, preset: str, runs: int) -> list[object]:
    """Validation scores from all training ratings, and from each kept with its rater's weight."""
    split = load_split(data, kind="time" if preset == "forecast" else "random", valid=0.15)
    train, valid = split.ratings[split.train], split.ratings[split.valid]
    weight = credit(votes_of(train), choose_seeds(train)).weight[train.source]
    score, scores = "auc" if len(train.levels) == 2 else "f1_micro", []
    for seed in range(runs):
        weighed = train[np.random.default_rng(seed).random(len(train)) < weight]
        models = (TrustModel.fit(each, preset, seed=seed) for each in (train, weighed))
        scores.append([model.evaluate(valid)[score] for model in models])
    return [data, preset, score, *np.mean(scores, axis=0)]


def _percentiles(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return 100 * rankdata(values) / len(values)


def _print_standing(ratings: Ratings) -> None:
    kinds = ratings, replace(ratings, time=None)
    timed, untimed = (standing_rows(TrustModel.fit(each, epochs=1)) for each in kinds)
    header = ["", *map(", ".join, product(["times", "no times"], ["condemns", "praises"]))]
    rows = [[name, *timed[name], *untimed[name]] for name in timed]
    print(tabulate(rows, header, "github", ".1f"))
    print(f"\nAUC at the cut: {foresight(True):.3f} with times, {foresight(False):.3f} without")


def _print_networks(ratings: Ratings) -> None:
    models = [TrustModel.fit(each) for each in (replace(ratings, time=None), ratings)]
    header = ["", *(f"{n:,} {verb}" for verb, n in product(["condemn", "praise"], SIZES[::2]))]
    print(
        tabulate([row for model in models for row in network_rows(model)], header, "github", ".0f")
    )
    real, fake = chance_of_known_levels(models[0])
    print(f"\nMedian chance of the known level: {real:.4f} if real, {fake:.4f} if a ring's")


def _print_cost(runs: int) -> None:
    cases = ("advogato", "default"), ("bitcoin-otc", "default"), ("bitcoin-otc", "forecast")
    header = ["data", "preset", "validation score", "all ratings", "weighed"]
    print(tabulate([cost_of_weights(*case, runs) for case in cases], header, "github", ".4f"))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.rings", description=__doc__)
    parser.add_argument("study", choices=["standing", "networks", "cost"])
    parser.add_argument("--runs", type=int, default=2, help="of each training in `cost`")
    given = parser.parse_args()
    try:
        if given.study == "cost":
            _print_cost(given.runs)
        else:
            study = _print_standing if given.study == "standing" else _print_networks
            study(load_dataset("bitcoin-otc"))
    except (InputError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
