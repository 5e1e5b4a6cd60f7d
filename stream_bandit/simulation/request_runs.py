"""Plays a policy request by request. Its decisions are the product's own, and go through the product's own join."""

from collections.abc import Iterator
from itertools import pairwise, repeat
from typing import Any, Protocol

import numpy as np
from msgspec.structs import replace

from stream_bandit.arrays import Floats, Ints
from stream_bandit.counts.details import DETAILS
from stream_bandit.counts.table import Counts
from stream_bandit.counts.terms import category_code
from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.decisions.shapes import Decision
from stream_bandit.events.digest import HAS_VALUES, requests_of
from stream_bandit.events.features import Features
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.join import batch
from stream_bandit.join.bots import BusyUnits
from stream_bandit.join.contexts import NO_CONTEXTS, Contexts
from stream_bandit.join.deltas import to_counts
from stream_bandit.join.forwarding import forwarded_batch
from stream_bandit.join.labels import Kind, Label, Labels, cell_of, discounted
from stream_bandit.join.partition import JoinState, PartitionJoin
from stream_bandit.join.rows import NO_ROWS, Rows, as_words, concatenate, no_words
from stream_bandit.models.fitting import fit
from stream_bandit.models.posterior import Posterior
from stream_bandit.simulation.feed import START
from stream_bandit.simulation.request_world import Requests, RequestWorld
from stream_bandit.times import format_duration

_SETTINGS: dict[str, dict[str, Any]] = {
    "mixture": {"model": "mixture"},
    "no-context": {"features": {}},
    **{
        name: {"policy": name, "floor": 0, "features": {}}
        for name in ("textbook", "ucb", "epsilon-greedy", "uniform")
    },
}
# The others are the default policy, but name the placement, or leave the digest, the predictions or the unit out.
REQUEST_POLICIES = ("default", "placement", "no-digest", "no-predictions", "no-units", *_SETTINGS)


class Player(Protocol):
    def choose(self, requests: Requests) -> Ints:
        """Requests x slots of arms."""

    def learn(self, requests: Requests, arms: Ints, rewards: Floats) -> None: ...


def play_requests(world: RequestWorld, player: Player, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The expected value in each step: that lost, and that of the best eligible arms for each request."""
    lost, possible = np.zeros((2, world.steps))
    for step in range(world.steps):
        requests = world.requests(step, world.impressions, rng)
        arms, worth = player.choose(requests), requests.means
        is_person = None if requests.is_bot is None else ~requests.is_bot[:, None]
        for factor in requests.values, requests.eligible, is_person:
            worth = worth if factor is None else worth * factor
        possible[step] = (np.sort(worth)[:, ::-1][:, : len(world.positions)] @ world.positions).sum()
        lost[step] = possible[step] - (np.take_along_axis(worth, arms, 1) @ world.positions).sum()
        player.learn(
            requests, arms, world.rewards(np.take_along_axis(requests.means, arms, 1) * world.positions, rng)
        )
    return lost, possible


class RequestLearner:
    """Learns at the end of each step, from the clicks that have arrived by then."""

    def __init__(self, world: RequestWorld, policy: str, rng: np.random.Generator, **fields: Any) -> None:
        self._world, self._policy, self._rng = world, policy, rng
        self._arms = np.array([f"arm-{index}" for index in range(world.arms)], object)
        self._indexes = {arm: index for index, arm in enumerate(self._arms)}
        definition = {
            "name": "simulation",
            "arms": self._arms.tolist(),
            "window": format_duration(world.window),
            "reward": "click" if world.mode_distance is None else "revenue",
            "features": world.features,
        }
        self.experiment = Experiment.model_validate(definition | _SETTINGS.get(policy, {}) | fields)
        self.stored = StoredExperiment(definition=self.experiment, generation="", version="")
        self.chooser = Chooser(self.stored, Posterior.empty(), DrawBudget(), rng)
        self.counts, self.now = Counts(), START
        self._features = Features(self.experiment.features)
        self._encoded, self._label_numbers = [Label(Kind.CLICK, world.window).encode()], dict[object, int]()
        self._labels, self._busy_units = Labels(), BusyUnits()
        self._join = PartitionJoin(self._labels, JoinState(), {})
        self._pending, self._offset = NO_ROWS, 0
        self._decisions: list[Decision] = []

    def choose(self, requests: Requests) -> Ints:
        count, slots = len(requests.means), len(self._world.positions)
        eligible = requests.eligible
        lists = list(self._by_request(np.broadcast_to(self._arms, requests.means.shape), requests))

        def by_arm(table: Floats | None) -> Iterator[dict[str, float] | None]:
            return (
                repeat(None)
                if table is None
                else map(dict, map(zip, lists, self._by_request(table, requests), strict=True))
            )

        is_named = self._policy == "placement" and requests.placement is not None
        asked = map(
            self.chooser.decide,
            repeat(self.now, count),
            repeat(None) if eligible is None else lists,
            requests.contexts or repeat(None),
            repeat(None),
            repeat(slots),
            repeat(1),
            map(str, np.asarray(requests.placement).tolist()) if is_named else repeat(None),
            by_arm(requests.values),
            by_arm(None if self._policy == "no-predictions" else requests.predictions),
        )
        self._decisions = [decision for slate in asked for decision in slate]
        return np.array([self._indexes[decision.arm] for decision in self._decisions]).reshape(count, slots)

    def learn(self, requests: Requests, arms: Ints, rewards: Floats) -> None:
        world, rng, decisions, count = self._world, self._rng, self._decisions, arms.size
        if self._policy == "no-digest":
            for decision in decisions:
                decision.eligible_digest = None
        said = requests_of(decisions)
        flags = (said.flags | said.has_value * HAS_VALUES).tolist()
        times, zeros = self.now + np.arange(count) * world.step // count, np.zeros(count, np.uint32)
        details, is_excess = said.details, np.zeros(count, np.bool_)
        if requests.units is not None and self._policy != "no-units":
            details = np.zeros(count, DETAILS) if details is None else details
            details["unit"] = requests.units.repeat(len(world.positions))
            is_excess = self._busy_units.are_excess(details["unit"], 0 * times, times)
        labels = np.array(
            list(map(self._label_of, decisions, flags, is_excess.tolist(), strict=True)), np.int32
        )
        keys, propensities = (
            rng.integers(2**64, size=count, dtype=np.uint64),
            [one.propensity for one in decisions],
        )
        words = no_words(count) if details is None else as_words(details)
        shown = Rows(keys, zeros, labels, times, times, np.array(propensities), zeros, times, words)
        clicked_at = times + (world.median_delay * rng.lognormal(0, 1, count)).astype(np.int64)
        clicks = Rows(
            keys, zeros, 0 * labels, clicked_at, clicked_at, rewards.ravel(), zeros, times, no_words(count)
        )
        pending = concatenate([self._pending, clicks.where(rewards.ravel() > 0)])
        self.now += world.step
        self._pending = pending.where(pending.time >= self.now)
        self._count(concatenate([shown, pending.where(pending.time < self.now)]), self._contexts(requests))
        self.counts.fold(self.now)
        self.chooser.follow(fit(self.experiment, self.counts, self.now))

    def _by_request(self, table: np.ndarray, requests: Requests) -> Iterator[list[Any]]:
        """Each request's entries for its eligible arms."""
        if requests.eligible is not None:
            flat, cuts = table[requests.eligible].tolist(), [0, *requests.eligible.sum(1).cumsum().tolist()]
            yield from (flat[first:stop] for first, stop in pairwise(cuts))

    def _label_of(self, decision: Decision, flags: int, is_excess: bool) -> int:
        experiment = self.experiment
        segment = experiment.segment_of(decision.context) if experiment.segment_by else ""
        where = decision.arm, decision.placement or "", decision.position, decision.holdout, flags
        if (key := (segment, where, is_excess)) not in self._label_numbers:
            cell = replace(cell_of(experiment, *where), segment=segment)
            label = Label(Kind.IMPRESSION, experiment.window, cell=cell, window=experiment.window)
            label.reward, label.is_sampled = experiment.reward, experiment.model == "mixture"
            label.features = self._features.shape if experiment.features else None
            self._label_numbers[key] = len(self._encoded)
            self._encoded.append((discounted(label) if is_excess else label).encode())
        return self._label_numbers[key]

    def _contexts(self, requests: Requests) -> Contexts:
        if not (self.experiment.features and requests.contexts):
            return NO_CONTEXTS
        columns = [[context[name] for context in requests.contexts] for name in self._features.names]
        numeric = self._features.shape.numeric
        values = np.array(
            [*columns[:numeric], *(list(map(category_code, one)) for one in columns[numeric:])], float
        )
        return Contexts(np.arange(len(self._decisions)), values.T.repeat(len(self._world.positions), 0))

    def _count(self, rows: Rows, contexts: Contexts) -> None:
        start, self._offset = self._offset, self._offset + rows.size
        span = batch.Span("events", 0, start, self._offset, self.now, True)
        header = batch.Header("", 1, {"events": 1}, 0, self._world.window, [span])
        rows, spans = rows._replace(serial=np.arange(start, self._offset)), np.zeros(rows.size, np.uint16)
        self._join_batch(batch.Batch(header, self._encoded, rows, spans, batch.NO_ROLES, contexts))

    def _join_batch(self, rows: batch.Batch) -> None:
        self._join.add(self._join.position.offset, rows)
        if step := self._join.settle():
            self.counts.add(*to_counts(step.changes, self._labels).values())
            if step.forwarded:
                until = {0: step.forwarded_until}
                self._join_batch(
                    forwarded_batch("", 1, step.forwarded, until, self._labels).take(slice(None))
                )
