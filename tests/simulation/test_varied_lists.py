"""What is chosen and reported when each request has its own eligible list, bids or predictions."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.list_verdicts import SCENARIOS, covers_zero, play
from stream_bandit.analysis.report import build_report
from stream_bandit.simulation.network_worlds import (
    NETWORK_SCENARIOS,
    UNIT_SCENARIOS,
    launches,
    premium,
    targeted,
)
from stream_bandit.simulation.request_runs import RequestLearner, play_requests
from stream_bandit.simulation.request_world import Requests
from stream_bandit.simulation.runs import run_once
from stream_bandit.times import HOUR, MINUTE


def played(world, policy="default", steps=20, seed=0, **fields):
    """The learner, and its regret in the second half."""
    rng = np.random.default_rng(seed)
    learner = RequestLearner(replace(world, step=HOUR, window=5 * MINUTE), policy, rng, **fields)
    lost, possible = play_requests(replace(world, steps=steps), learner, rng)
    return learner, lost[steps // 2 :].sum() / possible[steps // 2 :].sum()


def report_of(learner):
    return build_report(learner.stored, learner.counts, learner.chooser.posterior, learner.now)


def changed(world, **makers):
    def requests(step, count, rng):
        made = world.requests(step, count, rng)
        return made._replace(**{name: make(made, rng) for name, make in makers.items()})

    return replace(world, requests=requests)


PREMIUM = premium(np.random.default_rng(0))
IDENTICAL = premium(np.random.default_rng(0), worse=1, spread=0)
SEGMENTED = changed(
    PREMIUM, contexts=lambda made, rng: [{"s": s} for s in rng.integers(3, size=2000).tolist()]
)
SLATES = targeted(
    np.repeat([1, 0.6], 6),
    np.array([0.15, 0.02, 0.02]),
    0.7 * np.array([np.ones(12), *[np.arange(12) < 6] * 2]),
    2,
)


@pytest.mark.parametrize(
    ("world", "fields"),
    [
        (PREMIUM, {}),
        (PREMIUM, {"reward": "revenue"}),
        (PREMIUM, {"reward": "count"}),
        (PREMIUM, {"half_life": "2d"}),
        (SEGMENTED, {"segment_by": ["s"]}),
        (replace(SLATES, positions=(1, 0.5)), {}),
        (changed(PREMIUM, values=lambda made, rng: rng.lognormal(0, 0.1, made.means.shape)), {}),
    ],
    ids=["clicks", "revenue", "count", "half-life", "segments", "slates", "bids"],
)
def test_worse_ads_that_run_only_on_a_good_placement_do_not_take_it(world, fields):
    assert played(world, steps=40, **fields)[1] < 0.1
    assert played(world, "no-digest", 10, **fields)[1] > 0.18


def test_a_named_placement_gives_each_decision_its_rate():
    learner, regret = played(PREMIUM, "placement")
    rates = [learner.chooser.decide(learner.now, ["arm-0"], placement=where)[0].rate for where in "01"]
    assert regret < 0.04 and rates == pytest.approx([0.15, 0.02], rel=0.25)


def test_a_change_of_winner_is_followed_where_placements_are_hidden():
    rates = np.tile(np.repeat([1, 0.6], 6), (60, 1))
    rates[:20, 0], rates[20:, 0] = 1.6, 0.5
    reach = 0.6 * np.array([np.ones(12), *[np.arange(12) < 6] * 3])
    assert played(targeted(rates, np.array([0.15, 0.02, 0.02, 0.02]), reach), steps=60)[1] < 0.06


def test_a_prediction_is_corrected_and_a_useless_one_is_ignored():
    world = targeted(np.array([1.0, 2.0]), np.array([0.05]), np.ones((1, 2)))
    wrong = changed(
        world,
        predictions=lambda made, rng: np.tile([0.1, 0.05], (2000, 1)) * rng.lognormal(0, 0.4, (2000, 2)),
    )
    learner, regret = played(wrong, steps=10, floor=0.1)
    slate = learner.chooser.decide(learner.now, slots=2, predictions={"arm-0": 0.1, "arm-1": 0.05})
    assert regret < 0.05 and learner.chooser.posterior.factors.trust < 0.3
    assert {one.arm: one.rate for one in slate} == pytest.approx({"arm-0": 0.05, "arm-1": 0.1}, rel=0.3)


def test_predictions_that_know_each_request_are_followed():
    def requests(step, count, rng):
        means = 0.05 * rng.lognormal(0, 0.5, (count, 4))
        return Requests(means, np.ones((count, 4), bool), predictions=means / 2)

    learner, regret = played(replace(PREMIUM, arms=4, requests=requests), steps=10)
    [decision] = learner.chooser.decide(learner.now, predictions=dict.fromkeys(["arm-0", "arm-1"], 0.03))
    assert regret < 0.02 and decision.rate == pytest.approx(0.06, rel=0.2)


def test_rough_predictions_help_new_ads():
    world = launches(np.random.default_rng(0))
    assert played(world, steps=60)[1] < 0.7 * played(world, "no-predictions", 60)[1]


@pytest.mark.parametrize("name", NETWORK_SCENARIOS)
def test_the_default_policy_learns_in_every_scenario(name):
    runs = run_once(lambda rng: replace(NETWORK_SCENARIOS[name](rng), steps=20), ["default", "uniform"], 0, 0)
    assert runs["default"].regret < 0.6 * runs["uniform"].regret


def test_identical_ads_gain_nothing_over_a_holdout_that_runs_on_one_placement():
    scenario = next(iter(SCENARIOS.values()))._replace(steps=5)
    results = [play(scenario, seed) for seed in range(12)]
    assert not any(one.winner for one in results)
    assert sum(covers_zero(one.holdout) for one in results) >= 10
    assert sum(covers_zero(one.even_split) for one in results) >= 10


def test_a_real_gain_is_measured():
    world = targeted(np.append(2, np.ones(5)), np.array([0.2, 0.02]), np.full((2, 6), 0.5))
    learner, _ = played(world, steps=30, floor=0.1, holdout={"arm": "arm-5", "share": 0.1})
    report = report_of(learner)
    assert report.winner == "arm-0" and not report.warnings
    # The better ad is in half of the lists, and then gets nearly nine requests in ten.
    assert report.gain_over_holdout.value / report.gain_over_holdout.baseline == pytest.approx(0.45, abs=0.15)
    assert report.gain_over_even_split.baseline == pytest.approx(60_000 * 0.11 * 7 / 6, rel=0.12)


def test_an_ad_three_times_as_good_wins_on_varied_lists():
    world = targeted(np.append(3, np.ones(11)), np.array([0.2, 0.03]), np.full((2, 12), 0.5))
    assert report_of(played(world, steps=40)[0]).winner == "arm-0"


def test_without_digests_the_figures_are_withheld_and_the_report_says_why():
    learner, _ = played(IDENTICAL, "no-digest", floor=0.1, holdout={"arm": "arm-11", "share": 0.1})
    report = report_of(learner)
    assert (report.winner, report.verdict.ruled_out, report.verdict.reason) == (
        None,
        [],
        "arms_did_not_compete",
    )
    assert report.gain_over_even_split is report.gain_over_holdout is None
    assert all("eligible_digest" in text for text in (report.verdict.explanation, *report.warnings))
    assert len(report.warnings) == 2


@pytest.mark.parametrize("listed", [False, True])
def test_300_arms_that_are_always_eligible_did_compete(listed):
    world = targeted(np.random.default_rng(0).lognormal(0, 0.3, 300), np.array([0.1]), np.ones((1, 300)))
    world = world if listed else changed(world, eligible=lambda made, rng: None)
    report = report_of(played(world, steps=25)[0])
    assert report.verdict.reason == "too_little_traffic" and not report.warnings
    assert report.gain_over_even_split.interval[0] > 0


def test_ads_that_are_never_eligible_together_did_not_compete():
    reach = np.array([[1.0, 1, 0, 0], [0, 0, 1, 1]])
    report = report_of(played(targeted(np.ones(4), np.array([0.2, 0.05]), reach), floor=0.3)[0])
    assert (report.verdict.ruled_out, report.verdict.reason) == ([], "arms_did_not_compete")


@pytest.mark.parametrize("bots", ["1-bot", "20-bots"])
def test_bots_do_not_get_the_worst_ad_shown(bots):
    world = UNIT_SCENARIOS[bots](np.random.default_rng(0))
    learner, regret = played(world, steps=20)
    assert regret < 0.5 * played(world, "no-units")[1]
    assert report_of(learner).discounted_clicks


def test_honest_heavy_users_have_few_clicks_discounted():
    report = report_of(played(UNIT_SCENARIOS["heavy-users"](np.random.default_rng(0)))[0])
    assert report.discounted_clicks < 0.02 * report.clicks and not report.warnings
