"""One prediction and its evidence: the reverse rating, both records, and the chains."""

from dataclasses import dataclass

import torch
from torch import Tensor

from trustgtn_fast.data import Ratings
from trustgtn_fast.inference import Predictor
from trustgtn_fast.ops.chains import Chains
from trustgtn_fast.text import literal, table
from trustgtn_fast.training import batch_limit


@dataclass(frozen=True)
class Rating:
    source: str
    target: str
    level: str

    def __str__(self) -> str:
        return f"{self.source} -[{self.level}]-> {self.target}"


@dataclass(frozen=True)
class Chain:
    """Two ratings that join the pair through a third user."""

    through: str
    first: Rating  # between the truster and that user, in either direction
    second: Rating  # between that user and the trustee
    effect: float  # the predicted level's probability, minus what it is without this chain


@dataclass(frozen=True)
class Record:
    """A user's ratings of and by others, per level, without those of the pair itself."""

    user: str
    given: dict[str, int]
    received: dict[str, int]


@dataclass(frozen=True)
class Explanation:
    """`print` it for a summary. `chains` holds them all, the largest effect first."""

    source: str
    target: str
    level: str
    probabilities: dict[str, float]
    known_level: str | None
    reverse_level: str | None
    truster: Record
    trustee: Record
    chains: list[Chain]

    def summary(self, chains: int = 10) -> str:
        source, target, level = map(literal, (self.source, self.target, self.level))
        lines = [f"If {source} rated {target}: {level} ({self.probabilities[self.level]:.0%})"]
        if self.known_level is not None:
            lines.append(f"Known rating, hidden for this answer: {literal(self.known_level)}")
        reverse = "none" if self.reverse_level is None else literal(self.reverse_level)
        lines.append(f"Rating of {source} by {target}: {reverse}")

        rows: list[list[object]] = [
            ["probability", *(f"{p:.3f}" for p in self.probabilities.values())]
        ]
        for record in self.truster, self.trustee:
            if not any([*record.given.values(), *record.received.values()]):
                lines.append(f"{literal(record.user)} has no history")
            rows.append([f"given by {record.user}", *record.given.values()])
            rows.append([f"received by {record.user}", *record.received.values()])
        lines += ["", table(["", *self.probabilities], rows), ""]

        if not self.chains:
            return "\n".join([*lines, "No third user joins the two."])
        shown = [[c.first, c.second, f"{c.effect:+.3f}"] for c in self.chains[:chains]]
        lines.append(f"Chains, {len(shown)} of {len(self.chains)}, by their effect on p({level}):")
        return "\n".join([*lines, table(["first step", "second step", "effect"], shown, text=2)])

    def __str__(self) -> str:
        return self.summary()


def explain(
    predictor: Predictor, ratings: Ratings, source: str, target: str, u: Tensor, v: Tensor
) -> Explanation:
    """`u` and `v` hold the indices of the users whose ids are `source` and `target`."""
    graph, names = predictor.graph, ratings.levels.names
    probabilities = predictor.probabilities(u, v)[0]
    best = int(probabilities.argmax())

    def known(u: Tensor, v: Tensor) -> str | None:
        level = int(predictor.known_level(u, v))
        return None if level < 0 else names[level]

    counted = (graph.source != graph.target) & ((graph.source != u) | (graph.target != v))

    def counts(rows: Tensor) -> dict[str, int]:
        found = torch.bincount(graph.level[rows & counted], minlength=len(names))
        return dict(zip(names, found.tolist(), strict=True))

    def step(start: str, end: str, kind: int) -> Rating:
        along = kind < len(names)
        return Rating(*((start, end) if along else (end, start)), names[kind % len(names)])

    found = graph.chains.chains(int(u), int(v))
    without = _without_each(predictor, u, v, found)
    chains = [
        Chain(through, step(source, through, first), step(through, target, second), effect)
        for through, first, second, effect in zip(
            ratings.users.names(found.through.numpy()).to_pylist(),
            found.first.tolist(),
            found.second.tolist(),
            (probabilities - without)[:, best].tolist(),
            strict=True,
        )
    ]
    return Explanation(
        source,
        target,
        names[best],
        dict(zip(names, probabilities.tolist(), strict=True)),
        known(u, v),
        None if u == v else known(v, u),
        Record(source, counts(graph.source == u), counts(graph.target == u)),
        Record(target, counts(graph.source == v), counts(graph.target == v)),
        sorted(chains, key=lambda chain: -abs(chain.effect)),
    )


def _without_each(predictor: Predictor, u: Tensor, v: Tensor, chains: Chains) -> Tensor:
    """The pair's probabilities with one chain at a time taken away: [chains, levels]."""
    graph, fold = predictor.graph, int(predictor.fold(u, v))
    results = [torch.empty(0, graph.num_levels, device=graph.device)]
    if graph.config.pair_features:  # then chains reach the head through those
        users, limit = predictor.users(fold), batch_limit(predictor.network)
        for part in zip(*(column.split(limit) for column in chains), strict=True):
            features = graph.chains.features_without(u, v, Chains(*part))
            pairs = u.expand(len(features)), v.expand(len(features))
            results.append(predictor.score(users, *pairs, features))
        return torch.cat(results)

    hidden = predictor.hidden(fold)
    for w, first, second in zip(chains.through.to(u.device), *chains[1:3], strict=True):
        steps = [
            predictor.find(*(ends if kind < graph.num_levels else ends[::-1]))
            for ends, kind in (((u, w[None]), first), ((w[None], v), second))
        ]
        with torch.no_grad():
            users = predictor.network.head.project(predictor.encode(torch.cat([hidden, *steps])))
        results.append(predictor.score(users, u, v, None))
    return torch.cat(results)
