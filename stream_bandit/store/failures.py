"""Work that fails for one experiment. It must not stop the others', so it is noted for `status` and tried again."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

import msgspec

from stream_bandit import limits
from stream_bandit.errors import BanditError
from stream_bandit.store.connection import Store
from stream_bandit.store.presence import server_time
from stream_bandit.times import MINUTE, SECOND

Stage = Literal["serve", "route", "fit", "allocations"]

# Failed work is tried again at least this often, so a failure that is not noted again has ended.
RETRY = 10 * SECOND
_SHOWN_FOR = MINUTE
_EFFECTS: dict[Stage, str] = {
    "serve": "cannot be served as it is now",
    "route": "cannot be counted, so its impressions become dead letters",
    "fit": "cannot be fitted, so its last posterior stands",
    "allocations": "cannot have its allocation published",
}

_log = logging.getLogger("stream_bandit.failures")


class Failure(NamedTuple):
    experiment: str
    stage: Stage
    reason: str

    def __str__(self) -> str:
        return f"experiment {self.experiment!r} {_EFFECTS[self.stage]}: {self.reason}"


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, BanditError) else repr(error)[: limits.NAME_LENGTH]


class FailureLog:
    """Any thread may `note`, which does not block. One thread calls `publish` now and then."""

    def __init__(self) -> None:
        self._noted_at: dict[tuple[Stage, str], float] = {}
        self._unpublished: list[Failure] = []

    def note(self, stage: Stage, experiment: str, error: Exception) -> None:
        now = time.monotonic()
        if now >= self._noted_at.get((stage, experiment), -RETRY) + RETRY / SECOND / 2:
            self._noted_at[stage, experiment] = now
            self._unpublished.append(failure := Failure(experiment, stage, describe(error)))
            _log.error("%s", failure, exc_info=None if isinstance(error, BanditError) else error)

    @contextmanager
    def isolating(self, stage: Stage, experiment: str) -> Iterator[None]:
        """Lets only BanditError through, which is about the servers and so concerns all experiments."""
        try:
            yield
        except BanditError:
            raise
        except Exception as error:
            self.note(stage, experiment, error)

    def publish(self, store: Store) -> None:
        failures, self._unpublished = self._unpublished, []
        if not failures:
            return
        # A Decider's credentials may be for reading only.
        with suppress(BanditError), store.client() as client:
            now = server_time(store)
            client.zadd(store.key("failures"), dict.fromkeys(map(msgspec.json.encode, failures), now))
            client.zremrangebyscore(store.key("failures"), "-inf", now - _SHOWN_FOR)


def read_failures(store: Store) -> list[Failure]:
    """The newest of each experiment and stage, in the last minute."""
    with store.client() as client:
        members = client.zrangebyscore(store.key("failures"), server_time(store) - _SHOWN_FOR, "+inf")
    failures = (msgspec.json.decode(member, type=Failure) for member in members)
    return sorted({failure[:2]: failure for failure in failures}.values())
