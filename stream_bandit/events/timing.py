"""An event's two times: when it says that it happened, and when it arrived."""

from datetime import datetime

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stream_bandit.arrays import Floats, Ints
from stream_bandit.times import SECOND, from_datetime

# Epoch seconds, milliseconds, microseconds and nanoseconds do not overlap between the years 1973 and 5138.
_UNIT_BOUNDS = np.array([1e11, 1e14, 1e17])
_TO_MILLISECONDS = np.array([1e3, 1.0, 1e-3, 1e-6])

_NEIGHBOURS = 4
_TOLERANCE = 10 * SECOND


def event_times(stamps: list[datetime | float | None], record_times: Ints) -> Ints:
    if not stamps or (stamps[0] is None and stamps.count(None) == len(stamps)):
        return record_times
    numbers: Floats
    try:
        numbers = np.array(stamps, np.float64)
    except TypeError:
        is_date = np.array([type(stamp) is datetime for stamp in stamps])
        numbers = np.array(
            [_seconds(stamp) if type(stamp) is datetime else stamp for stamp in stamps], np.float64
        )
        numbers *= np.where(is_date, 1e3, _TO_MILLISECONDS[_UNIT_BOUNDS.searchsorted(numbers, side="right")])
    else:
        numbers *= _TO_MILLISECONDS[_UNIT_BOUNDS.searchsorted(numbers, side="right")]
    return np.where(np.isnan(numbers), record_times, numbers.round()).astype(np.int64)


def _seconds(moment: datetime) -> float:
    return moment.timestamp() if moment.tzinfo else from_datetime(moment) / 1e3


def arrivals_of(record_times: Ints, progress: int, now: int) -> tuple[Ints, int]:
    """Arrival times from times that producers set, for consecutive records; and the partition's new progress.

    Arrival never runs backwards. A record dated after `now`, or well after all of the next few, is a stray and
    arrives with its neighbours. The last records have too few after them to judge by, so they do not move the
    progress: one stray must not drag along all that follows it.
    """
    believed = np.where(record_times > now + _TOLERANCE, 0, record_times)
    confirmed = max(len(believed) - _NEIGHBOURS, 0)
    if confirmed:
        following = sliding_window_view(believed[1:], confirmed).max(axis=0)
        believed[:confirmed][believed[:confirmed] > following + _TOLERANCE] = 0
    # With nothing before it to go by, a stray arrives with the first record that is believed.
    floor = progress or int(believed[(believed > 0).argmax()]) or now
    arrivals = np.maximum(believed, floor)
    arrivals[:confirmed] = np.maximum.accumulate(arrivals[:confirmed])
    progress = int(arrivals[confirmed - 1]) if confirmed else progress
    arrivals[confirmed:] = np.maximum(arrivals[confirmed:], progress)
    return arrivals, progress
