"""`resume`: says where consumers go on after Kafka has lost messages, or in a mirror. Nothing counts twice."""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from functools import cache
from typing import Literal

from stream_bandit.consumer.losses import describe_trimmed, find_cut, mark_of
from stream_bandit.consumer.sources import Coverage, coverage_of
from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.join import batch
from stream_bandit.join.batch import Mark
from stream_bandit.join.bitmap import HeldBitmap
from stream_bandit.join.log_position import Cursor, LogPosition
from stream_bandit.join.partition import JoinState
from stream_bandit.kafka.cluster import Partition, Topic, open_cluster, partitions_of
from stream_bandit.kafka.reader import scan
from stream_bandit.operations.install import prepare_topics
from stream_bandit.operations.mirror import MirroredPartition
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.installation import Cut, Stream, read_installation
from stream_bandit.store.joins import load_join, write_installation
from stream_bandit.store.notes import expect_joined
from stream_bandit.times import format_time

OldMessages = Literal["skip", "count"]


def resume(settings: Settings, dry_run: bool = False, old_messages: OldMessages | None = None) -> list[str]:
    """Returns what was lost or has moved, in words."""
    with closing(Store(settings)) as store:
        plan = _Plan(settings, store, old_messages)
        cluster, shuffle = plan.cluster, settings.topic.shuffle
        names = [*plan.stored.source_topics(settings), shuffle]
        if not dry_run and len(cluster.topics(names)) < len(names):
            prepare_topics(settings, cluster, plan.stored.shuffle_partitions)
        topics = cluster.topics(names)
        plan.notes += [f"topic {name} was deleted" for name in names if name not in topics]

        # The joins come first, since what they have yet to read need not be routed again.
        plan.place_joins(topics.get(shuffle))
        for name in sorted(topics.keys() & plan.stored.streams.keys()):
            plan.place_source(name, topics[name])

        if plan.notes and not dry_run:
            if plan.moved_joins:
                expect_joined(store, dict.fromkeys(plan.moved_joins, 0))
            if not write_installation(
                store, plan.installation, plan.stored, plan.moved_joins, plan.bitmap_pages
            ):
                raise BanditError("the namespace changed meanwhile; run `resume` again")
    return plan.notes


class _Plan:
    """Works out the new installation and joins, and writes nothing."""

    def __init__(self, settings: Settings, store: Store, old_messages: OldMessages | None) -> None:
        self.stored = read_installation(store)
        self.installation = deepcopy(self.stored)
        self.installation.cuts = []
        self.cluster = open_cluster(settings, self.stored)
        self.moved_joins: dict[int, JoinState] = {}
        self.bitmap_pages: dict[int, dict[int, bytes]] = {}
        self.notes: list[str] = []
        self._settings, self._store, self._old_messages = settings, store, old_messages
        # Each join as it will be once it has read its partition to the end.
        self._drained: list[JoinState] = []

    def place_joins(self, topic: Topic | None) -> None:
        name, count = self._settings.topic.shuffle, self.stored.shuffle_partitions
        joins = {Partition(name, number): load_join(self._store, number) for number in range(count)}
        if topic is None:
            self._drained = [stored.state for stored in joins.values()]
            return
        if topic.partitions < count:
            raise BanditError(f"topic {name} needs {count} partitions")
        is_same = topic.has_id(self.stored.shuffle_topic_id)
        if not is_same:
            self.installation.shuffle_topic_id = topic.id
        for at, (_, state, pages) in joins.items():
            place = self._place_in_same_log if is_same else self._place_in_copy
            place(at, state, HeldBitmap(pages))
        self._drain({at: stored.state for at, stored in joins.items()})
        if forgetful := len(self.moved_joins) - len(self.bitmap_pages):
            self.notes.append(
                f"topic {name} has lost rows in {forgetful} partitions. Counts are kept and uncounted events are "
                "routed again, but those partitions' open impressions are forgotten: their clicks will be unmatched"
            )
        elif not is_same:
            self.notes.append(f"topic {name} is a copy of the one that was read, with all open impressions")

    def place_source(self, name: str, topic: Topic) -> None:
        stream, partitions = self.installation.streams[name], partitions_of({name: topic})
        if not topic.has_id(stream.topic_id):
            starts = self._begin_stream(
                Stream(f"{name}/{topic.id}", topic.id, {}), partitions, self._start_in_copy
            )
            skipped = sum(starts.values()) - sum(self.cluster.beginnings(partitions).values())
            self.notes.append(
                f"topic {name} is a copy of the one that was read: counting goes on after {skipped:,} of its messages"
                if skipped
                else f"topic {name} was created again: the old one's unread messages are lost, and the new one is "
                "read whole"
            )
            return
        beginnings, cuts = self.cluster.beginnings(partitions), {}
        for at in partitions:
            each = [coverage_of([state], self.stored, at) for state in self._drained]
            if (wanted := min(one.offset for one in each)) < beginnings[at]:
                stream.starts[at.number] = beginnings[at]
                self.notes.append(describe_trimmed(at, wanted, beginnings[at]))
            furthest = max(each, key=lambda one: one.offset)
            if cut := self._cut_in(at, furthest.offset, furthest.mark):
                cuts[at] = cut.offset
                self.notes.append(str(cut))

        def start_in_cut_log(at: Partition, covered: Coverage) -> int:
            return max(min(covered.offset, cuts.get(at, covered.offset)), beginnings[at])

        if cuts:
            self._begin_stream(stream, partitions, start_in_cut_log)

    def _begin_stream(
        self, stream: Stream, partitions: list[Partition], start_of: Callable[[Partition, Coverage], int]
    ) -> dict[int, int]:
        """Offsets will be used again, for other messages, so the joins must take them for another stream's."""
        topic, start_of = partitions[0].topic, cache(start_of)
        known = {self.stored.streams[topic].name}.union(*(state.position.cursors for state in self._drained))
        while stream.name in known:
            stream.name += "+"
        stream.starts = {
            at.number: start_of(at, coverage_of(self._drained, self.stored, at)) for at in partitions
        }
        self.installation.streams[topic] = stream
        # A join that is ahead of the slowest knows by their ids the rows that come again, unless it has forgotten them.
        for number in self.moved_joins.keys() - self.bitmap_pages.keys():
            own = {at: coverage_of([self._drained[number]], self.stored, at) for at in partitions}
            self.moved_joins[number].position.cursors[stream.name] = {
                at.number: Cursor(start_of(at, covered)) for at, covered in own.items()
            }
        return stream.starts

    def _start_in_copy(self, at: Partition, covered: Coverage) -> int:
        copy = MirroredPartition(self._settings, self.cluster, at)
        counted_until = max(covered.progress, min(state.position.watermark for state in self._drained))
        if last := copy.find(covered.mark, covered.offset):
            return int(last.offset()) + 1
        if self._old_messages == "count" or not counted_until:
            return copy.beginning
        if (start := copy.first_after(counted_until)) > copy.beginning and not self._old_messages:
            raise InvalidInput(
                f"{at} has messages from before {format_time(counted_until)}, up to which all was counted, but not "
                "the last one that was read. If the topic is a mirror that fell behind, run `resume --old-messages "
                "skip`; if those messages are new, `resume --old-messages count`"
            )
        return start

    def _place_in_same_log(self, at: Partition, state: JoinState, bitmap: HeldBitmap) -> None:
        position, beginning = state.position, self.cluster.beginnings([at])[at]
        cut = self._cut_in(at, position.offset, position.mark)
        if cut or _restore_start(state, bitmap).offset < beginning:
            self._forget_rows(
                at, state, max(min(cut.offset, position.offset) if cut else position.offset, beginning)
            )

    def _place_in_copy(self, at: Partition, state: JoinState, bitmap: HeldBitmap) -> None:
        """The rows stay if the copy has all that a restore reads, with nothing left out or repeated."""
        copy, position = MirroredPartition(self._settings, self.cluster, at), state.position
        first = _restore_start(state, bitmap)
        if last := copy.find(position.mark, position.offset):
            distance = last.offset() + 1 - position.offset
            start = first.offset + distance
            before = copy.find(first.mark, start) if start > copy.beginning else None
            if start == (before.offset() + 1 if before else copy.beginning):
                for one in filter(None, (position, state.split)):
                    one.shift(distance)
                position.mark = mark_of(last)
                self.moved_joins[at.number], self.bitmap_pages[at.number] = state, bitmap.shifted(distance)
                return
        # Not from the beginning: a retry's batches would count again.
        self._forget_rows(at, state, copy.end)

    def _forget_rows(self, at: Partition, state: JoinState, offset: int) -> None:
        position = state.position
        position.offset, position.mark = offset, None
        position.retry_offset = min(position.retry_offset, offset - 1)
        state.forget_rows()
        self.moved_joins[at.number] = state

    def _drain(self, states: dict[Partition, JoinState]) -> None:
        drained = {at.number: deepcopy(state) for at, state in states.items()}
        starts = {at: state.position.offset for at, state in states.items()}
        for message in scan(self._settings, starts, self.cluster.ends(starts)):
            if (read := batch.decode(message.value())) and read.header.installation == self.stored.id:
                drained[message.partition()].position.advance(message.offset(), read)
        self._drained = list(drained.values())

    def _cut_in(self, at: Partition, read_to: int, mark: Mark | None) -> Cut | None:
        """The earliest of those that consumers met, and the one that the log shows now."""
        cuts = [cut for cut in self.stored.cuts if (cut.topic, cut.partition) == at]
        found = find_cut(self._settings, self.cluster, at, read_to, mark)
        return min([*cuts, found] if found else cuts, key=lambda cut: cut.offset, default=None)


def _restore_start(state: JoinState, bitmap: HeldBitmap) -> LogPosition:
    return min(filter(None, (bitmap.start(), state.split, state.position)), key=lambda one: one.offset)
