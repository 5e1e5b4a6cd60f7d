"""What retires, and that totals, gains and learning come out as they did before."""

import numpy as np
import pytest
from msgspec.structs import astuple

from stream_bandit import limits
from stream_bandit.analysis.report import abridged, build_report
from stream_bandit.analysis.totals import totals_of
from stream_bandit.counts import columns, early_days
from stream_bandit.counts.details import DETAILS, arm_key
from stream_bandit.counts.pairs import FIELD, Pairs
from stream_bandit.counts.retirement import RETIRED, of_arms
from stream_bandit.counts.table import OTHER, Counts
from stream_bandit.experiments.retirement import retire_idle
from stream_bandit.models.fitting import fit
from stream_bandit.times import DAY, HOUR, format_time
from tests.analysis.traffic import MIDNIGHT, added, shown, stored

AUTO = stored(arms="auto")


def day(number):
    return MIDNIGHT + number * DAY


def every_day(arm, days, impressions=100, clicks=5, **more):
    return [shown(arm, impressions, clicks, time=day(number), **more) for number in days]


def names(counts, kind="arm"):
    return {getattr(cell, kind) for cell in counts.cells}


def report(experiment, counts, retired=None):
    now = counts.folded_at
    return build_report(experiment, counts, fit(experiment.definition, of_arms(counts), now), now, retired)


def test_an_arm_retires_after_seven_whole_days_of_others_traffic():
    parts = [*every_day("weekly", [13]), *every_day("gone", [12]), *every_day("steady", range(21))]
    staying, retired = retire_idle(AUTO.definition, added(parts, day(20)))
    assert (names(staying), names(retired)) == ({"weekly", "steady", RETIRED}, {"gone"})
    assert retire_idle(AUTO.definition, staying) == (staying, None)


def test_nothing_retires_while_all_is_switched_off_or_a_window_is_open():
    parts = [*every_day("first", [0]), *every_day("second", [1, 2, 300])]
    assert retire_idle(AUTO.definition, added(parts, day(300)))[1] is None
    counts = added([*every_day("gone", [0]), *every_day("steady", range(21))], day(20))
    assert retire_idle(stored(arms="auto", window="30d").definition, counts)[1] is None


def test_a_live_listed_arm_stays_and_a_paused_one_keeps_its_row():
    experiment = stored(arms=["a", "rare", {"name": "off", "paused": True}])
    parts = [*every_day("a", range(20)), *every_day("rare", [0]), *every_day("off", [0], 70, 7)]
    staying, retired = retire_idle(experiment.definition, added(parts, day(20)))
    assert names(retired) == {"off"}
    rows = [(arm.arm, arm.state, arm.impressions) for arm in report(experiment, staying, retired).arms]
    assert rows == [("a", "live", 2000), ("rare", "live", 100), ("off", "paused", 70)]


def test_daily_totals_are_unchanged_beyond_the_days_that_are_kept():
    parts = [
        part for start in range(0, 450, 30) for part in every_day(f"ad-{start}", range(start, start + 40))
    ]
    counts = added(parts[:300], day(230))
    counts, retired = retire_idle(AUTO.definition, counts)
    counts.add(*parts[300:])
    counts.fold(day(460))
    counts, more = retire_idle(AUTO.definition, counts)
    retired.add(more)
    assert totals_of("e", counts, None, True, retired) == totals_of("e", added(parts, day(460)), None, True)


@pytest.mark.parametrize("eligible", [4, 2])
def test_the_gain_over_an_even_split_is_given_or_withheld_as_before(eligible):
    """Four arms run at a time. With two of them in each request, and no digest, the gain is not known."""
    parts = []
    for number in range(40):
        for place, (share, rate) in enumerate([(0.7, 0.1), (0.1, 0.02), (0.1, 0.02), (0.1, 0.02)]):
            impressions, propensity = 100_000 * share, min(share * 4 / eligible, 1)
            parts += every_day(
                f"{number // 10}-{place}", [number], impressions, impressions * rate, propensity=propensity
            )
    counts = added(parts, day(40))
    staying, retired = retire_idle(AUTO.definition, counts)
    before, after = report(AUTO, counts), report(AUTO, staying, retired)
    assert len(names(retired)) == 12
    assert (before.gain_over_even_split is None) == (eligible == 2)
    assert (after.warnings, after.winner) == (before.warnings, before.winner)
    if eligible == 4:
        assert after.gain_over_even_split.value == pytest.approx(before.gain_over_even_split.value)
        assert after.gain_over_even_split.interval == pytest.approx(before.gain_over_even_split.interval)


def test_idle_segments_merge_and_the_largest_idle_placements_keep_their_levels():
    parts = every_day("a", range(20), segment="s=live", placement="live")
    for number in range(1, 41):
        parts += every_day("a", [0], 10 * number, segment=f"s={number}", placement=str(number))
    counts = added(parts, day(20))
    staying, retired = retire_idle(AUTO.definition, counts)
    assert names(staying, "segment") == {"s=live", OTHER} and retired is None
    assert names(staying, "placement") == {"live", OTHER, *map(str, range(25, 41))}
    for column in counts.columns:
        assert staying.total(column).sum() == counts.total(column).sum()


def test_of_far_too_many_placements_the_busiest_stay():
    parts = [shown("a", number + 1, 0, placement=str(number)) for number in range(3 * limits.PLACEMENTS)]
    staying, _ = retire_idle(AUTO.definition, added(parts))
    busiest = map(str, range(2 * limits.PLACEMENTS, 3 * limits.PLACEMENTS))
    assert names(staying, "placement") == {OTHER, *busiest}


@pytest.mark.parametrize(
    "excluded", [[], [{"start": format_time(day(10) + 6 * HOUR), "end": format_time(day(20))}]]
)
def test_a_large_experiment_merges_its_early_days_and_keeps_their_totals_and_evidence(monkeypatch, excluded):
    monkeypatch.setattr(early_days, "_MOST_SUMS", 100)
    experiment = stored(arms="auto", excluded=excluded)
    counts, whole, kept = Counts(), Counts(), Counts()
    for number in range(120):
        runs = {"a": 120, "b": 120, "gone": 70}
        for arm in (arm for arm, days in runs.items() if number < days):
            impressions = 2000 if number < 30 else 20
            clicks = impressions * (
                0.5 if excluded and 10 <= number < 20 and arm == "a" else 0.05 + 0.05 * (arm == "b")
            )
            for table in (counts, whole):
                table.add(shown(arm, impressions, clicks, time=day(number) + 12 * HOUR, reward=0.1))
                table.fold(day(number + 1), experiment.definition.exclusion_edges)
        counts, totals = retire_idle(experiment.definition, counts)
        kept.add(totals or Counts())

    assert len(set(counts.column(columns.IMPRESSIONS).start)) == early_days.FEWEST_DAYS + 1 + 2 * len(
        excluded
    )
    for since, by_day in (None, True), (day(5), False):
        found, true = totals_of("e", counts, since, by_day, kept), totals_of("e", whole, since, by_day)
        assert [astuple(one)[:5] for one in found] == [astuple(one)[:5] for one in true]
        assert [one.reward for one in found] == pytest.approx([one.reward for one in true])
    merged, apart = report(experiment, counts, kept).arms, report(experiment, whole).arms
    assert [(arm.impressions, arm.clicks) for arm in merged] == [
        (arm.impressions, arm.clicks) for arm in apart
    ]
    for one, other in zip(merged[:2], apart, strict=False):
        assert one.interval == pytest.approx(other.interval, rel=0.03)


def wins(arm, rival, clicks, time):
    details, ones = np.zeros(clicks, DETAILS), np.ones(clicks)
    details["rival"] = arm_key(rival)
    keys = np.full(clicks, arm_key(arm))
    return Pairs.of(keys, 0 * keys, np.full(clicks, time), details, ones, ones, ones)


def test_arms_that_met_only_a_retired_one_are_still_told_apart():
    """`lucky` has the better pooled rate, but lost to the arm that `good` beat."""
    parts = [*every_day("gone", [0], 20_000, 1000), *every_day("good", [0], 20_000, 900)]
    parts += [*every_day("lucky", [0], 20_000, 1500), *every_day("good", range(1, 20), 20, 1)]
    counts = added([*parts, *every_day("lucky", range(1, 20), 20, 1)], day(20))
    met = ("good", "gone", 800), ("gone", "good", 300), ("lucky", "gone", 300), ("gone", "lucky", 700)
    counts.pairs = Pairs.joined([wins(*one, day(0)) for one in met]).folded(day(20))
    staying, _ = retire_idle(AUTO.definition, counts)
    assert {*staying.pairs.shown, *staying.pairs.rival} == {FIELD, arm_key("good"), arm_key("lucky")}
    good, lucky = (
        fit(AUTO.definition, of_arms(staying), day(20)).estimates(AUTO.definition, ["good", "lucky"], "").mean
    )
    assert good > lucky


def test_an_arm_without_a_place_gathers_no_losses():
    counts = added([shown("a", 100, 20), shown("b", 100, 20), shown(OTHER, 100, 20)])
    counts.pairs = Pairs.joined([wins("a", "b", 3, MIDNIGHT), wins("a", "waiting", 17, MIDNIGHT)])
    assert set(retire_idle(AUTO.definition, counts)[0].pairs.rival) == {arm_key("b")}


def test_an_abridged_report_still_adds_up():
    parts = [*every_day("steady", range(20)), *(shown(f"ad-{n}", n + 10, n % 7) for n in range(100))]
    counts = added(parts, day(20))
    short = abridged(report(AUTO, *retire_idle(AUTO.definition, counts)))
    assert [arm.arm for arm in short.arms[:2] + short.arms[-1:]] == ["steady", "ad-99", "(80 more)"]
    assert sum(arm.clicks for arm in short.arms) == short.clicks == counts.total(columns.CLICKS).sum()
