"""The policies that a simulation compares. Each is an experiment definition, and a way to feed it counts."""

from collections import defaultdict
from typing import Any

import numpy as np

from stream_bandit.arrays import Ints
from stream_bandit.counts.columns import CLICKS, IMPRESSIONS
from stream_bandit.counts.table import Counts, pack_keys
from stream_bandit.experiments.definition import Experiment
from stream_bandit.models.fitting import advance, fit
from stream_bandit.models.posterior import Posterior
from stream_bandit.simulation.feed import Clicks, Feed
from stream_bandit.simulation.world import SEGMENT_FIELD
from stream_bandit.times import format_duration


class Learner:
    """As the consumer does: adds up counts, folds them, and fits."""

    def __init__(self, feed: Feed, **fields: Any) -> None:
        world = feed.world
        self.feed = feed
        self.experiment = Experiment.model_validate(
            {
                "name": "simulation",
                "arms": world.arms,
                "window": format_duration(world.window),
                "segment_by": [SEGMENT_FIELD] if world.audiences[0].segment else [],
                **fields,
            }
        )
        self.counts = Counts()
        self.posterior = Posterior.empty()

    def observe(self, step: int, cell: Ints, impressions: Ints, clicks: Clicks) -> None:
        self.counts.add(self.feed.counts(step, cell, impressions, clicks))

    def learn(self, step: int) -> None:
        now = int(self.feed.end_of(step))
        self.counts.fold(now)
        self.posterior = fit(self.experiment, self.counts, now)


class Baseline(Learner):
    """Has no floor. Its posterior depends on totals alone, so `advance` gives what `fit` would, sooner."""

    def __init__(self, feed: Feed, policy: str) -> None:
        super().__init__(feed, policy=policy, floor=0)
        self._unlearned = np.zeros((2, len(feed.cells)))

    def observe(self, step: int, cell: Ints, impressions: Ints, clicks: Clicks) -> None:
        self._unlearned[0, cell] += impressions
        np.add.at(self._unlearned[1], clicks.cell, clicks.number)

    def learn(self, step: int) -> None:
        used = (self._unlearned[0] + self._unlearned[1]).nonzero()[0]
        cells = [self.feed.cells[index] for index in used.tolist()]
        keys = pack_keys(np.array([[0], [1]]), np.arange(len(used)), self.feed.time_of(step)).ravel()
        delta = Counts(cells, [IMPRESSIONS, CLICKS], keys, self._unlearned[:, used].ravel())
        self.posterior = advance(self.experiment, self.posterior, delta)
        self._unlearned[:, used] = 0


class WaitForWindow(Baseline):
    """Textbook Thompson sampling on the impressions whose window has closed."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed, "textbook")
        self._open: defaultdict[int, Ints] = defaultdict(lambda: np.zeros((2, len(feed.cells)), np.int64))
        self._wait = -((feed.world.step - feed.world.step // 2 - feed.world.window) // feed.world.step)

    def observe(self, step: int, cell: Ints, impressions: Ints, clicks: Clicks) -> None:
        self._open[step][0, cell] += impressions
        for clicked, shown_in, _, number in zip(*(part.tolist() for part in clicks), strict=True):
            self._open[shown_in][1, clicked] += number
        self._unlearned += self._open.pop(step - self._wait, 0)


def learner_for(policy: str, feed: Feed) -> Learner:
    if policy == "default":
        return Learner(feed)
    return WaitForWindow(feed) if policy == "wait-for-window" else Baseline(feed, policy)


POLICIES = ("default", "textbook", "wait-for-window", "ucb", "epsilon-greedy", "uniform")
