"""The rules for all the rows of some units at once: their clicked impressions, and their conversions.

The join by id has counted those impressions and clicks already. This one takes back each that a unit's other rows
change, and adds it again as it should be."""

from bisect import bisect_right
from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from stream_bandit import limits
from stream_bandit.arrays import Bools, Ints, hash_order, run_starts
from stream_bandit.counts.details import arm_key
from stream_bandit.join.bots import excess_clicks
from stream_bandit.join.labels import Kind, Label, Labels, discounted
from stream_bandit.join.rows import NO_ROWS, Keys, Rows, as_details, as_words, concatenate, with_keys_swapped
from stream_bandit.join.rules import (
    Contribution,
    Conversions,
    Credits,
    Resolution,
    Tally,
    credit,
    distinct,
    resolve,
)
from stream_bandit.times import DAY

# The tally of a forwarded row, which has had its own.
UNTALLIED = len(Tally)
_ANY_ARM = -1


def unit_lifetime(lifetime: int, window: int, conversion_window: int) -> int:
    """Long enough to meet a day's other clicks, and a conversion that comes a day after its window has closed."""
    return max(lifetime, DAY + (window + conversion_window) * bool(conversion_window))


def credited_rows(rows: Rows, resolution: Resolution, labels: Labels) -> tuple[Ints, Ints]:
    """From a join by id: the rows that a unit's partition needs, and each one's impression."""
    credits = resolution.contributions[0].clicks
    if credits is None or not rows.words.size:
        return NO_ROWS.serial, NO_ROWS.serial
    shown = credits.impression
    shown = shown[(as_details(rows.words)["unit"][shown] != 0) & ~labels.is_discounted[rows.label[shown]]]
    impression_of_life = np.full(rows.size, -1)
    impression_of_life[resolution.opener[shown]] = shown
    impression = impression_of_life[resolution.opener]
    wanted = ((impression >= 0) & (resolution.tally <= Tally.repeat_rewards)).nonzero()[0]
    return wanted, impression[wanted]


def by_unit(rows: Rows, wanted: Ints, impression: Ints, labels: Labels) -> Rows:
    """The wanted rows, each under its impression's unit, and held as long as that unit's rows need to be."""
    forwarded, details = rows.take(wanted), as_details(rows.words)
    own = details[wanted]
    own["unit"] = details["unit"][impression]
    shown = rows.label[impression]
    times = np.column_stack([labels.lifetime[shown], labels.window[shown], labels.conversion_window[shown]])
    for one in np.unique(times, axis=0):
        these, lifetime = (times == one).all(1), unit_lifetime(*one.tolist())

        def lasting(label: Label, lifetime: int = lifetime) -> Label:
            return replace(label, lifetime=lifetime)

        forwarded.label[these] = labels.changed(forwarded.label[these], lasting)
    # Two units that were given one id must not meet, since they do not always share a partition.
    check = forwarded.check ^ own["unit"].astype(np.uint32)
    return with_keys_swapped(forwarded._replace(check=check, words=as_words(own)))


def resolve_units(rows: Rows, labels: Labels) -> Resolution:
    """Rows with one key must be next to each other."""
    is_conversion = labels.kind[rows.label] == Kind.CONVERSION
    tally = np.where(is_conversion, Tally.duplicates, UNTALLIED).astype(np.int8)
    closes = rows.arrival + labels.held_for[rows.label]
    unit = run_starts(rows.key).cumsum() - 1
    is_flooded = np.bincount(unit, is_conversion)[unit] > limits.CONVERSIONS_PER_UNIT
    conversions = distinct(rows, is_conversion.nonzero()[0], unit, limits.CONVERSIONS_PER_UNIT)
    tally[conversions] = Tally.waiting_conversions
    resolution = Resolution(tally, closes, tally == Tally.duplicates, is_flooded, np.arange(rows.size), [])
    if is_conversion.all():
        return resolution

    # 1. The clicks, as the join by id credited them. A row that was forwarded twice is a copy.
    by_id = with_keys_swapped(rows)
    places = (~is_conversion).nonzero()[0]
    places = places[hash_order(by_id.key[places])]
    of_ids = resolve(by_id.take(places), labels)
    closes[places], resolution.is_copy[places] = of_ids.closes, of_ids.is_copy
    if (clicks := of_ids.contributions[0].clicks) is None:
        return resolution
    shown = places[clicks.impression]
    clicks, label = clicks._replace(impression=shown), rows.label[shown]
    time, experiment = rows.time[shown] + clicks.delay, labels.generation_of_cell[labels.cell[label]]

    # 2. Those past what their unit may teach, and those that led to conversions.
    name = by_id.key[shown]
    is_excess = excess_clicks(
        rows.key[shown], experiment, labels.arm_key[label], time, rows.number[shown], name
    )
    credited, click = _last_clicks(rows, conversions, shown, time, experiment, name, labels)
    tally[credited], is_changed = Tally.conversions, is_excess.copy()
    is_changed[click] = True
    if not is_changed.any():
        return resolution

    # 3. Each is counted afresh. An excess click goes to a discounted twin of its impression, which itself stays as
    # unclicked: taking it out would leave the clicked arm short of its share of impressions.
    twins = by_id.take(shown[is_excess])
    final = concatenate([by_id, twins._replace(label=labels.changed(twins.label, discounted))])
    taker = shown.copy()
    taker[is_excess] = rows.size + np.arange(twins.size)
    converted, changed = _converted(final, credited, taker[click], labels), shown[is_changed]
    before, after = clicks.take(is_changed), clicks._replace(impression=taker).take(is_changed)
    resolution.contributions.append(Contribution(by_id, changed, before, sign=-1))
    resolution.contributions.append(Contribution(final, changed, after, converted))
    return resolution


def _last_clicks(
    rows: Rows, conversions: Ints, shown: Ints, time: Ints, experiment: Ints, name: Keys, labels: Labels
) -> tuple[Ints, Ints]:
    """Pairs of a conversion's row and the index of the click that takes it, one for each experiment that has one."""
    label, unit = rows.label[shown], rows.key[shown]
    window = labels.conversion_window[label]
    may_take: Bools = (window > 0) & np.isin(unit, rows.key[conversions])
    order = may_take.nonzero()[0]
    order = order[np.lexsort((name[order], time[order]))]

    # By unit, experiment and arm: the ranks of its clicks, in order of time.
    histories: dict[int, dict[int, dict[int, list[int]]]] = defaultdict(lambda: defaultdict(dict))
    columns = (column[order].tolist() for column in (unit, experiment, labels.arm_key[label]))
    for rank, (own_unit, own_experiment, arm) in enumerate(zip(*columns, strict=True)):
        for taker in (arm, _ANY_ARM):
            histories[own_unit][own_experiment].setdefault(taker, []).append(rank)

    times, ends, pairs = time[order].tolist(), (time + window)[order].tolist(), []
    fields = (column[conversions].tolist() for column in (rows.key, rows.time, rows.label))
    for row, own_unit, moment, own_label in zip(conversions.tolist(), *fields, strict=True):
        named = labels[own_label].arms
        arms = [_ANY_ARM] if named is None else list(map(arm_key, named))
        for by_arm in histories.get(own_unit, {}).values():
            last = -1
            for history in filter(None, map(by_arm.get, arms)):
                if before := bisect_right(history, moment, key=times.__getitem__):
                    last = max(last, history[before - 1])
            if last >= 0 and moment <= ends[last]:
                pairs.append((row, last))
    credited, rank_of_click = np.array(pairs, np.int64).reshape(-1, 2).T
    return credited, order[rank_of_click]


def _converted(rows: Rows, conversions: Ints, shown: Ints, labels: Labels) -> Conversions | None:
    if not len(shown):
        return None
    order = shown.argsort(kind="stable")
    conversions, shown = conversions[order], shown[order]
    credits: Credits = credit(rows, conversions, shown, labels.reward[rows.label[shown]], labels)[1]
    firsts = run_starts(shown).nonzero()[0]
    value = np.add.reduceat(np.nan_to_num(rows.number[conversions]), firsts)
    return Conversions(credits, np.diff(firsts, append=len(shown)).astype(np.float64), value)
