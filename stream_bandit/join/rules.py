"""The counting rules, applied to all the rows of some ids at once. The order of the rows does not matter."""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_bandit import limits
from stream_bandit.arrays import Bools, Floats, Ints, ranks, run_starts
from stream_bandit.join.labels import REWARD_NAMES, Kind, Labels, step_of
from stream_bandit.join.rows import Rows
from stream_bandit.rewards import REWARDS


class Tally(IntEnum):
    impressions = 0
    clicks = 1
    repeat_rewards = 2
    duplicates = 3
    late_clicks = 4
    waiting_clicks = 5
    unmatched_clicks = 6
    ignored = 7
    dead_letters = 8
    conversions = 9
    waiting_conversions = 10
    unmatched_conversions = 11


# What a waiting row becomes, once its wait is over.
UNMATCHED = {
    Tally.waiting_clicks: Tally.unmatched_clicks,
    Tally.waiting_conversions: Tally.unmatched_conversions,
}


class Credits(NamedTuple):
    """One entry for each impression that has a credited click."""

    impression: Ints
    delay: Ints
    reward: Floats
    # The label of the click that stands, which names its outcome; -1 if it did not fit the experiment.
    outcome: Ints
    misfits: Floats

    def take(self, wanted: Bools | Ints) -> Credits:
        return Credits._make(column[wanted] for column in self)


class Conversions(NamedTuple):
    """What each of the impressions in `credits` has had."""

    credits: Credits
    number: Floats
    value: Floats


class Contribution(NamedTuple):
    """Some impressions among `rows`, to be added to the counts or taken from them, with what they led to."""

    rows: Rows
    impressions: Ints
    clicks: Credits | None
    conversions: Conversions | None = None
    sign: int = 1


class Resolution(NamedTuple):
    # A row whose wait is over is still given as waiting here.
    tally: NDArray[np.int8]
    # When the row is forgotten.
    closes: Ints
    # A copy of another row or a click past the limit, which can change nothing that the others do not.
    is_copy: Bools
    # Its id has more rows than it may have clicks.
    is_flooded: Bools
    # The first row of its life.
    opener: Ints
    contributions: list[Contribution]


_ADDS = np.array([REWARDS[name].repeats == "add" for name in REWARD_NAMES])
_REPEATS = np.array([REWARDS[name].repeats != "duplicate" for name in REWARD_NAMES])
_CLICK = REWARD_NAMES.index("click")


def resolve(rows: Rows, labels: Labels) -> Resolution:
    """Rows with one key must be next to each other."""
    is_click = labels.kind[rows.label] == Kind.CLICK
    tally = is_click * np.int8(Tally.waiting_clicks)
    closes, opener = rows.arrival + labels.held_for[rows.label], np.arange(rows.size)
    is_copy, is_flooded = np.zeros((2, rows.size), np.bool_)
    credits = None

    # Most ids have one row, and are done. Sorting the others is the costly part.
    alone = run_starts(rows.key)
    alone[:-1] &= alone[1:].copy()
    shared = (~alone).nonzero()[0]
    if len(shared):
        keys = rows.serial, rows.arrival, rows.check, rows.key
        shared = shared[np.lexsort([column[shared] for column in keys])]
        sharing = rows.take(shared)
        life = _openers(sharing, sharing.arrival + labels.lifetime[sharing.label])
        opener[shared], closes[shared] = shared[life], closes[shared[life]]
        tally[shared], copies, credits = _resolve_lives(sharing, life, is_click[shared], labels)
        is_copy[shared] = copies & (life != np.arange(len(shared)))
        is_flooded[shared] = np.bincount(life)[life] > limits.CLICKS_PER_IMPRESSION + 1
        if credits is not None:
            credits = credits._replace(impression=shared[credits.impression])

    counted = Contribution(rows, (tally == Tally.impressions).nonzero()[0], credits)
    return Resolution(tally, closes, is_copy, is_flooded, opener, [counted])


def wait_ends(rows: Rows, openers: Ints, labels: Labels) -> Ints:
    wait = labels.wait[rows.label[openers]]
    step = np.maximum(step_of(wait), 1)
    ends: Ints = -((-rows.arrival[openers] - wait) // step) * step
    return ends


def _openers(rows: Rows, deadlines: Ints) -> Ints:
    """For rows in order of id and arrival, the first row of each one's life.

    A life of an id lasts until its first row's deadline. A row that arrives later begins another (rule 3).
    """
    opens = run_starts(rows.key) | run_starts(rows.check)
    while True:
        opener: Ints = np.maximum.accumulate(np.arange(rows.size) * opens)
        beyond = rows.arrival > deadlines[opener]
        if not beyond.any():
            return opener
        opens |= beyond & run_starts(beyond)


def _resolve_lives(
    rows: Rows, life: Ints, is_click: Bools, labels: Labels
) -> tuple[NDArray[np.int8], Bools, Credits | None]:
    tally = np.full(rows.size, Tally.duplicates, np.int8)

    # Rule 1: of a life's impressions the first to arrive stands, and of a click's copies the earliest stamped.
    impressions = (~is_click).nonzero()[0]
    impressions = impressions[run_starts(life[impressions])]
    tally[impressions] = Tally.impressions
    clicks = distinct(rows, is_click.nonzero()[0], life, limits.CLICKS_PER_IMPRESSION)
    tally[clicks] = Tally.waiting_clicks
    is_copy = tally == Tally.duplicates

    # Rule 2: a click is credited if it is stamped at most one window after its impression.
    impression_of_life = np.full(rows.size, -1)
    impression_of_life[life[impressions]] = impressions
    shown = impression_of_life[life[clicks]]
    clicks, shown = clicks[shown >= 0], shown[shown >= 0]
    tally[clicks] = Tally.late_clicks
    in_window = rows.time[clicks] - rows.time[shown] <= labels.window[rows.label[shown]]
    if not in_window.any():
        return tally, is_copy, None
    clicks, shown = clicks[in_window], shown[in_window]
    label = rows.label[shown]
    reward = np.where(labels.is_paid_by_conversions[label], _CLICK, labels.reward[label])
    tally[clicks], credits = credit(rows, clicks, shown, reward, labels)
    return tally, is_copy, credits


def distinct(rows: Rows, events: Ints, life: Ints, most: int) -> Ints:
    """The earliest stamped copy of each event, by life. Of too many, the earliest stamped stay, since every new row
    costs as much as its key holds."""
    events = events[np.lexsort((rows.time[events], rows.event[events], life[events]))]
    events = events[run_starts(life[events]) | run_starts(rows.event[events])]
    if len(events) <= most:
        return events
    if (rank := ranks(life[events])).max() < most:
        return events
    by_time = np.lexsort((rows.time[events], life[events]))
    return events[np.sort(by_time[rank < most])]


def credit(
    rows: Rows, clicks: Ints, shown: Ints, reward: Ints, labels: Labels
) -> tuple[NDArray[np.int8], Credits]:
    """Rule 4: how an impression's clicks in the window combine. `shown` is each click's impression, in order."""
    adds = _ADDS[reward]
    worth = _worth(rows, clicks, shown, reward, labels)
    misfit = np.isnan(worth)
    worth[misfit] = 0.0

    # Each impression's clicks, led by the one that stands if only one does.
    order = np.lexsort((rows.time[clicks], np.where(adds, 0.0, -worth), misfit, shown))
    leads = run_starts(shown)
    firsts = leads.nonzero()[0]
    clicks, worth, misfit = clicks[order], worth[order], misfit[order]

    # Only an event id shows that a second purchase is another one, so of those without, one counts.
    counts = leads | _REPEATS[reward]
    nameless = (adds & (rows.event[clicks] % 2 == 0)).nonzero()[0]
    counts[nameless] = run_starts(shown[nameless])

    tally = np.empty(len(clicks), np.int8)
    tally[order] = np.where(leads, Tally.clicks, np.where(counts, Tally.repeat_rewards, Tally.duplicates))
    return tally, Credits(
        impression=shown[firsts],
        delay=np.minimum.reduceat(rows.time[clicks], firsts) - rows.time[shown[firsts]],
        reward=np.add.reduceat(worth * (leads | (adds & counts)), firsts),
        outcome=np.where(misfit[firsts], -1, rows.label[clicks[firsts]]),
        misfits=np.add.reduceat((misfit & counts).astype(np.float64), firsts),
    )


def _worth(rows: Rows, clicks: Ints, shown: Ints, reward: Ints, labels: Labels) -> Floats:
    worth = np.empty(len(clicks))
    for number in np.bincount(reward).nonzero()[0].tolist():
        these = (reward == number).nonzero()[0]
        model = REWARDS[REWARD_NAMES[number]]
        outcome_values = np.full(len(these), np.nan)
        if model.repeats == "best":
            pairs = zip(rows.label[shown[these]].tolist(), rows.label[clicks[these]].tolist(), strict=True)
            label = cache(labels.__getitem__)
            outcome_values[:] = [
                label(one).outcomes.get(label(other).outcome, np.nan) for one, other in pairs
            ]
        worth[these] = model.worth(rows.number[clicks[these]], outcome_values)
    return worth
