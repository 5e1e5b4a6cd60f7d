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
    for size in (days.consumer_bytes, days.live_redis_bytes):
        assert size[LAST_MONTH].max() < 1.1 * size[SECOND_MONTH].max()
    assert 0 < days.retired_redis_bytes[-1] < 12 * np.count_nonzero(year.impressions)
    assert year.wrong_totals() == 0
