"""Reads offsets and times off fetched messages. Each call on a message costs, so runs are read by their ends."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME

from stream_bandit.arrays import Ints
from stream_bandit.events.timing import arrivals_of

_BLOCK = 32


class Envelopes(NamedTuple):
    """What Kafka says of each message."""

    offsets: Ints
    record_times: Ints
    arrivals: Ints


def split_runs(messages: list[Any], values: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Each run of equal values, and its messages."""
    if values and values.count(values[0]) == len(values):
        yield values[0], messages
        return
    first = 0
    for value, run in groupby(values):
        stop = first + len(list(run))
        yield value, messages[first:stop]
        first = stop


def read_envelopes(run: list[Any], progress: int, now: int) -> tuple[Envelopes, int]:
    """For one partition's consecutive messages. Also returns the partition's new progress."""
    offsets = np.arange(run[0].offset(), run[0].offset() + len(run))
    if run[-1].offset() != offsets[-1]:
        offsets[:] = [message.offset() for message in run]
    if run[0].timestamp()[0] == run[-1].timestamp()[0] == TIMESTAMP_LOG_APPEND_TIME:
        appended = _append_times(run)
        return Envelopes(offsets, appended, appended), max(progress, int(appended[-1]))
    stamped = np.fromiter([message.timestamp()[1] for message in run], np.int64, len(run))
    arrivals, progress = arrivals_of(stamped, progress, now)
    return Envelopes(offsets, np.where(stamped > 0, stamped, arrivals), arrivals), progress


def _append_times(run: list[Any]) -> Ints:
    """They do not fall, and a producer's whole batch shares one, so most blocks are known by their ends."""
    edges = [message.timestamp()[1] for message in (*run[::_BLOCK], run[-1])]
    appended = np.array(edges[:-1], np.int64).repeat(_BLOCK)[: len(run)]
    for index in np.flatnonzero(np.diff(edges)).tolist():
        block = slice(index * _BLOCK, (index + 1) * _BLOCK)
        appended[block] = [message.timestamp()[1] for message in run[block]]
    return appended
