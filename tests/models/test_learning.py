"""Each thing that the default policy allows for, on counts where ignoring it gives the wrong answer."""

import numpy as np
import pytest
from scipy import optimize, stats

from stream_bandit.counts.table import Counts
from stream_bandit.models.fitting import fit
from stream_bandit.models.priors import learn_prior
from stream_bandit.rewards.rates import BetaBinomial
from stream_bandit.times import DAY, HOUR, MINUTE, SECOND
from tests.models.counting import NOW, experiment, fitted, means, seen, summed, traffic

DEFAULT, TEXTBOOK = experiment(), experiment(policy="textbook")


def hourly(hours, *arms):
    """Each arm is a function from the age in hours to impressions and clicks."""
    return [
        seen(name, *arm(hour), age=hour * HOUR)
        for hour in hours
        for name, arm in zip("abcd", arms, strict=False)
    ]


@pytest.mark.parametrize("age", [-30 * SECOND, 0, 2 * SECOND, 3 * 365 * DAY])
@pytest.mark.parametrize("delay", [0, 3 * SECOND, MINUTE])
def test_one_burst_moves_traffic_at_once_even_from_years_ago(age, delay):
    posterior = fitted(DEFAULT, seen("a", 300, 9, age, delay), seen("b", 300, 45, age, delay))
    assert traffic(DEFAULT, posterior)[1] > 0.98
    assert means(DEFAULT, posterior) == pytest.approx([0.03, 0.15], abs=0.015)


@pytest.mark.parametrize("gap", [6 * SECOND, 5 * MINUTE])
@pytest.mark.parametrize("clicks", [0, 9])
def test_arms_that_are_sent_one_after_the_other_are_not_taken_for_a_change_of_period(gap, clicks):
    posterior = fitted(DEFAULT, seen("a", 300, 60, gap), seen("b", 300, clicks, 0))
    assert traffic(DEFAULT, posterior)[0] > 0.98


def test_an_old_backfill_still_counts_once_live_traffic_starts():
    old = [
        seen(arm, 5000, clicks, (900 + day) * DAY)
        for day in range(7)
        for arm, clicks in (("a", 100), ("b", 150))
    ]
    posterior = fitted(DEFAULT, *old, seen("a", 100, 3, MINUTE), seen("b", 100, 2, MINUTE))
    assert traffic(DEFAULT, posterior)[1] > 0.95


def test_pending_clicks_are_not_failures():
    slow = experiment(window="6h")
    old = [seen("a", 10_000, 100, 9 * HOUR, delay) for delay in (MINUTE, 2 * HOUR)] + [
        seen("a", 0, 400, 9 * HOUR, 2 * HOUR)
    ]
    # Both arms had a sixth of their clicks within 10 minutes, and b has twice as many.
    young = [seen("a", 20_000, 100, 10 * MINUTE, MINUTE), seen("b", 20_000, 200, 10 * MINUTE, MINUTE)]
    assert traffic(slow, fitted(slow, *old, *young))[1] > 0.98
    assert means(slow, fitted(slow, *old, *young))[0] == pytest.approx(0.03, rel=0.1)
    assert traffic(TEXTBOOK, fitted(TEXTBOOK, *old, *young))[1] < 0.01


def test_an_arm_whose_clicks_come_much_later_is_not_starved():
    ages = range(5 * MINUTE, 65 * MINUTE, 10 * MINUTE)
    parts = [seen("a", 5000, 250, age) for age in ages]
    parts += [seen("b", 5000, 250 * (age > 17 * MINUTE), age, 17 * MINUTE) for age in ages]
    assert min(traffic(DEFAULT, fitted(DEFAULT, *parts))) > 0.1
    assert traffic(TEXTBOOK, fitted(TEXTBOOK, *parts))[1] < 0.01


@pytest.mark.parametrize("rates", [[0.01, 0.02, 0.025, 0.03, 0.05], [0.2, 0.25, 0.3, 0.35, 0.42]])
def test_8_clicks_in_10_views_does_not_top_well_measured_arms(rates):
    table = experiment("abcdez")
    measured = [seen(arm, 10_000, rate * 10_000) for arm, rate in zip("abcde", rates, strict=True)]
    *others, lucky = means(table, fitted(table, *measured, seen("z", 10, 8)))
    assert np.median(others) < lucky
    # Among rates of a few percent, 8 in 10 is no luck: a chance of under one in a hundred million.
    assert lucky < (max(others) if max(rates) > 0.1 else 0.2)


def test_the_learned_prior_is_near_the_beta_binomial_maximum_likelihood():
    rng = np.random.default_rng(0)
    impressions = rng.integers(500, 5000, 200)
    clicks = rng.binomial(impressions, rng.beta(6, 200, 200))
    best = optimize.minimize(
        lambda logs: -stats.betabinom.logpmf(clicks, impressions, *np.exp(logs)).sum(),
        [1, 4],
        method="Nelder-Mead",
    )
    assert learn_prior(BetaBinomial(), clicks * 1.0, impressions * 1.0) == pytest.approx(
        np.exp(best.x), rel=0.15
    )


def test_a_new_arm_starts_from_its_siblings_and_is_explored():
    three = experiment("abc")
    posterior = fitted(three, seen("a", 20_000, 400), seen("b", 20_000, 440))
    assert means(three, posterior)[2] == pytest.approx(0.021, rel=0.1)
    assert traffic(three, posterior)[2] > 0.3


def test_having_most_traffic_in_the_good_hours_is_no_merit():
    def a(hour):
        return (10_000, 400) if hour > 12 else (1000, 10)

    def b(hour):
        return (1000, 50) if hour > 12 else (10_000, 125)

    parts = hourly(range(1, 25), a, b)
    assert traffic(DEFAULT, fitted(DEFAULT, *parts))[1] > 0.98
    assert traffic(TEXTBOOK, fitted(TEXTBOOK, *parts))[1] < 0.01


@pytest.mark.parametrize("silent", [range(1, 13), range(7, 19)])
def test_an_outage_of_the_click_feed_does_not_sink_the_leader(silent):
    parts = hourly(
        range(1, 25),
        lambda hour: (10_000, 300 * (hour not in silent)),
        lambda hour: (50, 1 * (hour not in silent)),
    )
    parts += [seen("a", 5000, 150, 25 * HOUR), seen("b", 5000, 100, 25 * HOUR)]
    posterior = fitted(DEFAULT, *parts)
    assert traffic(DEFAULT, posterior)[0] > 0.98
    assert means(DEFAULT, posterior)[0] == pytest.approx(0.03, rel=0.02)
    assert traffic(TEXTBOOK, fitted(TEXTBOOK, *parts))[0] < 0.05


@pytest.mark.parametrize(
    ("good", "poor"), [({"placement": "good"}, {"placement": "poor"}), ({}, {"position": 1})]
)
def test_a_better_place_is_no_merit(good, poor):
    # b is a quarter better, but a has nearly all of the place that gets four times the clicks.
    parts = seen("a", 200_000, 8000, **good), seen("b", 4000, 200, **good)
    parts += seen("a", 4000, 40, **poor), seen("b", 200_000, 2500, **poor)
    posterior = fitted(DEFAULT, *parts)
    assert np.divide(*means(DEFAULT, posterior)) == pytest.approx(0.8, rel=0.03)
    assert traffic(DEFAULT, posterior)[1] > 0.98
    assert traffic(TEXTBOOK, fitted(TEXTBOOK, *parts))[1] < 0.01


def test_arms_that_never_changed_positions_are_still_in_doubt():
    posterior = fitted(DEFAULT, seen("a", 100_000, 4000), seen("b", 100_000, 2000, position=1))
    assert traffic(DEFAULT, posterior)[1] > 0.1


def test_holdout_traffic_is_evidence_like_any_other():
    marked = fitted(DEFAULT, seen("a", 1000, 20), seen("a", 1000, 60, holdout=True), seen("b", 1000, 30))
    plain = fitted(DEFAULT, seen("a", 2000, 80), seen("b", 1000, 30))
    assert marked.parameters == pytest.approx(plain.parameters)


@pytest.mark.parametrize("half_life", [None, "3h"])
def test_a_change_of_winner_is_followed(half_life):
    forgetful = experiment(half_life=half_life)
    parts = hourly(range(1, 72), lambda hour: (5000, 150 if hour > 10 else 75), lambda hour: (2000, 50))
    assert traffic(forgetful, fitted(forgetful, *parts))[1] > 0.98
    assert traffic(TEXTBOOK, fitted(TEXTBOOK, *parts))[1] < 0.01


def test_a_loser_that_rises_is_noticed_on_the_floor_alone():
    parts = hourly(range(1, 48), lambda hour: (10_000, 300), lambda hour: (50, 1 if hour > 16 else 3))
    parts += [seen("a", 5000, 150, 48 * HOUR), seen("b", 5000, 75, 48 * HOUR)]
    assert traffic(DEFAULT, fitted(DEFAULT, *parts))[1] > 0.9
    assert traffic(TEXTBOOK, fitted(TEXTBOOK, *parts))[1] < 0.01


def test_steady_rates_keep_nearly_all_their_evidence():
    posterior = fitted(DEFAULT, *hourly(range(1, 72), lambda hour: (5000, 150), lambda hour: (2000, 40)))
    assert posterior.parameters[:2, 0] == pytest.approx([71 * 150, 71 * 40], rel=0.15)


SEGMENTED = experiment(segment_by=["device"])


def test_segments_find_their_own_winners():
    clicks = {("phone", "a"): 300, ("phone", "b"): 200, ("desk", "a"): 50, ("desk", "b"): 100}
    posterior = fitted(
        SEGMENTED, *(seen(arm, 5000, n, segment=segment) for (segment, arm), n in clicks.items())
    )
    assert posterior.segments == ["desk", "phone"]
    assert traffic(SEGMENTED, posterior, "phone")[0] > 0.98
    assert traffic(SEGMENTED, posterior, "desk")[1] > 0.98
    assert means(SEGMENTED, posterior, "desk") == pytest.approx([0.01, 0.02], rel=0.1)
    assert means(SEGMENTED, posterior) == pytest.approx([0.035, 0.03], rel=0.05)


def test_small_and_unseen_segments_borrow_from_the_rest():
    parts = [
        seen(arm, 2000, n, segment=str(index)) for index in range(20) for arm, n in (("a", 40), ("b", 60))
    ]
    posterior = fitted(
        SEGMENTED, *parts, seen("a", 50, 2, segment="small"), seen("b", 50, 1, segment="small")
    )
    assert traffic(SEGMENTED, posterior, "small")[1] > 0.95
    assert traffic(SEGMENTED, posterior, "unseen")[1] > 0.95


def test_an_arm_that_is_new_to_a_segment_gets_its_level():
    parts = [seen(arm, 20_000, n, segment="low") for arm, n in (("a", 200), ("b", 300))]
    posterior = fitted(SEGMENTED, *parts, seen("a", 20_000, 1000, segment="high"))
    assert means(SEGMENTED, posterior, "high")[1] > 3 * 0.015


@pytest.mark.parametrize("fields", [{}, {"half_life": "6h"}, {"policy": "textbook", "half_life": "6h"}])
def test_the_order_and_batching_of_events_leave_no_trace(fields):
    definition, rng = experiment(segment_by=["device"], **fields), np.random.default_rng(0)
    parts = [
        seen(
            str(rng.choice(["a", "b"])),
            500,
            rng.poisson(10),
            age,
            rng.integers(MINUTE),
            segment=f"s{age % 3}",
        )
        for age in rng.integers(MINUTE, 5 * DAY, 100).tolist()
    ]
    posterior = fitted(definition, *parts)
    shuffled = summed(*(summed(*parts[start::-7]) for start in range(93, 100)))
    again = fit(definition, shuffled, NOW, previous=fit(definition, Counts(), 0))
    for segment in "", "s0", "s2":
        expected = np.array(posterior.estimates(definition, "ab", segment))
        assert np.array(again.estimates(definition, "ab", segment)) == pytest.approx(expected, rel=1e-9)
