import json

import numpy as np
import pytest

from stream_bandit.events.timing import arrivals_of, event_times
from stream_bandit.times import DAY, HOUR
from tests.events.reading import decode, decoder_for

T = 1_800_000_000_250
NUMBERS = [T / 1000, T, T * 1000, T * 1_000_000]
TEXTS = ["2027-01-15T08:00:00.25Z", "2027-01-15T09:00:00.250000000+01:00", "2027-01-15 08:00:00.250"]


@pytest.mark.parametrize("stamps", [NUMBERS, TEXTS, NUMBERS + TEXTS, []])
def test_every_spelling_is_the_same_time_and_none_is_the_records(stamps):
    messages = [json.dumps({"impression_id": 1, "timestamp": stamp}).encode() for stamp in [*stamps, None]]
    clicks = decode(decoder_for("bandit.clicks"), messages).clicks
    assert event_times(clicks.timestamp, np.full(len(messages), 5)).tolist() == [T] * len(stamps) + [5]


@pytest.mark.parametrize("stray", [T + 365 * DAY, T + 2 * HOUR, T - 365 * DAY, -1])
@pytest.mark.parametrize("cut", range(1, 20))
def test_a_stray_record_time_moves_no_other_arrival(stray, cut):
    tidy = T + np.arange(20) * 1000
    record_times = tidy.copy()
    record_times[9] = stray
    first, progress = arrivals_of(record_times[:cut], T, now=T + DAY)
    second, progress = arrivals_of(record_times[cut:], progress, now=T + DAY)
    arrivals = np.append(first, second)
    assert np.delete(arrivals, 9).tolist() == np.delete(tidy, 9).tolist()
    assert progress <= tidy[-1]
    # A stray that could be true, with too few records after it to judge by, keeps its own time.
    believed = stray == T + 2 * HOUR and 9 < cut <= 13
    assert arrivals[9] == stray if believed else T <= arrivals[9] <= tidy[9]


def test_a_backfill_into_a_live_partition_arrives_now():
    arrivals, progress = arrivals_of(T - DAY + np.arange(10), T, now=T)
    assert (set(arrivals), progress) == ({T}, T)
