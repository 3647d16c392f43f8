"""Ratings in time, and what was known strictly before any moment."""

from copy import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trustgtn_fast.config import Config
from trustgtn_fast.data import Ratings
from trustgtn_fast.graph.evidence import Evidence, Sizes, View, as_tensor
from trustgtn_fast.graph.relations import Relations
from trustgtn_fast.ops import RelationGraph
from trustgtn_fast.ops.dense import Pairs
from trustgtn_fast.ops.timeline import Recent, Timeline, layout

LONGEST_LEAD = 0.3  # of the span: training sees none longer
RANK_DECAY = 0.9  # a message's scale is this to the power of how many ratings came after it
_MESSAGE_FEATURES = 3  # a rating's age, on two scales, and its rank
_TIMING_FEATURES = 9  # the lead; for both users, two of the time since they last gave, and received


class TimeScale(NamedTuple):
    """The measure of a model's times, in the ratings' own unit. It is fixed in training."""

    span: float  # how long the ratings went on
    tick: float  # the shortest gap between two of their times, and so the shortest lead

    @classmethod
    def of(cls, ratings: Ratings) -> "TimeScale":
        assert ratings.time is not None
        distinct = np.unique(ratings.time)
        if len(distinct) < 2:
            return cls(1.0, 1.0)
        # A few placeholders, such as 1970-01-01, must not stretch every scale.
        early, late = np.quantile(ratings.time, [0.01, 0.99])
        return cls(
            float(late - early or distinct[-1] - distinct[0]), float(np.diff(distinct).min())
        )


class History:
    """Ratings with times, on a device. It never changes; `extended` gives a new one.

    A pair is described as it stood just after the last rating that it may see, and by the lead
    from then to its own time. So nothing at or after its moment can reach it, and the silence
    after the last known rating is not mistaken for users who went idle.

    Args:
        ratings: in any order of time. Of two with the same time, the later row is the later.
        scale: the model's.
        config: says how many ratings of each user send a message.
        device: where the evidence is wanted.
        features: [users, features] given for the first users, if any. The rest get zeros.
    """

    def __init__(
        self,
        ratings: Ratings,
        scale: TimeScale,
        config: Config,
        device: torch.device,
        features: Tensor | None = None,
    ) -> None:
        self.scale, self.config, self.device = scale, config, device
        self.relations = Relations(len(ratings.levels))
        self.timeline = Timeline(*self._edges(ratings), len(ratings.levels), scale.span)
        self.features = None
        if features is not None:
            self.features = torch.cat([features, torch.zeros_like(features[:1])]).to(device)

    @staticmethod
    def sizes(config: Config, users: int, levels: int, num_user_features: int) -> Sizes:
        inputs = layout.num_state_features(levels) + num_user_features
        return Sizes(
            users=users,
            levels=levels,
            relations=len(Relations(levels)),
            inputs=inputs,
            pair_features=layout.num_pair_features(levels) + _TIMING_FEATURES,
            senders=inputs + _MESSAGE_FEATURES,
        )

    def extended(self, ratings: Ratings) -> "History":
        """With further ratings of any time, at a cost that depends on their number alone."""
        other = copy(self)
        other.timeline = self.timeline.extended(*self._edges(ratings))
        return other

    @property
    def latest_time(self) -> float:
        never = torch.tensor([torch.inf], dtype=torch.float64)
        return float(self.timeline.latest_before(never))

    def latest_level(self, source: Tensor, target: Tensor, before: Tensor) -> Tensor:
        """The level of each pair's latest rating, or -1."""
        return self.timeline.latest_relation(source, target, self.timeline.latest_before(before))

    def is_active(self, users: Tensor, before: Tensor) -> Tensor:
        """Whether each user has given or received a rating."""
        last = self.timeline.recent(users, self.timeline.latest_before(before), limit=1)
        return torch.zeros_like(users, dtype=torch.bool).index_fill_(0, last.query, True)

    def received(self, users: Tensor, before: Tensor) -> Tensor:
        """[users, levels]: how many ratings of each level each has received."""
        counts = self.timeline.counts(users, self.timeline.latest_before(before))
        return counts[:, : self.relations.num_levels]

    def evidence(
        self, source: Tensor, target: Tensor, at: Tensor, before: Tensor, share: bool = False
    ) -> Evidence:
        """For ratings to be given `at` their times, from those strictly `before` their moments.

        With `share`, a user who is in several pairs with the same past is encoded once.
        """
        now = self.timeline.latest_before(before)
        users, moments = torch.cat([source, target]), torch.cat([now, now])
        place = torch.arange(len(users), device=self.device)
        if share:
            distinct, index = moments.unique(return_inverse=True)
            keys, place = (users * len(distinct) + index).unique(return_inverse=True)
            users, moments = keys // len(distinct), distinct[keys % len(distinct)]
        recent = self.timeline.recent(users, moments, self.config.recent)
        last_times = self._last_times(recent, len(users))[place.view(2, -1).T].flatten(1)
        features = self.timeline.pair_features(source, target, now, spare=_TIMING_FEATURES)
        features[:, -_TIMING_FEATURES:] = self._timing(at, now, last_times)
        return Evidence(self._view(users, moments, recent), Pairs(*place.chunk(2)), features)

    def _last_times(self, recent: Recent, users: int) -> Tensor:
        """[users, 2]: when each last received and gave a rating, among their recent ones."""
        cell = 2 * recent.query + (recent.kind >= self.relations.num_levels)
        never = recent.time.new_full((2 * users,), -torch.inf)
        return never.scatter_reduce_(0, cell, recent.time, "amax").view(users, 2)

    def _timing(self, at: Tensor, now: Tensor, last_times: Tensor) -> Tensor:
        """The lead, and the pauses up to the rating itself, which tell a reply or a burst."""
        span, tick = self.scale
        lead = (at - now).clamp(max=LONGEST_LEAD * span).clamp(min=tick)[:, None]
        pause = ((now[:, None] - last_times).nan_to_num(span, span) + lead) / span
        pause = pause.float().clamp_(1e-6, 1)
        just_now = (pause / -layout.AGE_UNIT).clamp_(min=-20).exp_()
        # The logarithms are centred, and the lead's is widened since so much depends on it.
        return torch.cat([3 * self.timeline.log_age(lead) - 2, pause.log() / 4 + 1.5, just_now], 1)

    def _view(self, users: Tensor, now: Tensor, recent: Recent) -> View:
        """Each user hears their latest ratings, given or received, from the other party."""
        their_now = now.index_select(0, recent.query)
        senders = self._states(recent.neighbor, their_now, spare=_MESSAGE_FEATURES)
        age, rank = (their_now - recent.time).float(), recent.rank.float()
        faded = (age / (-layout.PAIR_SCALE * self.scale.span)).clamp_(min=-20).exp_()
        senders[:, -_MESSAGE_FEATURES:] = torch.stack(
            [self.timeline.log_age(age), faded, rank.log1p() / 2], dim=1
        )
        edge_index = torch.stack([torch.arange(len(senders), device=self.device), recent.query])
        graph = RelationGraph(
            edge_index,
            recent.kind,
            num_nodes=(len(senders), len(users)),
            num_relations=len(self.relations),
            edge_scale=RANK_DECAY**rank,
        )
        return View(graph, self._states(users, now), senders)

    def _states(self, users: Tensor, now: Tensor, spare: int = 0) -> Tensor:
        """Each user's state, then their given features, then `spare` columns to fill."""
        if self.features is None:
            return self.timeline.states(users, now, spare)
        width = self.features.shape[1]
        states = self.timeline.states(users, now, width + spare)
        start = states.shape[1] - width - spare
        states[:, start : start + width] = self.features[users.clamp(max=len(self.features) - 1)]
        return states

    def _edges(self, ratings: Ratings) -> tuple[Tensor, Tensor, Tensor]:
        rows = as_tensor(ratings, self.device)
        return rows[:2], rows[2], torch.tensor(ratings.time, device=self.device)
