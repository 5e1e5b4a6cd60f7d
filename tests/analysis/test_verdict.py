import numpy as np
import pytest

from benchmarks.verdicts import SCENARIOS, first_winners
from stream_bandit.times import DAY, HOUR, MINUTE, format_time
from tests.analysis.traffic import MIDNIGHT, report_of, shown

CLEAR = [shown("a", 10_000, 400, 0.5), shown("b", 10_000, 200, 0.5)]


def verdict_of(parts, **options):
    return report_of(parts, **options).verdict


def test_a_clear_lead_wins_once_its_window_has_closed():
    assert verdict_of(CLEAR, now=MIDNIGHT + 29 * MINUTE).reason == "too_little_traffic"
    verdict = verdict_of(CLEAR)
    assert (verdict.winner, verdict.ruled_out, verdict.reason) == ("a", ["b"], None)


def test_an_arm_whose_clicks_come_later_is_not_ruled_out_meanwhile():
    closed = [shown(arm, 10_000, 200, 0.5, time=MIDNIGHT - DAY) for arm in "ab"]
    verdict = verdict_of([*closed, shown("a", 50_000, 1000, 0.5), shown("b", 50_000, 0, 0.5)], window="6h")
    assert (verdict.winner, verdict.ruled_out) == (None, [])


def test_only_a_live_arm_wins_and_the_beaten_are_named():
    parts = [shown(arm, 10_000, clicks, 1 / 3) for arm, clicks in {"a": 600, "b": 590, "c": 200}.items()]
    open_race = verdict_of(parts, arms=["a", "b", "c"])
    assert (open_race.winner, open_race.ruled_out, open_race.reason) == (None, ["c"], "too_little_traffic")
    assert verdict_of(parts, arms=[{"name": "a", "paused": True}, "b", "c"]).winner == "b"
    assert verdict_of(parts, arms=["a", "b", "c", "new"]).winner is None


def test_a_winner_outlasts_its_experiment_but_not_its_own_pause():
    def arms(**fields):
        return [{"name": name, **fields.get(name, {})} for name in "abc"]

    ended, paused = {"end": format_time(MIDNIGHT + HOUR)}, {"paused": True}
    replaced = [*CLEAR, shown("c", 10, 1, 0.5, time=MIDNIGHT - 9 * DAY)]
    assert verdict_of(replaced, arms=arms(a=ended, b=ended, c=ended)).winner == "a"
    assert verdict_of(replaced, arms=arms(b=paused, c=paused)).winner == "a"
    assert verdict_of([*CLEAR, shown("c", 10, 1, 0.5)], arms=arms(c=paused), archived=True).winner == "a"
    assert verdict_of(CLEAR, arms=arms(a=paused, c=paused)).winner is None
    assert verdict_of([shown(arm, 10_000, 300, 0.5) for arm in "ab"], archived=True).winner is None


def test_values_decide_among_arms_that_have_them():
    assert verdict_of(CLEAR, arms=[{"name": "a", "value": 0.1}, {"name": "b", "value": 0.5}]).winner == "b"


def test_the_unit_of_revenue_does_not_matter():
    for unit in (0.001, 1000):
        clear, close = (
            [shown("a", 10_000, clicks, 0.5, reward=unit), shown("b", 10_000, 200, 0.5, reward=unit)]
            for clicks in (400, 230)
        )
        assert (verdict_of(clear, reward="revenue").winner, verdict_of(close, reward="revenue").winner) == (
            "a",
            None,
        )


def test_a_rare_arm_without_clicks_is_not_ruled_out():
    verdict = verdict_of([shown("a", 99_900, 1998, 0.999), shown("b", 100, 0, 0.001)], floor=0.002)
    assert (verdict.winner, verdict.ruled_out, verdict.reason) == (None, [], "low_floor")


def test_impressions_without_propensities_train_the_model_but_give_no_verdict():
    report = report_of([shown("a", 10_000, 400), shown("b", 10_000, 200)])
    assert (report.winner, report.verdict.reason, report.arms[0].p_best) == (None, "missing_propensities", 1)


@pytest.mark.parametrize("apart", [{"time": MIDNIGHT + HOUR}, {"placement": "footer"}])
def test_arms_that_never_met_did_not_compete(apart):
    verdict = verdict_of([shown("a", 10_000, 400, 1.0), shown("b", 10_000, 200, 1.0, **apart)])
    assert (verdict.winner, verdict.reason) == (None, "arms_did_not_compete")


@pytest.mark.parametrize("age", [DAY, 30 * DAY])
def test_an_arm_that_missed_the_good_hours_is_not_beaten_when_buckets_grow_to_days(age):
    morning = shown("a", 200_000, 8000, 1.0, time=MIDNIGHT + 9 * HOUR)
    evening = [shown(arm, 100_000, 1000, 0.5, time=MIDNIGHT + 20 * HOUR) for arm in "ab"]
    assert verdict_of([morning, *evening], now=MIDNIGHT + age).ruled_out == []


def test_excluded_periods_do_not_count():
    period = {"start": format_time(MIDNIGHT), "end": format_time(MIDNIGHT + HOUR)}
    assert verdict_of(CLEAR, excluded=[period]).winner is None


@pytest.mark.parametrize(
    "name", [name for name in SCENARIOS if name.startswith("2 identical") and "swings" in name]
)
def test_identical_arms_checked_hourly_get_no_winner(name):
    assert first_winners(SCENARIOS[name], runs=5) == []


def test_a_real_lift_is_found():
    found = first_winners(SCENARIOS["10 arms, 20% lift, floor 0.2"], runs=5)
    assert len(found) >= 4
    assert {arm for _, arm in found} == {"arm-0"}


def test_the_interval_of_the_gain_covers_the_truth():
    rng, covered = np.random.default_rng(1), 0
    for _ in range(100):
        sizes = rng.multinomial(20_000, [0.98, 0.02])
        clicks = rng.binomial(sizes, [0.03, 0.02])
        parts = [shown("a", sizes[0], clicks[0], 0.98), shown("b", sizes[1], clicks[1], 0.02)]
        low, high = report_of(parts, policy="uniform").gain_over_even_split.interval
        covered += low <= 20_000 * (0.98 * 0.03 + 0.02 * 0.02 - 0.025) <= high
    assert covered >= 92


@pytest.mark.parametrize("propensity", [1e-4, 1e-6, 1e-9])
@pytest.mark.parametrize("clicks", [0, 1])
@pytest.mark.parametrize("time", [MIDNIGHT, MIDNIGHT - HOUR])
def test_one_impression_with_a_tiny_propensity_changes_little(propensity, clicks, time):
    report = report_of([*CLEAR, shown("b", 1, clicks, propensity, time)])
    assert report.winner == "a" and abs(report.gain_over_even_split.value) < 2
    assert any(f"propensity of {propensity:.1g}" in warning for warning in report.warnings)
