"""Plays a policy against a contextual world. Its events go through the product's own join."""

from typing import Any, Protocol

import msgspec
import numpy as np

from stream_bandit.arrays import Floats, Ints
from stream_bandit.counts.table import Cell, Counts
from stream_bandit.counts.terms import category_code
from stream_bandit.decisions.shares import shares
from stream_bandit.events.features import Features
from stream_bandit.experiments.definition import Experiment
from stream_bandit.join import batch
from stream_bandit.join.changes import to_counts
from stream_bandit.join.contexts import NO_CONTEXTS, Contexts
from stream_bandit.join.labels import Kind, Label, Labels
from stream_bandit.join.partition import JoinState, PartitionJoin
from stream_bandit.join.rows import NO_ROWS, Rows, concatenate
from stream_bandit.models.fitting import fit
from stream_bandit.models.posterior import WHOLE, Posterior
from stream_bandit.simulation.context_worlds import ARMS, CATEGORICAL, NUMERIC, ContextWorld, Visitors
from stream_bandit.simulation.feed import START
from stream_bandit.times import format_duration

_FEATURES = dict.fromkeys(NUMERIC, "numeric") | dict.fromkeys(CATEGORICAL, "categorical")
_CODES = np.array([category_code(value) for value in range(max(CATEGORICAL.values()))], np.float64)
_SETTINGS: dict[str, dict[str, Any]] = {
    "default": {"features": _FEATURES},
    "mixture": {"features": _FEATURES, "model": "mixture"},
    "no-context": {},
    **{name: {"policy": name, "floor": 0} for name in ("textbook", "ucb", "epsilon-greedy", "uniform")},
}
CONTEXT_POLICIES = tuple(_SETTINGS)


class Player(Protocol):
    def choose(self, visitors: Visitors) -> Ints: ...

    def learn(self, visitors: Visitors, arms: Ints, rewards: Floats) -> None: ...


def play_in_context(world: ContextWorld, player: Player, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The expected reward in each step: that lost, and that of the best arm for each visitor."""
    lost, possible = np.zeros((2, world.steps))
    for step in range(world.steps):
        visitors = world.visitors(rng)
        means, arms = world.means(visitors), player.choose(visitors)
        earned = means[np.arange(len(arms)), arms]
        possible[step] = means.max(axis=1).sum()
        lost[step] = possible[step] - earned.sum()
        player.learn(visitors, arms, world.rewards(earned, rng))
    return lost, possible


class ContextLearner:
    """Learns at the end of each step, from the clicks that have arrived by then."""

    def __init__(self, world: ContextWorld, policy: str, rng: np.random.Generator, **fields: Any) -> None:
        self._world, self._rng = world, rng
        self._arms = [f"arm-{index}" for index in range(ARMS)]
        reward = "click" if world.mode_distance is None else "revenue"
        definition = {
            "name": "simulation",
            "arms": self._arms,
            "window": format_duration(world.window),
            "reward": reward,
        }
        self._experiment = Experiment.model_validate(definition | _SETTINGS[policy] | fields)
        shape = Features(_FEATURES).shape if self._experiment.features else None
        shown = Label(Kind.IMPRESSION, world.window, window=world.window, reward=reward, features=shape)
        shown.is_sampled = self._experiment.model == "mixture"
        self._encoded = [msgspec.structs.replace(shown, cell=Cell(arm)).encode() for arm in self._arms]
        self._encoded.append(Label(Kind.CLICK, world.window).encode())
        self._labels = Labels()
        self._join = PartitionJoin(self._labels, JoinState(), {})
        self._counts, self._posterior = Counts(), Posterior.empty()
        self._pending, self._now, self._offset = NO_ROWS, START, 0

    def choose(self, visitors: Visitors) -> Ints:
        count, rng, weights = len(visitors.numbers), self._rng, self._posterior.weights
        if weights is None:
            chances = shares(self._experiment, self._posterior, self._arms, WHOLE, rng, self._now, 1024)
            return rng.choice(ARMS, count, p=chances / chances.sum())
        contexts = zip(_in_own_units(visitors).tolist(), visitors.categories.tolist(), strict=True)
        terms = np.array([weights.terms_of(one + other) for one, other in contexts], np.float32)
        # Scores are linear in the terms, so each term's table serves all visitors, who take one row each.
        tables = np.array([weights.scores(term, self._arms) for term in np.eye(terms.shape[1])])
        drawn = tables.transpose(2, 0, 1)[rng.integers(tables.shape[2], size=count)]
        best = np.einsum("vt,vta->va", terms, drawn).argmax(axis=1)
        return np.where(rng.random(count) < self._experiment.floor, rng.integers(ARMS, size=count), best)

    def learn(self, visitors: Visitors, arms: Ints, rewards: Floats) -> None:
        world, rng, count = self._world, self._rng, len(arms)
        times, zeros = self._now + np.arange(count) * world.step // count, np.zeros(count, np.uint32)
        keys = rng.integers(2**64, size=count, dtype=np.uint64)
        shown = Rows(keys, zeros, arms.astype(np.int32), times, times, np.full(count, np.nan), zeros, times)
        clicked_at = times + (world.median_delay * rng.lognormal(0, 1, count)).astype(np.int64)
        clicks = shown._replace(
            label=np.full(count, ARMS, np.int32), arrival=clicked_at, time=clicked_at, number=rewards
        )
        pending = concatenate([self._pending, clicks.where(rewards > 0)])
        self._now += world.step
        self._pending = pending.where(pending.time >= self._now)

        contexts = NO_CONTEXTS
        if self._experiment.features:
            contexts = Contexts(
                np.arange(count), np.hstack([_in_own_units(visitors), _CODES[visitors.categories]])
            )
        self._count(concatenate([shown, pending.where(pending.time < self._now)]), contexts)
        self._counts.fold(self._now)
        self._posterior = fit(self._experiment, self._counts, self._now)

    def _count(self, rows: Rows, contexts: Contexts) -> None:
        start, self._offset = self._offset, self._offset + rows.size
        span = batch.Span("events", 0, start, self._offset, self._now, True)
        header = batch.Header("", 1, {"events": 1}, 0, self._world.window, [span])
        rows, spans = rows._replace(serial=np.arange(start, self._offset)), np.zeros(rows.size, np.uint16)
        self._join.add(
            self._join.next_offset,
            batch.Batch(header, self._encoded, rows, spans, batch.NONE_COUNTED, contexts),
        )
        if step := self._join.settle():
            self._counts.add(to_counts(step.changes, self._labels)[""])


def _in_own_units(visitors: Visitors) -> Floats:
    means, deviations = np.array(list(NUMERIC.values())).T
    numbers: Floats = means + deviations * visitors.numbers
    return numbers
