import csv
import io

import numpy as np
import pytest

from stream_bandit.analysis.report import build_report
from stream_bandit.analysis.spreadsheet import reports_as_csv
from stream_bandit.analysis.terminal import report_as_text, table
from stream_bandit.analysis.totals import totals_of
from stream_bandit.errors import InvalidInput
from stream_bandit.models.fitting import fit
from stream_bandit.times import DAY, HOUR, format_time
from tests.analysis.traffic import MIDNIGHT, added, report_of, shown, stored
from tests.models.counting import NOW, seen
from tests.support.contextual import T, counts_of, events_of


def test_an_arm_that_was_never_shown_does_not_lead_and_has_no_estimate_in_the_table():
    parts = [shown("a", 1000, 10), shown("b", 1000, 30)]
    assert report_of([shown("a", 1000, 0)]).leader is None
    report = report_of(parts, arms=["new", "a", "b"], prior={"alpha": 1, "beta": 9})
    assert max(report.arms, key=lambda arm: arm.p_best).arm == "new"
    assert report.leader == "b"
    lines = report_as_text(report).splitlines()
    assert "Leader: b" in lines
    assert lines[6].split()[:-1] == ["new", "live", "0", "0"]


def test_an_experiment_without_traffic_has_a_report():
    report = report_of([])
    assert [(arm.arm, arm.impressions, arm.rate) for arm in report.arms] == [("a", 0, None), ("b", 0, None)]
    assert [arm.share for arm in report.arms] == pytest.approx([0.5, 0.5], abs=0.05)
    assert (report.winner, report.verdict.reason) == (None, "too_little_traffic")
    assert report.gain_over_even_split is None
    assert report_of([], arms="auto").arms == []


def test_counts_are_exact_and_beliefs_are_the_posteriors():
    report = report_of([shown("a", 100, 90), shown("b", 100, 10)], policy="textbook", floor=0.1)
    a, b = report.arms
    assert (a.impressions, a.clicks, a.rate, report.impressions, report.clicks) == (100, 90, 0.9, 200, 100)
    assert a.mean == pytest.approx(91 / 102)
    assert a.interval[0] < a.mean < a.interval[1]
    assert (a.p_best, b.p_best, a.share, b.share) == pytest.approx((1, 0, 0.95, 0.05))


def test_arms_that_are_not_served_keep_their_counts_and_get_no_share():
    later, earlier = format_time(MIDNIGHT + DAY), format_time(MIDNIGHT)
    arms = ["a", {"name": "b", "paused": True}, {"name": "c", "start": later}, {"name": "d", "end": earlier}]
    parts = [shown("a", 100, 1), shown("b", 100, 50), shown("removed", 100, 60)]
    assert [
        (arm.arm, arm.state, arm.clicks, arm.share, arm.p_best) for arm in report_of(parts, arms=arms).arms
    ] == [
        ("a", "live", 1, 1, 1),
        ("b", "paused", 50, 0, 0),
        ("c", "scheduled", 0, 0, 0),
        ("d", "ended", 0, 0, 0),
        ("removed", "unlisted", 60, 0, 0),
    ]
    archived = report_of(parts, archived=True)
    assert (archived.clicks, {arm.state for arm in archived.arms}) == (111, {"archived"})


def test_automatic_arms_are_live_while_they_have_traffic():
    parts = [shown("old", 10, 1, time=MIDNIGHT - 5 * DAY), shown("new", 10, 1)]
    assert {arm.arm: arm.state for arm in report_of(parts, arms="auto").arms} == {
        "new": "live",
        "old": "idle",
    }


def test_an_arms_share_is_its_mean_over_segments():
    phone, desk = {"segment": "device=phone"}, {"segment": "device=desk"}
    parts = [shown("a", 3000, 900, **phone), shown("b", 3000, 30, **phone)]
    parts += [shown("a", 1000, 10, **desk), shown("b", 1000, 300, **desk)]
    report = report_of(parts, segment_by=["device"], floor=0)
    assert [arm.share for arm in report.arms] == pytest.approx([0.75, 0.25])
    assert [(one.segment, one.clicks, [arm.p_best for arm in one.arms]) for one in report.segments] == [
        ("device=phone", 930, [1, 0]),
        ("device=desk", 310, [0, 1]),
    ]


def test_a_contextual_report_ranks_features_and_averages_shares_over_visitors():
    experiment, rng = stored(features={"device": "categorical", "age": "numeric"}), np.random.default_rng(0)
    arms, on_phone = rng.choice(["a", "b"], 4000), rng.random(4000) < 0.7
    contexts = [{"device": "phone" if phone else "desk", "age": rng.normal()} for phone in on_phone]
    clicks = rng.random(4000) < np.where((arms == "a") == on_phone, 0.4, 0.1)
    counts = counts_of(experiment.definition, events_of(experiment.definition, arms, contexts, clicks))
    report = build_report(experiment, counts, fit(experiment.definition, counts, T + DAY), T + DAY)
    assert [one.feature for one in report.features] == ["device", "age"]
    assert [arm.share for arm in report.arms] == pytest.approx([0.7, 0.3], abs=0.07)
    assert "device" in report_as_text(report)


def test_gains_match_a_calculation_on_paper():
    parts = [shown("a", 9000, 900, 0.9), shown("b", 500, 10, 0.1), shown("b", 500, 10, 0.1, holdout=True)]
    report = report_of(parts)
    even, holdout = report.gain_over_even_split, report.gain_over_holdout
    assert (even.baseline, even.value) == pytest.approx((10_000 * (0.1 + 0.02) / 2, 920 - 600))
    assert (holdout.baseline, holdout.value) == pytest.approx((9500 * 0.02, 910 - 190))
    assert 0 < even.interval[0] < even.value < even.interval[1]


@pytest.mark.parametrize(("reward", "usual", "odd"), [("count", 1, 10_000), ("revenue", 20, 1_000_000)])
def test_one_outsized_reward_is_counted_in_full_and_named(reward, usual, odd):
    parts = [seen("a", 20_000, 0, reward=reward, amounts=[usual] * 800)]
    parts += [seen("b", 20_000, 0, reward=reward, amounts=[usual] * 600 + [odd])]
    report = report_of(parts, NOW, reward=reward)
    assert report.arms[1].reward == 600 * usual + odd and report.arms[0].share > 0.97
    assert [warning.partition(", for b")[0] for warning in report.warnings] == [
        f"One reward of about {odd:,}"
    ]


def test_an_arm_with_no_value_is_named():
    report = report_of([shown("a", 1000, 10), shown("b", 1000, 90)], arms=[{"name": "a", "value": 0.1}, "b"])
    assert report.arms[0].share > 0.99 and report.warnings[0].startswith("No `value` is known for b.")


def test_a_cache_that_serves_one_arm_to_everyone_is_noticed():
    fair = [shown(arm, 50_000, 1000, 0.5, time=MIDNIGHT - DAY) for arm in "ab"]
    assert report_of(fair).warnings == []
    (warning,) = report_of([*fair, shown("b", 300, 6, 0.5)]).warnings
    assert f"From {format_time(MIDNIGHT)}, b was shown 2.00 times as often" in warning


def test_an_arm_that_is_seldom_eligible_is_no_misfit_but_gives_no_gain():
    report = report_of([shown("a", 9000, 90, 1.0), shown("a", 500, 5, 0.5), shown("b", 500, 5, 0.5)])
    (warning,) = report.warnings
    assert report.gain_over_even_split is None and warning.startswith(
        "The gain over an even split is withheld"
    )


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "x;=1", "x\n=1"])
def test_no_csv_cell_is_a_formula(name):
    text = reports_as_csv([report_of([shown(name, 10, 1)], name=name, arms=[name])])
    for separator in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]
    assert next(csv.DictReader(io.StringIO(text)))["arm"].replace("'", "") == name


def test_names_stay_text_in_the_terminal():
    printed = report_as_text(report_of([], name="[/x]", arms=["[bold]a", "\x1b[2J:smile:"]))
    assert all(text in printed for text in ("[/x]", "[bold]a", "\\x1b[2J:smile:"))


def test_columns_line_up_beside_wide_characters():
    assert table(["Arm"], ["Shown"], [("青い", "7"), ("a", "1,000,000")]).splitlines() == [
        "Arm       Shown",
        "---------------",
        "青い          7",
        "a     1,000,000",
    ]


def test_totals_split_at_utc_midnight_however_old():
    parts = [
        shown("a", 5, 1, time=MIDNIGHT - 1),
        shown("a", 7, 2),
        shown("a", 1, 0, time=MIDNIGHT + 23 * HOUR),
    ]
    for now in (MIDNIGHT + DAY, MIDNIGHT + 90 * DAY):
        totals = totals_of("banner", added(parts, now), None, by_day=True)
        assert [(one.day, one.impressions, one.clicks) for one in totals] == [
            ("2024-10-03", 5, 1),
            ("2024-10-04", 8, 2),
        ]
        (since,) = totals_of("banner", added(parts, now), MIDNIGHT, by_day=False)
        assert (since.day, since.impressions) == (None, 8)


def test_days_that_are_no_longer_kept_apart_are_not_passed_off_as_exact():
    counts = added([shown("a", 1, 0, time=MIDNIGHT - day * DAY) for day in range(410)])
    first = totals_of("banner", counts, None, by_day=True)[0]
    assert (first.day, first.impressions) == ("earlier", 10)
    with pytest.raises(InvalidInput, match="only from 2023-09-01"):
        totals_of("banner", counts, MIDNIGHT - 405 * DAY, by_day=True)
