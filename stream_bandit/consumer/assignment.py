"""The source partitions that this consumer routes: where each starts, when it waits, and when it is idle."""

import logging
from collections.abc import Mapping

import msgspec

from stream_bandit import times
from stream_bandit.consumer import metrics
from stream_bandit.consumer.dependencies import Dependencies
from stream_bandit.consumer.sources import Coverage, Source, coverage_of
from stream_bandit.join.batch import Mark
from stream_bandit.kafka.cluster import OffsetQuery, Partition, Topic, partitions_of
from stream_bandit.kafka.reader import Fetched, OffsetGone
from stream_bandit.pacing import Timer
from stream_bandit.store.installation import not_installed
from stream_bandit.store.joins import read_states

_COVERAGE_SECONDS = 0.5
_REWIND_SECONDS = 10.0
_QUICKEST_BEAT_SECONDS = 0.25
_SLOWEST_BEAT_SECONDS = 5.0
# A broker stamps a message a moment before readers can see it.
_APPEND_MARGIN = 250
_LEAST_LEAD = 2 * times.SECOND
# Further behind than this many messages, larger batches matter more than freshness.
_BACKLOG = 50_000

_log = logging.getLogger(__name__)


class SourceAssignment:
    def __init__(self, uses: Dependencies) -> None:
        self.sources: dict[Partition, Source] = {}
        self._store, self._cluster, self._installation = uses.store, uses.cluster, uses.installation
        self._clock, self._broker_clock, self._guard = uses.clock, uses.broker_clock, uses.guard
        self._topics = uses.installation.source_topics(uses.settings)
        self._membership = uses.membership("route", self._topics)
        self._reader = uses.reader(gather_bytes=64_000)
        self._coverage: dict[Partition, Coverage] = {}
        self._coverage_timer = Timer(_COVERAGE_SECONDS, uses.clock)
        self._rewound_at: dict[Partition, float] = {}
        self._beat_at = self._active_at = 0.0
        self._end_query: tuple[float, OffsetQuery] | None = None
        self._lead = max(uses.settings.grace // 2, _LEAST_LEAD)

    @property
    def has_joined(self) -> bool:
        return self._membership.has_joined

    @property
    def has_news(self) -> bool:
        return any(source.has_news for source in self.sources.values())

    def update(self, topics: Mapping[str, Topic]) -> None:
        """Follows the group and the joins. Call it only when all that was read has been acknowledged."""
        self._membership.poll()
        owned = self._membership.partitions
        if owned != self.sources.keys() or self._coverage_timer.is_due:
            self.commit()
            self._read_coverage({*owned, *partitions_of({name: topics[name] for name in self._topics})})
            self._drop(*self.sources.keys() - owned)
            self._open(owned - self.sources.keys())
            self._close_gaps()
        self._pace()

    def read(self, most: int, timeout_seconds: float) -> Fetched:
        try:
            return self._reader.read(most, timeout_seconds)
        except OffsetGone as gone:
            source = self.sources[gone.partition]
            self._guard.explain_missing(gone.partition, source.offset, source.offset, source.mark)

    def backlog_patience(self, count: int) -> float:
        """How long to wait for the next fetch, rather than end a batch of `count` messages early."""
        behind = sum(source.end - source.offset for source in self.sources.values() if not source.is_paused)
        return 0.1 if count and behind > _BACKLOG else 0.0

    def advance_idle(self, had_messages: bool) -> None:
        """A partition has reached time T only when a query begun after T shows that it was read to its end."""
        now = self._clock.monotonic()
        if had_messages:
            self._active_at = now
        if self._end_query is None:
            slowest = min(_SLOWEST_BEAT_SECONDS, self._lead / 4000)
            if now - self._beat_at >= max(min(now - self._active_at, slowest), _QUICKEST_BEAT_SECONDS):
                self._beat_at = now
                self._end_query = now, self._cluster.ask_ends(self.sources)
        elif self._end_query[1].is_done():
            (asked_at, query), self._end_query = self._end_query, None
            for at, end in query.answered().items():
                if source := self.sources.get(at):
                    source.end = end
                    if source.offset >= end:
                        source.progress = max(
                            source.progress, self._broker_clock.at(asked_at) - _APPEND_MARGIN
                        )

    def commit(self) -> None:
        """Call it only when all that was sent has been acknowledged."""
        self._membership.commit(
            {
                at: (source.sent, self._note(at.topic) + msgspec.json.encode(source.sent_mark).decode())
                for at, source in self.sources.items()
            }
        )

    def close(self) -> None:
        self._membership.close()
        self._reader.close()

    def _note(self, topic: str) -> str:
        """Stored with each committed offset, ahead of its mark. A tool that resets the group does not keep it."""
        return f"{self._installation.id} {self._installation.streams[topic].name} "

    def _read_coverage(self, partitions: set[Partition]) -> None:
        states = read_states(self._store).values()
        if not states:
            raise not_installed(self._store)
        self._coverage = {at: coverage_of(states, self._installation, at) for at in partitions}
        self._coverage_timer.restart()
        metrics.LAG.set(
            sum(
                max(one.end - self._coverage[at].offset, 0)
                for at, one in self.sources.items()
                if at in partitions
            )
        )

    def _open(self, partitions: set[Partition]) -> None:
        """Starts where the last owner says it stopped, or else where the joins are known to be."""
        if not partitions:
            return
        for at, (committed, note) in self._membership.committed(partitions).items():
            offset, mark = self._coverage[at].offset, self._coverage[at].mark
            if note.startswith(prefix := self._note(at.topic)) and committed > offset:
                offset, mark = committed, msgspec.json.decode(note.removeprefix(prefix), type=Mark | None)
            self._start(at, offset, mark)
        self._active_at = self._clock.monotonic()
        _log.info(
            "routing", extra={"offsets": {str(at): self.sources[at].offset for at in sorted(partitions)}}
        )

    def _start(self, at: Partition, offset: int, mark: Mark | None) -> None:
        stream = self._installation.streams[at.topic]
        self.sources[at] = Source(stream, at.number, offset, offset, self._coverage[at].progress, mark, mark)
        self._reader.open({at: offset})

    def _drop(self, *partitions: Partition) -> None:
        # A paused partition is not being read.
        self._reader.drop(*(at for at in partitions if not self.sources[at].is_paused))
        for at in partitions:
            del self.sources[at]

    def _close_gaps(self) -> None:
        now = self._clock.monotonic()
        for at in list(self.sources):
            coverage = self._coverage[at]
            if coverage.has_gap and now - self._rewound_at.get(at, -_REWIND_SECONDS) >= _REWIND_SECONDS:
                _log.warning("a routed range is missing from the shuffle topic", extra={"partition": str(at)})
                self._rewound_at[at] = now
                self._drop(at)
                self._start(at, coverage.offset, coverage.mark)

    def _pace(self) -> None:
        """Holds back partitions that are far ahead of the slowest, since the joins must remember the difference."""
        progress = {at: one.progress for at, one in self._coverage.items()}
        progress |= {at: source.progress for at, source in self.sources.items()}
        slowest = min(progress.values(), default=0)
        for at, source in self.sources.items():
            # Only a partition with a backlog of its own is paused, so that live traffic never waits for a peer.
            lead = source.progress - slowest
            if source.is_paused and lead <= self._lead // 2:
                source.is_paused = False
                self._reader.open({at: source.offset})
            elif not source.is_paused and lead > self._lead and source.end > source.offset:
                source.is_paused = True
                self._reader.drop(at)
        metrics.PAUSED_PARTITIONS.set(sum(source.is_paused for source in self.sources.values()))
