"""Route: reads the source topics, and writes each message as a row to the shuffle partition that owns its id."""

from contextlib import suppress
from typing import Any

import numpy as np

from stream_bandit.consumer import metrics
from stream_bandit.consumer.assignment import SourceAssignment
from stream_bandit.consumer.dependencies import Dependencies
from stream_bandit.consumer.envelopes import Envelopes, read_envelopes, split_runs
from stream_bandit.consumer.labelling import Labeller
from stream_bandit.consumer.losses import mark_of
from stream_bandit.consumer.packing import pack, shuffle
from stream_bandit.consumer.sources import Source
from stream_bandit.errors import BanditError
from stream_bandit.join import batch
from stream_bandit.join.batch import Mark
from stream_bandit.join.contexts import Contexts
from stream_bandit.join.rows import Rows, concatenate
from stream_bandit.kafka.cluster import Partition
from stream_bandit.kafka.dead_letters import DeadLetter
from stream_bandit.kafka.reader import Fetched
from stream_bandit.kafka.registry import make_decoders
from stream_bandit.pacing import Budget
from stream_bandit.store.crowding import note_crowded
from stream_bandit.store.experiments import watch_experiments
from stream_bandit.store.units import read_unit_hasher

# Messages are read in chunks: enough to spread NumPy's cost per call, and few enough to stay in the CPU's cache.
_CHUNK_BYTES = 400_000
_CHUNK_MESSAGES = 800, 5_000
# In a backlog, batches grow to about the largest that one shuffle message holds.
_ROWS_PER_SHUFFLE_PARTITION = 14_000
_LONGEST_READ_SECONDS = 1.0
_MARKED_MESSAGES = 8
# How long live events gather before they are shuffled: a trade of freshness against cost per event.
_GATHER_SECONDS = 0.1
# Each turn has a fixed cost. So turns with fewer rows than this are held to a rate, after a first burst of them.
_TRICKLE_ROWS = 50
_TRICKLE_TURNS_A_SECOND, _TRICKLE_BURST = 2, 20


class Router:
    """`step` may be called again after it raises Unavailable, and goes on where it stopped."""

    def __init__(self, uses: Dependencies) -> None:
        self._settings, self._store, self._installation = uses.settings, uses.store, uses.installation
        self._clock, self._broker_clock = uses.clock, uses.broker_clock
        self._failures, self._guard = uses.failures, uses.guard
        self.decoders = make_decoders(uses.settings)
        self._labeller = Labeller(uses.settings, watch_experiments(uses.store), read_unit_hasher(uses.store))
        self._topics = self._guard.topics()
        self._writer = uses.writer(uses.broker_clock.note_stamp)
        self.assignment = SourceAssignment(uses)

        self._chunk = _CHUNK_MESSAGES[0]
        self._trickle_turns = Budget(_TRICKLE_TURNS_A_SECOND, _TRICKLE_BURST)
        self._unpacked: list[tuple[str, list[Any]]] = []
        self._ends: dict[Partition, int] = {}
        self._ends_when_defined: dict[Partition, int] = {}
        self._rows: list[Rows] = []
        self._contexts: list[Contexts] = []
        self._eligible: dict[int, bytes] = {}
        self._spreads: list[np.ndarray] = []
        self._runs: list[tuple[Partition, int]] = []
        self._letters: list[DeadLetter] = []

    def step(self, may_wait: bool) -> bool:
        """Lets live events gather for a moment, or reads on in a backlog, and shuffles. True if more is waiting."""
        self._pack_fetched()
        if self._rows:
            self._send()
        self._writer.flush()
        self.assignment.update(self._topics)
        is_trickle = self._trickle_turns.left(self._clock.monotonic()) < 1
        gather_seconds = 1 / _TRICKLE_TURNS_A_SECOND if is_trickle else _GATHER_SECONDS
        is_behind = self._read(gather_seconds * may_wait)
        if may_wait and 0 < sum(rows.size for rows in self._rows) < _TRICKLE_ROWS:
            self._trickle_turns.spend(1, self._clock.monotonic())
        self.assignment.advance_idle(had_messages=bool(self._rows))
        if self._rows or self.assignment.has_news:
            self._send()
        return is_behind

    def close(self) -> None:
        with suppress(BanditError):
            self._writer.flush(0)
            self.assignment.commit()
        self.assignment.close()
        self._writer.close()

    def _read(self, wait_seconds: float) -> bool:
        started = self._clock.monotonic()
        most = _ROWS_PER_SHUFFLE_PARTITION * self._installation.shuffle_partitions
        count, self._ends_when_defined = 0, {}
        while count < most and (elapsed := self._clock.monotonic() - started) < _LONGEST_READ_SECONDS:
            timeout = max(wait_seconds - elapsed, self.assignment.backlog_patience(count))
            fetched = self.assignment.read(self._chunk, timeout)
            self._keep(fetched)
            self._pack_fetched()
            count = sum(rows.size for rows in self._rows)
            if not fetched.is_full:
                return False
            self._chunk = _chunk_for(fetched.messages[:10])
        return True

    def _keep(self, fetched: Fetched) -> None:
        by_topic: dict[Any, list[Any]] = {}
        for topic, run in split_runs(fetched.messages, [message.topic() for message in fetched.messages]):
            by_topic.setdefault(topic, []).extend(run)
        self._unpacked, self._ends = list(by_topic.items()), fetched.ends

    def _pack_fetched(self) -> None:
        while self._unpacked:
            self._pack(*self._unpacked[-1])
            self._unpacked.pop()
        for at, end in self._ends.items():
            source = self.assignment.sources[at]
            source.offset = max(source.offset, end)
        self._ends = {}

    def _pack(self, topic: str, messages: list[Any]) -> None:
        """Changes nothing until the last call that can raise has returned."""
        runs: list[tuple[Partition, Envelopes]] = []
        progress: dict[Partition, int] = {}
        marks: dict[Partition, Mark] = {}
        for number, run in split_runs(messages, [message.partition() for message in messages]):
            at = Partition(topic, number)
            source, marks[at] = self.assignment.sources[at], mark_of(*run[-_MARKED_MESSAGES:])
            self._guard.check_continues(at, source.offset, source.mark, marks[at])
            own, progress[at] = read_envelopes(
                run, progress.get(at, source.progress), self._broker_clock.now()
            )
            runs.append((at, own))
        # A message may name an experiment that is newer than the definitions, unless it is older than they are.
        if any(own.offsets[-1] >= self._ends_when_defined.get(at, 0) for at, own in runs):
            self._labeller.refresh()
            self._ends_when_defined = {at: source.end for at, source in self.assignment.sources.items()}
        envelopes = Envelopes._make(map(np.concatenate, zip(*(own for _, own in runs), strict=True)))
        decoded = self.decoders[topic].decode(
            [message.value() for message in messages], messages, self._labeller.uses
        )
        packed = pack(decoded, envelopes, self._labeller)

        for name, error in packed.failures.items():
            self._failures.note("route", name, error)
        if packed.contexts.size:
            before = sum(rows.size for rows in self._rows)
            self._contexts.append(packed.contexts._replace(place=packed.contexts.place + before))
        self._rows.append(packed.rows)
        self._spreads.append(packed.spread)
        self._eligible |= packed.eligible
        row_counts = np.add.reduceat(
            packed.sizes, np.cumsum([0, *(len(own.offsets) for _, own in runs[:-1])])
        )
        for (at, own), row_count in zip(runs, row_counts.tolist(), strict=True):
            source = self.assignment.sources[at]
            source.offset, source.progress, source.mark = int(own.offsets[-1]) + 1, progress[at], marks[at]
            self._runs.append((at, row_count))

        # One letter keeps a message, however many of its items cannot be used. It has the first one's reason.
        stream, rows = self._installation.streams[topic].name, sorted(packed.reasons, reverse=True)
        places = packed.sizes.cumsum().searchsorted(rows, side="right").tolist()
        for place, row in sorted(dict(zip(places, rows, strict=True)).items()):
            timing = int(envelopes.record_times[place]), int(envelopes.arrivals[place])
            self._letters.append(DeadLetter.of(messages[place], packed.reasons[row], stream, *timing))

    def _send(self) -> None:
        # 1. Rows from a topic that was replaced under the reader must not be sent under the old one's offsets.
        self._topics = self._guard.topics()

        # 2. Dead letters first, so that none is tallied without being kept.
        letters, self._letters = self._letters, []
        for letter in letters:
            letter.send(self._writer, self._settings.topic.dead_letters)
        metrics.DEAD_LETTERS.inc(len(letters))
        self._writer.flush()

        # 3. Crowded quotas, so that whoever sees these rows counted sees the warning too.
        if (overflow := self._labeller.admission.take_overflow()).impressions:
            metrics.OVERFLOW.inc(overflow.impressions)
            note_crowded(self._store, overflow.latest)

        # 4. The rows, with the ranges that they cover.
        for partition, rows in self._take_batches():
            for message in batch.encode(rows):
                self._writer.send(self._settings.topic.shuffle, message, partition)
        self._writer.flush()
        self._broker_clock.adjust()

    def _take_batches(self) -> list[tuple[int, batch.Batch]]:
        news: dict[Partition, Source] = {
            at: one for at, one in self.assignment.sources.items() if one.has_news
        }
        streams, topics = self._installation.streams, self._installation.source_topics(self._settings)
        header = batch.Header(
            self._installation.id,
            self._installation.shuffle_partitions,
            {streams[topic].name: self._topics[topic].partitions for topic in topics},
            self._settings.grace,
            self._labeller.longest_window,
            [source.take_span() for source in news.values()],
        )
        indexes = {at: index for index, at in enumerate(news)}
        span = np.array([indexes[at] for at, _ in self._runs], np.uint16).repeat(
            [size for _, size in self._runs]
        )
        rows, spread = concatenate(self._rows), np.concatenate([np.empty(0, np.uint32), *self._spreads])
        contexts, labeller = Contexts.merged(self._contexts), self._labeller
        whole = batch.Batch(
            header,
            labeller.encoded,
            rows,
            span,
            batch.NO_ROLES,
            contexts,
            labeller.categories,
            self._eligible,
        )
        self._rows, self._contexts, self._spreads, self._runs, self._eligible = [], [], [], [], {}
        metrics.MESSAGES_ROUTED.inc(rows.size)
        batches = list(shuffle(whole, spread))
        self._labeller.renew()
        return batches


def _chunk_for(sample: list[Any]) -> int:
    fewest, most = _CHUNK_MESSAGES
    return min(max(_CHUNK_BYTES * len(sample) // (sum(map(len, sample)) + 1), fewest), most)
