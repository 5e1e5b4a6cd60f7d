"""Every experiment's health and winner, worked out a few at a time, so that a thousand do not hold up a page."""

import functools
import logging
import time
from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from stream_bandit import times
from stream_bandit.analysis.propensities import propensity_warning
from stream_bandit.analysis.report import arm_states
from stream_bandit.analysis.rounds import Rounds, rounds_of
from stream_bandit.analysis.verdict import standing_verdict
from stream_bandit.counts import columns
from stream_bandit.counts.table import Counts, unpack_keys
from stream_bandit.dashboard.series import traffic_of
from stream_bandit.experiments.definition import StoredExperiment
from stream_bandit.experiments.retirement import retire_idle
from stream_bandit.experiments.unlisted import unlisted_warning
from stream_bandit.models.observations import teaching
from stream_bandit.store.connection import Store
from stream_bandit.store.counts import read_counts
from stream_bandit.store.crowding import read_crowded
from stream_bandit.store.experiments import watch_experiments
from stream_bandit.times import HOUR

# So many impressions without one click point to the click stream, not to the arms.
_SUSPICIOUS = 5000
# Where clicks are rare it takes more: enough to have brought this many.
_MISSING_CLICKS = 20
_FRESH_SECONDS = 10
_STEP_SECONDS = 0.2
_READ_TOGETHER = 8

_log = logging.getLogger("stream_bandit.dashboard")

Health = Literal[
    "archived",
    "ended",
    "scheduled",
    "no_live_arms",
    "unlisted",
    "waiting",
    "quiet",
    "no_clicks",
    "crowded",
    "misfit",
    "frozen",
    "healthy",
]
# Those that someone should look into.
TROUBLES: tuple[Health, ...] = ("no_live_arms", "unlisted", "no_clicks", "crowded", "misfit")


class Checkup(Struct):
    health: Health
    winner: str | None
    live_arms: int


class HealthChecker:
    """For one thread. `checkups` lacks the experiments that it has not come to yet."""

    def __init__(self, store: Store) -> None:
        self.checkups: dict[str, Checkup] = {}
        self._store = store
        self._definitions = watch_experiments(store)
        self._checked_at: dict[str, float] = {}

    def read_definitions(self) -> dict[str, StoredExperiment]:
        for name in self._definitions.refresh():
            self._checked_at.pop(name, None)
            if name not in self._definitions.current:
                self.checkups.pop(name, None)
        return self._definitions.current

    def note(self, name: str, checkup: Checkup) -> None:
        self.checkups[name], self._checked_at[name] = checkup, time.monotonic()

    def step(self) -> None:
        """Checks those that changed, then those that have waited longest, for a fifth of a second or so."""
        began, now = time.monotonic(), times.now()
        due = [
            stored
            for name, stored in self.read_definitions().items()
            if name not in self._checked_at
            or (not stored.archived and began - self._checked_at[name] > _FRESH_SECONDS)
        ]
        due.sort(key=lambda stored: self._checked_at.get(stored.definition.name, 0.0))
        crowded = read_crowded(self._store, now)
        while due and time.monotonic() - began < _STEP_SECONDS:
            some, due = due[:_READ_TOGETHER], due[_READ_TOGETHER:]
            for stored, counts in zip(some, read_counts(self._store, some), strict=True):
                self._check(stored, counts, now, stored.generation in crowded)

    def _check(self, stored: StoredExperiment, counts: Counts, now: int, is_crowded: bool) -> None:
        name = stored.definition.name
        self._checked_at[name] = time.monotonic()
        try:
            self.checkups[name] = checkup_of(
                stored, retire_idle(stored.definition, counts)[0], now, is_crowded
            )
        except Exception:
            # One that cannot be judged must not hide the health of the others.
            self.checkups.pop(name, None)
            _log.exception("an experiment's health could not be worked out", extra={"experiment": name})


checker_of = functools.cache(HealthChecker)


def read_checkups(store: Store) -> dict[str, Checkup]:
    checker_of(store).step()
    return checker_of(store).checkups


def checkup_of(stored: StoredExperiment, counts: Counts, now: int, is_crowded: bool = False) -> Checkup:
    experiment, states = stored.definition, arm_states(stored, counts, now)
    live = [arm for arm, state in states.items() if state == "live"]
    taught, idle = teaching(experiment, counts), why_idle(stored, states.values())
    rounds = rounds_of(experiment, taught)
    findings: dict[Health, object] = {
        "archived": stored.archived,
        idle or "no_live_arms": idle,
        "unlisted": unlisted_warning(experiment, counts),
        "waiting": not counts.column(columns.IMPRESSIONS).value.any(),
        "quiet": not traffic_of(counts, now, HOUR, 1).any(),
        "no_clicks": _have_clicks_stopped(
            counts, rounds if taught is counts else rounds_of(experiment, counts)
        ),
        "crowded": is_crowded,
        "misfit": propensity_warning(rounds_of(experiment, _since(taught, now - HOUR))),
        "frozen": experiment.frozen,
        "healthy": True,
    }
    health = next(health for health, found in findings.items() if found)
    return Checkup(health, standing_verdict(experiment, taught, rounds, live).winner, len(live))


def why_idle(stored: StoredExperiment, states: Collection[str]) -> Health | None:
    """Why it has no arm to serve, if it has none."""
    if stored.archived or stored.definition.auto_arms or "live" in states:
        return None
    return "scheduled" if "scheduled" in states else "ended" if "ended" in states else "no_live_arms"


def _have_clicks_stopped(counts: Counts, rounds: Rounds) -> bool:
    """Judged by the impressions since the last one that was clicked, once their windows have closed."""
    clicks = counts.column(columns.CLICKS)
    is_since = rounds.start > clicks.start[clicks.value > 0].max(initial=-1)
    shown = rounds.by_round(rounds.impressions)
    unclicked = shown @ (is_since & rounds.closed)
    per_click = float(shown @ ~is_since) / max(float(clicks.value.sum()), 1)
    return bool(unclicked >= max(_SUSPICIOUS, _MISSING_CLICKS * per_click))


def _since(counts: Counts, moment: int) -> Counts:
    is_since = unpack_keys(counts.keys)[2] >= moment
    return Counts(
        counts.cells, counts.columns, counts.keys[is_since], counts.values[is_since], counts.folded_at
    )
