import numpy as np
import pytest
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, Message

from stream_bandit.consumer.envelopes import read_envelopes, split_runs


@pytest.mark.parametrize("size", [1, 2, 32, 33, 64, 500])
@pytest.mark.parametrize("change", [0, 0.02, 1])
def test_reading_runs_by_their_ends_gives_every_messages_own_offset_and_time(size, change):
    offsets, appended = (np.random.default_rng(size).random((2, size)) < change).cumsum(axis=1)
    offsets, appended = (offsets + np.arange(size)).tolist(), (appended + 1000).tolist()
    run = [
        Message(offset=one, timestamp=(TIMESTAMP_LOG_APPEND_TIME, at))
        for one, at in zip(offsets, appended, strict=True)
    ]
    envelopes, progress = read_envelopes(run, 0, now=0)
    assert ([column.tolist() for column in envelopes], progress) == (
        [offsets, appended, appended],
        appended[-1],
    )


def test_runs():
    assert list(split_runs([1, 2, 3, 4], list("abba"))) == [("a", [1]), ("b", [2, 3]), ("a", [4])]
    assert list(split_runs([], [])) == []
