"""`dead-letters retry`: counts the letters that can now be read, once each, together with their clicks.

The shuffle topic is the record of what was counted. A run reads it to learn which letters are still dead, and to
find the other rows of their ids: a click that found no impression must meet it now, or the arm would look worse
than it is. Both go back through the shuffle, at their first arrival times.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice
from typing import NamedTuple

import msgspec
import numpy as np

from stream_bandit.arrays import Bools, Ints, isin_sorted, ranks
from stream_bandit.consumer.envelopes import Envelopes
from stream_bandit.consumer.labelling import IGNORED, Labeller
from stream_bandit.consumer.packing import hash_ids, pack
from stream_bandit.join import batch
from stream_bandit.join.labels import Kind, Labels
from stream_bandit.join.rows import Rows, concatenate
from stream_bandit.kafka.cluster import Partition, open_cluster
from stream_bandit.kafka.dead_letters import DeadLetter
from stream_bandit.kafka.registry import make_decoders
from stream_bandit.kafka.writer import Writer
from stream_bandit.operations.dead_letters import Excerpts, read_letters
from stream_bandit.operations.shuffle_log import Located, Origins, ShuffleLog
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import watch_experiments
from stream_bandit.store.installation import read_installation
from stream_bandit.store.notes import expect_joined, note_retried
from stream_bandit.store.units import read_unit_hasher
from stream_bandit.store.versioned import new_version

_CHUNK = 10_000
# Impressions stay dead letters while more than this share of their clicks are unreadable.
_UNREADABLE_CLICKS = 0.05
_POSSIBLE_ID = re.compile(r'"([^"]+)"|(-?\d+)')


class Retried(msgspec.Struct):
    recovered: int = 0
    recovered_before: int = 0
    still_unusable: int = 0
    too_old: int = 0
    waiting_for_their_clicks: int = 0


class _Reread(NamedTuple):
    # The rows that the letters make now, dead ones too.
    located: Located
    # Of each thing that could be an id, in the unreadable letters that could be clicks.
    possible_click_keys: np.ndarray
    # Letters of topics that are no longer read.
    unmapped: int


def retry_dead_letters(settings: Settings) -> Retried:
    # A writer that is used as soon as it is made waits half a second for its producer id.
    with closing(Store(settings)) as store, closing(Writer(settings)) as writer:
        installation = read_installation(store)
        cluster = open_cluster(settings, installation)
        log = ShuffleLog(settings, cluster, installation.id, installation.shuffle_partitions)

        # 1. Read the letters again, by the experiments and mappings as they are now.
        labeller = Labeller(settings, watch_experiments(store), read_unit_hasher(store))
        labels, origins = Labels(), Origins()
        labeller.refresh()
        reread = _read_again(settings, read_letters(settings, cluster), labeller, origins, len(log.ends))
        rows = reread.located.rows._replace(label=labels.number(labeller.encoded)[reread.located.rows.label])
        is_dead = labels.kind[rows.label] == Kind.DEAD_LETTER
        still_dead, usable = rows.origin[is_dead], reread.located._replace(rows=rows).where(~is_dead)
        unusable, rows = reread.unmapped + len(np.unique(still_dead)), usable.rows
        if not rows.size:
            return Retried(still_unusable=unusable)

        # 2. Find their ids' other rows in the shuffle topic.
        earliest_company = rows.arrival - labeller.longest_window - settings.grace
        since = int(np.minimum(earliest_company, rows.arrival - settings.remember).min())
        logged = log.rows_of(rows.key, rows.origin, since, labels, origins)

        # 3. Choose those that are not counted yet, and that can meet all of their clicks.
        was_dead = labels.kind[logged.rows.label] == Kind.DEAD_LETTER
        owed = _not_counted(rows, logged.rows.where(~was_dead), labels)
        intact = np.isin(rows.origin, logged.rows.origin[was_dead]) & (earliest_company >= log.whole_since())
        held_back = _lacking_clicks(rows, owed & intact, logged.rows, reread.possible_click_keys, labels)
        chosen = usable.where(owed & intact & ~held_back)

        # 4. Each takes the place of one of its message's dead rows, while more of those are tallied than remain.
        messages = chosen.rows.origin
        settled = np.append(logged.rows.origin[logged.role == batch.Role.RECOVERED], still_dead)
        places = _count_in(logged.rows.origin[was_dead], messages) - _count_in(settled, messages)
        chosen.role[ranks(messages) >= places] = batch.Role.FURTHER

        # 5. Send them through the shuffle, each with its company.
        header = batch.Header(installation.id, len(log.ends), {}, settings.grace, labeller.longest_window, [])
        is_company = np.isin(logged.rows.key, chosen.rows.key) & (
            labels.kind[logged.rows.label] <= Kind.CLICK
        )
        sent, run = (
            Located.joined([logged.where(is_company).as_role(batch.Role.COUNTED), chosen]),
            new_version(),
        )
        for number in np.unique(chosen.partition).tolist():
            at = Partition(settings.topic.shuffle, number)
            own_header = msgspec.structs.replace(header, retry=batch.Retry(run, log.ends[at]))
            for message in _encode(own_header, sent.where(sent.partition == number), labels, origins):
                writer.send(at.topic, message, number)
        writer.flush(60)
        expect_joined(store, {at.number: end for at, end in cluster.ends(log.ends).items()})
        unfinished = np.append(rows.origin[owed & (~intact | held_back)], still_dead)
        note_retried(store, origins.describe(np.setdiff1d(rows.origin, unfinished)))
    return Retried(
        recovered=len(np.unique(messages)),
        recovered_before=len(np.setdiff1d(rows.origin, np.append(rows.origin[owed], still_dead))),
        still_unusable=unusable,
        too_old=len(np.unique(rows.origin[owed & ~intact])),
        waiting_for_their_clicks=int(held_back.sum()),
    )


def _read_again(
    settings: Settings, letters: Iterator[DeadLetter], labeller: Labeller, origins: Origins, partitions: int
) -> _Reread:
    decoders, parts, unmapped = make_decoders(settings), [], 0
    excerpts = Excerpts(settings)
    possible_ids: list[str] = []
    while chunk := sorted(islice(letters, _CHUNK), key=lambda letter: letter.topic):
        for topic, group in groupby(chunk, lambda letter: letter.topic):
            same = list(group)
            if topic not in decoders:
                unmapped += len(same)
                continue
            envelopes = Envelopes(*np.array([(one.offset, one.record_time, one.arrival) for one in same]).T)
            decoded = decoders[topic].decode([one.original for one in same], same, labeller.uses)
            rows, spread, reasons, contexts, sizes, *_ = pack(decoded, envelopes, labeller)
            letter = np.arange(len(same)).repeat(sizes)
            sources = np.array([origins.number(one.stream, one.partition) for one in same])
            origin = sources[letter] | envelopes.offsets[letter]
            # Ignored rows have no id. Distinct keys let a large batch of them be cut anywhere.
            rows = rows._replace(
                serial=origin, key=np.where(rows.label == IGNORED, origin.view(np.uint64), rows.key)
            )
            roles = np.full(rows.size, batch.Role.RECOVERED, np.uint8)
            parts.append(Located(rows, contexts, spread.astype(np.int64) % partitions, roles))
            if settings.holds_clicks(topic):
                possible_ids += _possible_ids(
                    (same[at] for at in {letter[row] for row in reasons if not rows.key[row]}), excerpts
                )
    return _Reread(Located.joined(parts), hash_ids(possible_ids)["key"], unmapped)


def _not_counted(rows: Rows, counted: Rows, labels: Labels) -> Bools:
    """A message owes as many rows as it makes now, less those that were counted. Its events come first."""
    owed = _count_in(rows.origin, rows.origin) - _count_in(counted.origin, rows.origin)
    is_ignored = labels.kind[rows.label] == Kind.IGNORED
    is_new = ~is_ignored & ~np.isin(
        rows.key ^ rows.origin.view(np.uint64), counted.key ^ counted.origin.view(np.uint64)
    )
    # More new ids than are owed show that a changed mapping has renamed those that were counted.
    spare = owed - _count_in(rows.origin[is_new], rows.origin)
    is_ignored[is_ignored] = ranks(rows.origin[is_ignored]) < spare[is_ignored]
    return np.asarray((is_new & (spare >= 0)) | is_ignored)


def _count_in(values: Ints, wanted: Ints) -> Ints:
    """How often each of `wanted` is among the values."""
    values = np.sort(values)
    return values.searchsorted(wanted, side="right") - values.searchsorted(wanted)


def _possible_ids(letters: Iterable[DeadLetter], excerpts: Excerpts) -> Iterator[str]:
    for letter in letters:
        text = excerpts.whole(letter.topic, letter.original).decode(errors="replace")
        yield from {quoted or number for quoted, number in _POSSIBLE_ID.findall(text)}


def _lacking_clicks(
    rows: Rows, chosen: np.ndarray, logged: Rows, unreadable: np.ndarray, labels: Labels
) -> np.ndarray:
    """All chosen impressions or none: holding back only the clicked ones would be just the bias to avoid."""
    impressions = chosen & (labels.kind[rows.label] == Kind.IMPRESSION)
    keys = np.sort(rows.key[impressions])
    known = concatenate([rows.where(chosen), logged])
    found = np.count_nonzero(isin_sorted(known.key[labels.kind[known.label] == Kind.CLICK], keys))
    missing = np.count_nonzero(isin_sorted(unreadable, keys))
    held_back: np.ndarray = impressions & (missing > _UNREADABLE_CLICKS * (found + missing))
    return held_back


def _encode(header: batch.Header, sent: Located, labels: Labels, origins: Origins) -> Iterator[bytes]:
    rows, contexts, _, roles = sent.take(sent.rows.key.argsort(kind="stable"))
    spans, span, offsets = origins.to_spans(rows.origin)
    header = msgspec.structs.replace(header, spans=spans)
    whole = batch.Batch(header, labels.encoded, rows._replace(serial=offsets), span, roles, contexts)
    return batch.encode(whole.take(slice(None)))
