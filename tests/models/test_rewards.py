"""Each reward against its closed form, and on the case that it exists for."""

import numpy as np
import pytest
from scipy import stats

from stream_bandit.models.posterior import Posterior
from stream_bandit.rewards import REWARDS
from stream_bandit.times import HOUR, MINUTE
from tests.models.counting import experiment, fitted, means, seen, traffic

OUTCOMES = {"click": 1, "signup": 5, "purchase": 40}
NAN = float("nan")


def assert_drawn_as(definition, posterior, expected):
    draws = posterior.draws(definition, ["a"], "", 20_000, np.random.default_rng(0))[:, 0]
    assert stats.ks_2samp(draws, expected).pvalue > 0.001


def sample(distribution, seed):
    return distribution.rvs(20_000, random_state=seed)


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ("click", [1, 1, 1, 1, 1]),
        ("count", [1, 0, 2.5, NAN, NAN]),
        ("revenue", [NAN, 0, 2.5, NAN, NAN]),
        ("outcome", [5, NAN, NAN, NAN, NAN]),
    ],
)
def test_what_an_event_is_worth(reward, expected):
    worth = REWARDS[reward].worth(np.array([NAN, 0, 2.5, -1, 1e300]), np.array([5, NAN, NAN, NAN, NAN]))
    assert worth == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("policy", ["thompson", "textbook", "ucb"])
def test_clicks_are_chosen_by_expected_value(policy):
    definition = experiment([{"name": "a", "value": 0.1}, {"name": "b", "value": 0.4}], policy=policy)
    posterior = fitted(definition, seen("a", 10_000, 600), seen("b", 10_000, 200))
    assert means(definition, posterior) == pytest.approx([0.006, 0.008], rel=0.02)
    assert traffic(definition, posterior)[1] > 0.98


def test_count_is_gamma_poisson():
    definition = experiment(reward="count", policy="textbook", prior={"alpha": 2, "beta": 3})
    posterior = fitted(definition, seen("a", 10, 3, reward="count", amounts=[1, 4, 20]))
    exact = stats.gamma(2 + 25, scale=1 / (3 + 10))
    assert np.ravel(posterior.estimates(definition, ["a"], "")) == pytest.approx(
        [27 / 13, *exact.interval(0.95)]
    )
    assert_drawn_as(definition, posterior, sample(exact, 1))


def test_counts_that_come_in_clumps_are_weaker_evidence():
    definition = experiment(reward="count")
    single, clumped = (
        fitted(
            definition,
            *(
                seen(arm, 10_000, n, reward="count", amounts=[size] * n)
                for arm, n in zip("ab", numbers, strict=True)
            ),
        )
        for size, numbers in ((1, (500, 600)), (100, (5, 6)))
    )
    assert traffic(definition, single)[0] < 0.01 < 0.1 < traffic(definition, clumped)[0]


def test_revenue_is_beta_times_inverse_gamma_and_a_zero_amount_is_no_payment():
    definition = experiment(reward="revenue", policy="textbook")
    posterior = fitted(definition, seen("a", 10, 3, reward="revenue", amounts=[0, 2.5, 40]))
    assert means(definition, posterior)[0] == pytest.approx(3 / 12 * 42.51 / 2.01)
    assert_drawn_as(
        definition, posterior, sample(stats.beta(3, 9), 1) * sample(stats.invgamma(3.01, scale=42.51), 2)
    )


@pytest.mark.parametrize("jackpots", [[1000] * 20, [1] * 1000 + [1000] * 19])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
def test_a_rare_jackpot_beats_frequent_small_payments(jackpots, scale):
    definition = experiment(reward="revenue")
    often = seen("a", 20_000, 2000, reward="revenue", amounts=[5 * scale] * 2000)
    rarely = seen("b", 20_000, len(jackpots), reward="revenue", amounts=[each * scale for each in jackpots])
    posterior = fitted(definition, often, rarely)
    assert means(definition, posterior) / scale == pytest.approx([0.5, 1], rel=0.15)
    assert traffic(definition, posterior)[1] > 0.95


def test_one_huge_payment_does_not_take_the_traffic():
    definition = experiment(reward="revenue")
    steady = seen("a", 10_000, 300, reward="revenue", amounts=[20] * 300)
    lucky = seen("b", 10_000, 200, reward="revenue", amounts=[20] * 199 + [3000])
    assert traffic(definition, fitted(definition, steady, lucky))[0] > 0.9


def test_outcome_is_dirichlet_multinomial():
    definition = experiment(reward="outcome", outcomes=OUTCOMES, policy="textbook")
    parts = [seen("a", 0, n, outcome=name) for name, n in zip(OUTCOMES, (12, 3, 1), strict=True)]
    posterior = fitted(definition, seen("a", 100, 0), *parts)
    exact, values = stats.dirichlet([1 + 84, 12 + 1 / 3, 3 + 1 / 3, 1 + 1 / 3]), [0, 1, 5, 40]
    assert means(definition, posterior)[0] == pytest.approx(exact.mean() @ values)
    assert_drawn_as(definition, posterior, sample(exact, 1) @ values)


def test_the_mix_of_outcomes_is_learned_from_siblings_and_survives_a_new_outcome():
    definition = experiment("abcdz", reward="outcome", outcomes=OUTCOMES)
    parts = [
        seen(arm, 5000, n, outcome=name)
        for arm in "abcd"
        for name, n in zip(OUTCOMES, (270, 27, 3), strict=True)
    ]
    posterior = fitted(definition, *parts, seen("z", 50, 1, outcome="purchase"))
    *measured, lucky = means(definition, posterior)
    assert measured[0] < lucky < 1.5 * measured[0]
    wider = experiment("abcdz", reward="outcome", outcomes={"share": 2, **OUTCOMES})
    assert means(wider, posterior)[:4] == pytest.approx(measured, rel=0.01)


@pytest.mark.parametrize("reward", REWARDS)
def test_every_reward_allows_for_delay(reward):
    definition = experiment(reward=reward, window="6h", outcomes=OUTCOMES if reward == "outcome" else {})
    old = [
        seen("a", 10_000, n, 9 * HOUR, delay, reward, outcome="click")
        for n, delay in ((100, 0), (500, 2 * HOUR))
    ]
    young = [seen(arm, 20_000, 100, 10 * MINUTE, 0, reward, outcome="click") for arm in "ab"]
    assert means(definition, fitted(definition, *old, *young)) == pytest.approx([0.03, 0.03], rel=0.15)


def test_an_unseen_arms_estimate_lies_in_its_own_interval():
    shop = experiment(reward="revenue", policy="textbook")
    mean, low, high = Posterior.empty().estimates(shop, ["unseen"], "")
    assert low < mean <= high
