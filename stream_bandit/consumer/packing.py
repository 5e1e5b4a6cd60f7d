"""Turns one topic's messages into rows, one for each message, and rows into shuffle batches."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest, xxh32_intdigest

from stream_bandit.arrays import Floats, Ints
from stream_bandit.consumer.envelopes import Envelopes
from stream_bandit.consumer.labelling import DEAD_LETTER, IGNORED, Labeller
from stream_bandit.events.decoding import Decode
from stream_bandit.events.shapes import Click, Impression
from stream_bandit.events.timing import event_times
from stream_bandit.join.batch import Batch
from stream_bandit.join.contexts import NO_CONTEXTS, Contexts
from stream_bandit.join.rows import Rows

_HASH = np.dtype([("key", "<u8"), ("check", "<u4"), ("spread", "<u4")])
# A smaller propensity is taken as missing: its inverse would swamp every sum.
_LEAST_PROPENSITY = 1e-9


class Packed(NamedTuple):
    rows: Rows
    # Chooses the shuffle partition.
    spread: NDArray[np.uint32]
    # Why each dead letter is one, by its place among the messages.
    reasons: dict[int, str]
    # By the same places.
    contexts: Contexts


def pack(
    messages: Sequence[bytes | None], envelopes: Envelopes, decode: Decode, labeller: Labeller
) -> Packed:
    size = len(messages)
    impressions, impressions_at, clicks, clicks_at, reasons = decode(messages)
    hashes = np.zeros(size, _HASH)
    # A message without an id goes where its offset says, so that routing it twice sends it to the same guard.
    hashes["spread"] = envelopes.offsets
    label = np.full(size, IGNORED, np.int32)
    label[list(reasons)] = DEAD_LETTER
    time, number, event = envelopes.record_times.copy(), np.full(size, np.nan), np.zeros(size, np.uint32)

    def fill(events: list[Any], places: Ints, labels: Ints, numbers: Floats) -> None:
        at = slice(None) if len(places) == size else places
        hashes[at] = hash_ids([one.impression_id for one in events])
        label[at] = labels
        time[at] = event_times([one.timestamp for one in events], time[at])
        number[at] = numbers

    contexts = NO_CONTEXTS
    if impressions:
        fill(impressions, impressions_at, labeller.of_impressions(impressions), _propensities(impressions))
        for index in (label[impressions_at] == DEAD_LETTER).nonzero()[0].tolist():
            reasons[int(impressions_at[index])] = labeller.why_refused(impressions[index])
        contexts = _read_contexts(impressions, impressions_at, label, reasons, labeller)
    if clicks:
        fill(clicks, clicks_at, labeller.of_clicks(clicks), _numbers([click.value for click in clicks]))
        event[clicks_at] = _event_keys(clicks)

    rows = Rows(
        hashes["key"], hashes["check"], label, envelopes.arrivals, time, number, event, envelopes.offsets
    )
    return Packed(rows, hashes["spread"], reasons, contexts)


def shuffle(whole: Batch, spread: NDArray[np.uint32]) -> Iterator[tuple[int, Batch]]:
    """A batch for every shuffle partition, even one with no rows: each must hear of every range."""
    partitions = whole.header.shuffle_partitions
    partition = (spread % partitions).astype(np.uint16)
    order = partition.argsort(kind="stable")
    cuts = [0, *np.bincount(partition, minlength=partitions).cumsum().tolist()]
    for number, (first, stop) in enumerate(pairwise(cuts)):
        yield number, whole.take(order[first:stop])


def _read_contexts(
    impressions: list[Impression],
    places: Ints,
    label: NDArray[np.int32],
    reasons: dict[int, str],
    labeller: Labeller,
) -> Contexts:
    """An impression whose context has a wrong type becomes a dead letter, in `label` and `reasons`."""
    parts = []
    for reader, indexes in labeller.context_readers(label[places].astype(np.int64)):
        contexts = [impressions[index].context for index in indexes.tolist()]
        values, read_at, failures = reader.read(contexts, places[indexes])
        parts.append(Contexts(read_at, values))
        reasons |= failures
        label[list(failures)] = DEAD_LETTER
    return Contexts.merged(parts)


def hash_ids(ids: list[Any]) -> NDArray[np.void]:
    try:
        digests = b"".join(map(xxh3_128_digest, map(str.encode, ids)))
    except TypeError:
        return hash_ids(list(map(str, ids)))
    return np.frombuffer(digests, _HASH)


def _numbers(values: list[float | None]) -> Floats:
    return (
        np.full(len(values), np.nan)
        if values.count(None) == len(values)
        else np.fromiter(values, np.float64, len(values))
    )


def _propensities(impressions: list[Impression]) -> Floats:
    numbers = _numbers([impression.propensity for impression in impressions])
    numbers[numbers < _LEAST_PROPENSITY] = np.nan
    return numbers


def _event_keys(clicks: list[Click]) -> list[int]:
    return [
        xxh32_intdigest(str(click.event_id).encode()) | 1
        if click.event_id is not None
        else 0
        if click.value is None and click.outcome is None
        else xxh32_intdigest(f"{click.value} {click.outcome}".encode()) & ~1
        for click in clicks
    ]
