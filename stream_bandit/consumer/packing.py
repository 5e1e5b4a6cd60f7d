"""Turns one topic's messages into rows, one for each message or listed item, and rows into shuffle batches."""

from collections.abc import Iterator, Mapping
from itertools import compress, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest, xxh32_intdigest

from stream_bandit.arrays import Bools, Floats, Ints
from stream_bandit.consumer.context_reader import ContextReader
from stream_bandit.consumer.envelopes import Envelopes
from stream_bandit.consumer.labelling import DEAD_LETTER, IGNORED, Labeller
from stream_bandit.counts.details import DETAILS, Details
from stream_bandit.events.columns import ClickColumns, ImpressionColumns
from stream_bandit.events.decoding import Decoded
from stream_bandit.events.digest import KEPT, RequestDetails, numbers_of, read_requests
from stream_bandit.events.timing import event_times
from stream_bandit.join.batch import Batch
from stream_bandit.join.contexts import NO_CONTEXTS, Contexts
from stream_bandit.join.forwarding import spread_of
from stream_bandit.join.rows import WORDS, Keys, Rows, as_words, no_words
from stream_bandit.store.failures import describe

_HASH = np.dtype([("key", "<u8"), ("check", "<u4"), ("spread", "<u4")])
# A smaller propensity is taken as missing: its inverse would swamp every sum.
_LEAST_PROPENSITY = 1e-9
# Ten thousand arms with names of usual length, and well within a shuffle message.
_LONGEST_LIST_BYTES = 400_000


class Packed(NamedTuple):
    rows: Rows
    # Chooses the shuffle partition.
    spread: NDArray[np.uint32]
    # Why each dead letter is one, by its place among the rows.
    reasons: dict[int, str]
    # By the same places.
    contexts: Contexts
    # How many rows each message makes.
    sizes: Ints
    # As in a batch.
    eligible: dict[int, bytes]
    # By experiment, what made all of its impressions dead letters.
    failures: Mapping[str, Exception] = {}


def pack(decoded: Decoded, envelopes: Envelopes, labeller: Labeller) -> Packed:
    if decoded.sizes.max() > 1:
        envelopes = Envelopes._make(column.repeat(decoded.sizes) for column in envelopes)
    try:
        return _pack(decoded, envelopes, labeller)
    except Exception:
        names = np.array(list(map(str, decoded.impressions.experiment)), object)
        failures = _failures(decoded, names, sorted(set(names)), envelopes, labeller)
    failed = np.array([name in failures for name in names], np.bool_)
    reasons = {
        place: f"experiment {name!r} cannot be counted: {describe(failures[name])}"
        for place, name in zip(decoded.impressions_at[failed].tolist(), names[failed], strict=True)
    }
    rest = _only(decoded, ~failed)._replace(reasons_at=decoded.reasons_at | reasons)
    return _pack(rest, envelopes, labeller)._replace(failures=failures)


def _failures(
    decoded: Decoded, names: np.ndarray, suspects: list[str], envelopes: Envelopes, labeller: Labeller
) -> dict[str, Exception]:
    """Those of the suspects whose own impressions cannot be packed, found by halving."""
    wanted = np.fromiter(map(set(suspects).__contains__, names), np.bool_, len(names))
    try:
        none = decoded.clicks_at[:0]
        _pack(_only(decoded, wanted)._replace(clicks_at=none, conversions_at=none), envelopes, labeller)
    except Exception as error:
        if not (middle := len(suspects) // 2):
            return dict.fromkeys(suspects, error)
        first, second = (
            _failures(decoded, names, half, envelopes, labeller)
            for half in (suspects[:middle], suspects[middle:])
        )
        return first | second
    return {}


def _only(decoded: Decoded, wanted: Bools) -> Decoded:
    impressions = ImpressionColumns._make(list(compress(column, wanted)) for column in decoded.impressions)
    return decoded._replace(impressions=impressions, impressions_at=decoded.impressions_at[wanted])


def _pack(decoded: Decoded, envelopes: Envelopes, labeller: Labeller) -> Packed:
    impressions, impressions_at, clicks, clicks_at, conversions, conversions_at, _, sizes = decoded
    size, reasons = len(envelopes.offsets), dict(decoded.reasons_at)
    hashes = np.zeros(size, _HASH)
    # A message without an id goes where its offset says, so that routing it twice sends it to the same guard.
    hashes["spread"] = envelopes.offsets
    label = np.full(size, IGNORED, np.int32)
    time, number, event = envelopes.record_times.copy(), np.full(size, np.nan), np.zeros(size, np.uint32)

    def fill(events: ImpressionColumns | ClickColumns, places: Ints, numbers: Floats) -> Ints | slice:
        at = slice(None) if len(places) == size and (places[1:] > places[:-1]).all() else places
        # As plain bytes, which NumPy copies far sooner than fields.
        hashes.view("V16")[at] = hash_ids(events.impression_id).view("V16")
        time[at] = event_times(events.timestamp, time[at])
        number[at] = numbers
        return at

    contexts, words, eligible = NO_CONTEXTS, no_words(size), {}
    if len(impressions_at):
        requests = read_requests(impressions.eligible_digest, impressions.value, impressions.prediction)
        at = fill(impressions, impressions_at, _propensities(impressions, requests))
        # A stamp in the future would make every other name look idle.
        shown_at = np.minimum(time, envelopes.arrivals)
        label[at] = labels = labeller.of_impressions(
            impressions, requests, envelopes.arrivals[at], shown_at[at]
        )
        details = _with_listed_values(requests, labeller.listed_values(labels))
        if (units := labeller.units.numbers(impressions.unit, impressions.unit_hash)).any():
            details = np.zeros(len(units), DETAILS) if details is None else details
            details["unit"] = units
            labeller.discount_busy_units(labels, units, shown_at[at])
            label[at] = labels
        if details is not None:
            words = np.zeros((size, WORDS), np.uint64)
            words[impressions_at] = as_words(details)
        for index in (labels == DEAD_LETTER).nonzero()[0].tolist():
            reasons[int(impressions_at[index])] = labeller.why_dead(str(impressions.experiment[index]))
        contexts, failures = _read_contexts(
            impressions, impressions_at, shown_at, labeller.context_readers(labels)
        )
        reasons |= failures
        if labeller.logging_eligible:
            eligible = _eligible_lists(impressions, hashes["key"][at], labeller.logging_eligible)
    if len(clicks_at):
        at = fill(clicks, clicks_at, numbers_of(clicks.value))
        label[at] = labeller.of_clicks(clicks.outcome)
        event[clicks_at] = list(map(_event_key, clicks.event_id, clicks.value, clicks.outcome, strict=True))
    if len(conversions_at):
        at = conversions_at
        units = hashes["key"][at] = labeller.units.numbers(conversions.unit, conversions.unit_hash)
        hashes["spread"][at] = spread_of(units)
        time[at], number[at] = event_times(conversions.timestamp, time[at]), numbers_of(conversions.value)
        label[at] = labeller.of_conversions(conversions.outcome, conversions.arms)
        fields = conversions.event_id, time[at].tolist(), conversions.value, conversions.outcome
        event[at] = list(map(_conversion_key, *fields, strict=True))
    label[list(reasons)] = DEAD_LETTER

    rows = Rows(
        hashes["key"],
        hashes["check"],
        label,
        envelopes.arrivals,
        time,
        number,
        event,
        envelopes.offsets,
        words,
    )
    return Packed(rows, hashes["spread"], reasons, contexts, sizes, eligible)


def shuffle(whole: Batch, spread: NDArray[np.uint32]) -> Iterator[tuple[int, Batch]]:
    """A batch for every shuffle partition, even one with no rows: each must hear of every range."""
    partitions = whole.header.shuffle_partitions
    partition = (spread % partitions).astype(np.uint16)
    order = partition.argsort(kind="stable")
    cuts = [0, *np.bincount(partition, minlength=partitions).cumsum().tolist()]
    for number, (first, stop) in enumerate(pairwise(cuts)):
        yield number, whole.take(order[first:stop])


def _read_contexts(
    impressions: ImpressionColumns, places: Ints, times: Ints, readers: list[tuple[ContextReader, Ints]]
) -> tuple[Contexts, dict[int, str]]:
    """Also the reason for each place whose context has a wrong type."""
    parts = []
    reasons: dict[int, str] = {}
    for reader, indexes in readers:
        contexts = [impressions.context[index] for index in indexes.tolist()]
        values, read_at, failures = reader.read(contexts, places[indexes], times)
        parts.append(Contexts(read_at, values))
        reasons |= failures
    return Contexts.merged(parts), reasons


def _eligible_lists(impressions: ImpressionColumns, keys: Keys, experiments: set[str]) -> dict[int, bytes]:
    listed = zip(keys.tolist(), impressions.experiment, impressions.eligible_arms, strict=True)
    packed = {
        key: msgspec.msgpack.encode(list(map(str, arms)))
        for key, name, arms in listed
        if arms and str(name) in experiments
    }
    return {key: arms for key, arms in packed.items() if len(arms) <= _LONGEST_LIST_BYTES}


def hash_ids(ids: list[Any]) -> NDArray[np.void]:
    try:
        digests = b"".join([xxh3_128_digest(one.encode()) for one in ids])
    except AttributeError:
        return hash_ids(list(map(str, ids)))
    return np.frombuffer(digests, _HASH)


def _propensities(impressions: ImpressionColumns, requests: RequestDetails) -> Floats:
    numbers = numbers_of(impressions.propensity)
    numbers[(numbers < _LEAST_PROPENSITY) | (requests.flags & KEPT > 0)] = np.nan
    return numbers


def _with_listed_values(requests: RequestDetails, listed: Floats) -> Details | None:
    """An impression that gives no value is counted at the one that its arm has now."""
    details = requests.details
    if not np.isnan(listed).all():
        details = np.zeros(len(listed), DETAILS) if details is None else details
        details["value"] += np.nan_to_num(listed) * ~requests.has_value
    return details


def _conversion_key(
    event_id: str | int | None, time: int, value: float | None, outcome: str | int | None
) -> int:
    """Without an id, only conversions that are alike in all else are copies."""
    return _event_key(f"{time} {value} {outcome}" if event_id is None else event_id, None, None)


def _event_key(event_id: str | int | None, value: float | None, outcome: str | int | None) -> int:
    if event_id is not None:
        return xxh32_intdigest(str(event_id).encode()) | 1
    if value is None and outcome is None:
        return 0
    return xxh32_intdigest(f"{value} {outcome}".encode()) & ~1
