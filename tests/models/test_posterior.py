"""What can be checked on paper, the settings, and what no counts may break."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from stream_bandit.counts.table import Counts
from stream_bandit.errors import BanditError
from stream_bandit.models import kalman
from stream_bandit.models.exclusions import excluding, restoring, rounded
from stream_bandit.models.fitting import advance, fit
from stream_bandit.models.policies import POLICIES
from stream_bandit.models.posterior import Posterior
from stream_bandit.rewards import REWARDS
from stream_bandit.times import DAY, HOUR, MINUTE, SECOND
from tests.models.counting import NOW, experiment, fitted, means, seen, summed, traffic


@pytest.mark.parametrize("policy", ["thompson", "textbook"])
def test_a_clicked_impression_is_not_also_a_failure(policy):
    definition = experiment(policy=policy, prior={"alpha": 1, "beta": 1})
    posterior = fitted(definition, seen("a", 100, 90))
    assert posterior.parameters.tolist() == [[91, 11], [1, 1]]
    expected = 91 / 102, *stats.beta.interval(0.95, 91, 11)
    assert np.ravel(posterior.estimates(definition, ["a"], "")) == pytest.approx(expected)


def test_textbook_is_exact_at_once_through_fit_and_advance():
    definition = experiment(policy="textbook", prior={"alpha": 2, "beta": 30}, segment_by=["device"])
    parts = [
        seen("a", 50, 0, 0, segment="x"),
        seen("b", 9, 1, 0, segment="y", position=2),
        seen("a", 0, 7, 0, segment="x"),
    ]
    advanced = fit(definition, Counts(), NOW)
    for part in parts:
        advanced = advance(definition, Posterior.decode(advanced.encode()), part)
    wanted = [("", "a"), ("", "b"), ("x", "a"), ("x", "b"), ("unseen", "a")]
    for posterior in fitted(definition, *parts), advanced:
        assert posterior.parameters_of(definition, wanted).tolist() == [
            [9, 73],
            [3, 38],
            [9, 73],
            [2, 30],
            [2, 30],
        ]


def test_advance_moves_the_default_policy_too():
    definition = experiment()
    posterior = advance(
        definition, fit(definition, Counts(), NOW), summed(seen("a", 300, 9), seen("b", 300, 45))
    )
    assert traffic(definition, posterior)[1] > 0.98


def test_a_half_life_halves_evidence_but_not_the_prior():
    definition = experiment(policy="textbook", half_life="1h")
    posterior = fitted(definition, seen("a", 400, 40, 3 * HOUR), seen("b", 100, 10, HOUR))
    assert posterior.parameters[:2].tolist() == [[11, 91], [11, 91]]


def test_textbook_shares_are_the_chance_of_being_best_and_temperature_scales_the_doubt():
    parts = seen("a", 10_000, 500), seen("b", 10_000, 531)
    for policy, temperature in ("textbook", None), ("textbook", 0.5), ("thompson", 1), ("thompson", 2):
        definition = experiment(
            policy=policy, temperature=temperature, floor=0, prior={"alpha": 1, "beta": 1}
        )
        expected = stats.norm.cdf(0.99 / (temperature or 1))
        assert traffic(definition, fitted(definition, *parts))[1] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("uniform", [1 / 3] * 3), ("epsilon-greedy", [0.1, 0.8, 0.1]), ("ucb", [0, 0, 1])],
)
def test_baseline_policies(policy, expected):
    definition = experiment("abc", policy=policy, epsilon=0.3, floor=0)
    posterior = fitted(definition, seen("a", 10_000, 200), seen("b", 10_000, 300), seen("c", 100, 1))
    assert traffic(definition, posterior) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("value", [None, 0])
def test_ties_are_broken_at_random(policy, value):
    definition = experiment([{"name": arm, "value": value} for arm in "abcd"], policy=policy)
    for posterior in Posterior.empty(), fitted(definition, *(seen(arm, 100, 5) for arm in "abcd")):
        assert traffic(definition, posterior) == pytest.approx([0.25] * 4, abs=0.03)


def test_a_frozen_posterior_stands_until_it_thaws():
    before = Posterior.decode(fitted(experiment(), seen("a", 1000, 90), seen("b", 1000, 10)).encode())
    later, frozen = summed(seen("a", 9000, 90), seen("b", 9000, 900)), experiment(frozen=True)
    assert fit(frozen, later, NOW + DAY, before).encode() == before.encode()
    assert advance(frozen, before, later).encode() == before.encode()
    assert traffic(experiment(), fit(experiment(), later, NOW + DAY, before))[1] > 0.98


@pytest.mark.parametrize("policy", ["thompson", "textbook"])
@pytest.mark.parametrize("age", [MINUTE, 2 * HOUR, 9 * DAY])
def test_an_excluded_period_leaves_no_trace_and_can_be_restored(policy, age):
    plain, bots = experiment(policy=policy), seen("a", 5000, 4000, age, 9 * SECOND)
    good = [seen(arm, 1000, n, days * DAY) for days in (1, 20) for arm, n in (("a", 20), ("b", 50))]
    period = rounded(plain, NOW - age, NOW - age + SECOND, NOW)
    careful = excluding(plain, *period)
    posterior = fitted(careful, *good, bots)
    assert posterior.encode() == fitted(plain, *good).encode()
    assert advance(careful, posterior, bots).encode() == posterior.encode()
    assert restoring(careful, *period) == plain


def test_an_excluded_period_keeps_its_edges_as_buckets_widen():
    start, end = NOW - 9 * DAY, NOW - 9 * DAY + MINUTE
    careful = excluding(experiment(policy="textbook"), start, end)
    parts = seen("a", 10, 1, 9 * DAY + 1), seen("a", 500, 500, 9 * DAY), seen("a", 10, 2, 9 * DAY - MINUTE)
    assert fit(careful, summed(*parts, edges=[start, end]), NOW).parameters[0].tolist() == [4, 18]
    assert rounded(careful, start, end, NOW) == (start, end)
    assert rounded(experiment(), start, end, NOW) == (start - 12 * HOUR, start + 12 * HOUR)


def test_an_unknown_format_or_damage_is_refused():
    blob = fitted(experiment(), seen("a", 10, 1)).encode()
    with pytest.raises(BanditError, match="format 99"):
        Posterior.decode(msgspec.msgpack.encode({"format": 99}))
    with pytest.raises(BanditError, match="damaged"):
        Posterior.decode(blob[:-9])


def test_the_filter_equals_the_dense_gaussian_model():
    rng, periods, arms = np.random.default_rng(0), 5, 3
    observed, precisions = rng.normal(size=(periods, arms)), rng.gamma(2, 5, (periods, arms))
    steps, level_steps = rng.gamma(1, 0.1, (periods, 2, arms)), rng.gamma(1, 0.1, (2, periods))
    filtered = kalman.filter_arms(observed, precisions, steps)
    evidence, own = kalman.log_evidence(filtered, level_steps), kalman.solve(filtered, level_steps)[0]
    earlier, gaps = np.minimum.outer(range(periods), range(periods)), []
    for index in range(2):
        of_arms = np.einsum("sti,ij->sitj", steps[:, index].cumsum(0)[earlier], np.eye(arms)).reshape(15, 15)
        of_level = np.kron(level_steps[index].cumsum()[earlier], np.ones((arms, arms)))
        covariance = of_arms + of_level + np.diag(1 / precisions.ravel())
        assert own[index] == pytest.approx((of_arms @ np.linalg.solve(covariance, observed.ravel()))[-arms:])
        gaps.append(
            stats.multivariate_normal.logpdf(observed.ravel(), cov=covariance) - evidence[index, index]
        )
    assert gaps[0] == pytest.approx(gaps[1])


ROWS = st.tuples(
    st.sampled_from("abc"),
    st.sampled_from([0, 1, 3, 1000, 10**10]),
    st.sampled_from([0, 0.001, 0.3, 1]),
    st.sampled_from([-DAY, 0, 7 * SECOND, 3 * MINUTE, HOUR, DAY, 40 * DAY, NOW]),
    st.sampled_from([0, 40 * SECOND, 30 * MINUTE]),
    st.sampled_from([0, 1e-9, 1, 1e15]),
    st.fixed_dictionaries(
        {
            "segment": st.sampled_from("xy"),
            "placement": st.sampled_from(["", "p"]),
            "position": st.sampled_from([0, 0, 3]),
        }
    ),
)
SETTINGS = st.fixed_dictionaries(
    {"reward": st.sampled_from(list(REWARDS)), "policy": st.sampled_from(["thompson"] * 8 + list(POLICIES))},
    optional={
        "segment_by": st.just(["device"]),
        "half_life": st.sampled_from(["1ms", "1d"]),
        "window": st.just("1ms"),
        "prior": st.sampled_from([{"alpha": 1e-6, "beta": 1e-6}, {"alpha": 1, "beta": 1e12}]),
    },
)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(ROWS, max_size=12), SETTINGS, st.sampled_from([NOW, NOW, 0]))
def test_any_counts_give_a_usable_posterior(rows, fields, now):
    reward = fields["reward"]
    definition = experiment(outcomes={"sale": 5, "view": 0} if reward == "outcome" else {}, **fields)
    parts = []
    for arm, impressions, rate, age, delay, amount, cell in rows:
        if "segment_by" not in fields:
            cell = cell | {"segment": ""}
        clicks = int(impressions * rate)
        amounts = [amount] * clicks if clicks <= 1000 and reward in ("count", "revenue") else None
        parts.append(seen(arm, impressions, clicks, age, delay, reward, amounts, "sale", **cell))
    posterior = Posterior.decode(fit(definition, summed(*parts), now).encode())
    for each in posterior, advance(definition, posterior, summed(*parts[:2])):
        assert (each.parameters > 0).all()
        for segment in "", "x", "unseen":
            assert np.isfinite(each.scores(definition, "abz", segment, 8, np.random.default_rng(0))).all()
            assert (means(definition, each, segment) >= 0).all()
