"""Retired arms' totals, in lists that only grow. No consumer reads them, so they cost it nothing.

Each record is a table of counts, and an arm's totals are the sum over all records and the experiment's counts. One
list has them by day, and also puts back on their own days the sums that a large experiment has merged. The other has
the same over all time, which is all that most reports need, and far less to read.
"""

import zlib
from typing import Literal

from stream_bandit.counts.retirement import totals_by_arm
from stream_bandit.counts.table import Counts
from stream_bandit.store.connection import Store

Detail = Literal["lifetime", "daily"]
_DETAILS: tuple[Detail, ...] = ("lifetime", "daily")
_PAGE = 64


def retired_key(store: Store, generation: str, detail: Detail) -> str:
    return store.key("retired", generation, detail)


def retired_keys(store: Store, generation: str) -> list[str]:
    return [retired_key(store, generation, detail) for detail in _DETAILS]


def records_of(daily: Counts) -> list[bytes]:
    """One for each of `retired_keys`."""
    return [zlib.compress(table.encode(), 1) for table in (totals_by_arm(daily, None), daily)]


def append_retired(store: Store, generation: str, daily: Counts) -> None:
    """For totals that no consumer retired, as `import` brings. Not safe to repeat for one generation."""
    with store.client() as client:
        for key, record in zip(retired_keys(store, generation), records_of(daily), strict=True):
            client.rpush(key, record)


def read_retired(store: Store, generation: str, detail: Detail, records: int) -> Counts:
    """The sum of the first so many records."""
    key, blobs = retired_key(store, generation, detail), []
    with store.client() as client:
        for first in range(0, records, _PAGE):
            blobs += client.lrange(key, first, min(first + _PAGE, records) - 1)
    return Counts.sum([Counts.decode(zlib.decompress(blob)) for blob in blobs])
