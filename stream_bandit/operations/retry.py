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

from stream_bandit.arrays import Ints, isin_sorted
from stream_bandit.consumer.envelopes import Envelopes
from stream_bandit.consumer.labelling import DEAD_LETTER, IGNORED, Labeller
from stream_bandit.consumer.packing import hash_ids, pack
from stream_bandit.events.decoding import make_decoder
from stream_bandit.join import batch
from stream_bandit.join.contexts import Contexts
from stream_bandit.join.labels import Kind, Labels
from stream_bandit.join.rows import Rows, concatenate
from stream_bandit.kafka.cluster import Cluster
from stream_bandit.kafka.dead_letters import DeadLetter
from stream_bandit.kafka.writer import Writer
from stream_bandit.operations.dead_letters import read_letters
from stream_bandit.operations.shuffle_log import Origins, ShuffleLog
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import watch_experiments
from stream_bandit.store.installation import read_installation
from stream_bandit.store.notes import expect_joined, note_retried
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


class _Readable(NamedTuple):
    """Each row's `serial` is its origin."""

    rows: Rows
    contexts: Contexts
    partition: Ints
    # Of each thing that could be an id, in the unreadable letters that could be clicks.
    possible_click_keys: np.ndarray
    unusable: int


def retry_dead_letters(settings: Settings) -> Retried:
    # A writer that is used as soon as it is made waits half a second for its producer id.
    with closing(Store(settings)) as store, closing(Writer(settings)) as writer:
        installation = read_installation(store)
        cluster = Cluster(settings, installation.embedded)
        log = ShuffleLog(settings, cluster, installation.id, installation.shuffle_partitions)

        # 1. Read the letters again, by the experiments and mappings as they are now.
        labeller = Labeller(settings, watch_experiments(store))
        labels, origins = Labels(), Origins()
        labeller.refresh()
        readable = _read_again(settings, read_letters(settings, cluster), labeller, origins, len(log.ends))
        if not readable.rows.size:
            return Retried(still_unusable=readable.unusable)

        # 2. Find their ids' other rows in the shuffle topic.
        rows = readable.rows._replace(label=labels.number(labeller.encoded)[readable.rows.label])
        earliest_company = rows.arrival - labeller.longest_window - settings.grace
        logged, contexts = log.rows_of(rows.key, rows.serial, int(earliest_company.min()), labels, origins)
        contexts = Contexts.merged([contexts, readable.contexts])

        # 3. Choose those that are still dead, and that can meet all of their clicks.
        everywhere = concatenate(list(logged.values()))
        was_dead = labels.kind[everywhere.label] == Kind.DEAD_LETTER
        done = np.isin(rows.serial, everywhere.serial[~was_dead])
        intact = np.isin(rows.serial, everywhere.serial[was_dead]) & (earliest_company >= log.whole_since())
        chosen = intact & ~done
        held_back = _lacking_clicks(rows, chosen, everywhere, readable.possible_click_keys, labels)
        chosen &= ~held_back

        # 4. Send them through the shuffle, each with its company.
        header = batch.Header(installation.id, len(log.ends), {}, settings.grace, labeller.longest_window, [])
        run = new_version()
        for at, end in log.ends.items():
            recovered = rows.where(chosen & (readable.partition == at.number))
            own_header = msgspec.structs.replace(header, retry=batch.Retry(run, end))
            for message in _encode(own_header, recovered, logged[at], contexts, labels, origins):
                writer.send(at.topic, message, at.number)
        writer.flush(60)
        expect_joined(store, {at.number: end for at, end in cluster.ends(log.ends).items()})
        note_retried(store, origins.describe(rows.serial[done | chosen]))
    return Retried(
        recovered=int(chosen.sum()),
        recovered_before=int(done.sum()),
        still_unusable=readable.unusable,
        too_old=int((~intact & ~done).sum()),
        waiting_for_their_clicks=int(held_back.sum()),
    )


def _read_again(
    settings: Settings, letters: Iterator[DeadLetter], labeller: Labeller, origins: Origins, partitions: int
) -> _Readable:
    decoders = {topic: make_decoder(*settings.mappings_of(topic)) for topic in settings.source_topics}
    parts, contexts, unusable = [], [], 0
    spreads: list[Ints] = [np.empty(0, np.int64)]
    possible_ids: list[str] = []
    while chunk := sorted(islice(letters, _CHUNK), key=lambda letter: letter.topic):
        for topic, group in groupby(chunk, lambda letter: letter.topic):
            same = list(group)
            if topic not in decoders:
                unusable += len(same)
                continue
            envelopes = Envelopes(*np.array([(one.offset, one.record_time, one.arrival) for one in same]).T)
            originals = [one.original for one in same]
            rows, spread, reasons, own, _ = pack(originals, envelopes, decoders[topic], labeller)
            serial = np.array([origins.number(one.stream, one.partition) for one in same]) | rows.serial
            # Ignored rows have no id. Distinct keys let a large batch of them be cut anywhere.
            rows = rows._replace(
                serial=serial, key=np.where(rows.label == IGNORED, serial.view(np.uint64), rows.key)
            )
            parts.append(rows.where(rows.label != DEAD_LETTER))
            contexts.append(own._replace(place=serial[own.place]))
            spreads.append(spread[rows.label != DEAD_LETTER].astype(np.int64) % partitions)
            unusable += len(reasons)
            if settings.mappings_of(topic)[1]:
                possible_ids += _possible_ids(same[place] for place in reasons if not rows.key[place])
    keys = hash_ids(possible_ids)["key"]
    return _Readable(concatenate(parts), Contexts.merged(contexts), np.concatenate(spreads), keys, unusable)


def _possible_ids(letters: Iterable[DeadLetter]) -> Iterator[str]:
    for letter in letters:
        text = (letter.original or b"").decode(errors="replace")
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


def _encode(
    header: batch.Header, recovered: Rows, logged: Rows, contexts: Contexts, labels: Labels, origins: Origins
) -> Iterator[bytes]:
    if not recovered.size:
        return
    company = logged.where(np.isin(logged.key, recovered.key) & (labels.kind[logged.label] <= Kind.CLICK))
    rows = concatenate([company, recovered])
    spans, span, offsets = origins.to_spans(rows.serial)
    header = msgspec.structs.replace(header, spans=spans)
    counted = np.arange(rows.size) < company.size
    contexts = contexts.renumbered(rows.serial, np.arange(rows.size))
    whole = batch.Batch(header, labels.encoded, rows._replace(serial=offsets), span, counted, contexts)
    yield from batch.encode(whole.take(rows.key.argsort(kind="stable")))
