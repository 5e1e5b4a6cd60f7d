import numpy as np
import pytest

from stream_bandit.counts import pairs as module
from stream_bandit.counts.details import DETAILS
from stream_bandit.counts.pairs import CLICKS, EVENTS, Meetings, Pairs
from stream_bandit.counts.strengths import fit_strengths
from stream_bandit.times import DAY, HOUR

NOW = 20_000 * DAY


def contests(rng, strengths, clicks, span=3 * DAY):
    """Arms have the keys 1, 2 and so on."""
    one = rng.integers(len(strengths), size=clicks)
    other = (one + rng.integers(1, len(strengths), clicks)) % len(strengths)
    wins = rng.random(clicks) < 1 / (1 + np.exp(strengths[other] - strengths[one]))
    details, ones = np.zeros(clicks, DETAILS), np.ones(clicks)
    details["rival"] = np.where(wins, other, one) + 1
    times = NOW - rng.integers(span, size=clicks)
    return Pairs.of(np.where(wins, one, other) + 1, 0 * one, times, details, ones, ones, ones)


def test_the_order_and_the_moments_of_folding_leave_no_trace():
    pairs = contests(np.random.default_rng(0), np.zeros(4), 3000)
    early, late = pairs.take(pairs.start < NOW - DAY), pairs.take(pairs.start >= NOW - DAY)
    stepwise = Pairs.joined([late.folded(NOW), Pairs.decode(early.folded(NOW - DAY).encode())]).folded(
        NOW + HOUR
    )
    np.testing.assert_equal(tuple(stepwise), tuple(pairs.folded(NOW + HOUR)))
    assert stepwise.sums[:, CLICKS].sum() == 3000 and len(stepwise.start) < 12 * 30


def test_a_click_that_is_taken_back_leaves_no_entry():
    pairs = contests(np.random.default_rng(0), np.zeros(4), 50)
    gone = Pairs.joined([pairs, pairs._replace(sums=-pairs.sums)]).folded(NOW)
    assert len(gone.start) == len(gone.folded(NOW + DAY).start) == 0


def test_no_bucket_grows_across_an_excluded_period():
    pairs, period = contests(np.random.default_rng(0), np.zeros(4), 3000), (NOW - 30 * HOUR, NOW - 29 * HOUR)
    kept = pairs.folded(NOW, period).folded(NOW + 50 * DAY, period).outside([period])
    assert kept.sums[:, CLICKS].sum() == np.count_nonzero(
        (pairs.start < period[0]) | (pairs.start >= period[1])
    )


def test_too_many_pairs_stay_bounded_and_still_give_the_strengths(monkeypatch):
    monkeypatch.setattr(module, "MOST_ENTRIES", 20_000)
    rng = np.random.default_rng(0)
    strengths = rng.normal(0, 0.5, 400)
    pairs = contests(rng, strengths, 10, HOUR)
    for _ in range(10):
        pairs = Pairs.joined([pairs, contests(rng, strengths, 20_000, HOUR)]).folded(NOW)
    assert len(pairs.start) < 25_000
    pairs, shown, rival = pairs.among(np.arange(1, 401))
    found = fit_strengths(
        Meetings.of(shown, rival).contests(2 * pairs.sums[:, EVENTS]), np.zeros(401), np.ones(401)
    )
    assert np.std(found[:-1] - strengths) < 0.09
    assert np.polyfit(strengths, found[:-1], 1)[0] == pytest.approx(1, abs=0.06)
