"""A small form of the study in benchmarks/year.py: four times the limit of arms come and go."""

import numpy as np

from benchmarks.year import LAST_MONTH, SECOND_MONTH, Day, Year
from stream_bandit import limits
from stream_bandit.counts import early_days


def test_the_last_month_is_as_good_as_the_second(deployment, monkeypatch):
    monkeypatch.setattr(limits, "UNLISTED_ARMS", 600)
    monkeypatch.setattr(early_days, "_MOST_SUMS", 100_000)
    year = Year(deployment, live=300, days=150, lasting=100, seed=1)
    days = Day(*np.array(list(year.run())).T)

    # The first day's traffic is split evenly.
    assert days.regret[LAST_MONTH].mean() < min(1.2 * days.regret[SECOND_MONTH].mean(), days.regret[0] / 4)
    assert days.consumer_bytes[LAST_MONTH].max() < 1.1 * days.consumer_bytes[SECOND_MONTH].max()
    # Redis rises until each checkpoint, and a month need not hold a whole rise, so the low points are compared.
    last, second = days.live_redis_bytes[LAST_MONTH], days.live_redis_bytes[SECOND_MONTH]
    assert last.min() < 1.1 * second.min() and last.max() < 3 * second.min()
    assert 0 < days.retired_redis_bytes[-1] < 12 * np.count_nonzero(year.impressions)
    assert year.wrong_totals() == 0
