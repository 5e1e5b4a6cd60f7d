"""A message on the shuffle topic. It carries all that join needs, so that join looks nothing up."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace as _changed
from numpy.typing import NDArray

from stream_bandit.arrays import Ints, isin_sorted, renumber, run_starts
from stream_bandit.join.contexts import NO_CONTEXTS, Contexts
from stream_bandit.join.rows import DTYPES, WORDS, Rows, no_words
from stream_bandit.versions import check_version

FORMAT = 2
_MAGIC = b"\xb5SB"
# Under the 1 MB that brokers accept by default.
MAX_BYTES = 950_000
_VALUES_A_CATEGORY = 100
# The parts of a batch repeat some of its labels.
_SPLIT_SLACK = 1.2


class Mark(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The last few messages that were read from a partition.

    The last one's leader epoch shows whether the log was cut back since. The first one's time and the digest of
    all find the place in a mirror of the topic, where a single message could be mistaken for its duplicate."""

    epoch: int
    time: int
    digest: int
    messages: int = 1


class Span(msgspec.Struct, array_like=True, gc=False):
    """The batch holds each message of this range of one source partition that belongs to its shuffle partition.

    `stream` names one life of a topic. No later message of the partition arrived before `progress`.
    `is_first` marks the offset where an operator said to start, before which nothing is owed.
    """

    stream: str
    partition: int
    start: int
    stop: int
    progress: int
    is_first: bool = False
    mark: Mark | None = None


class Retry(msgspec.Struct, array_like=True):
    """Marks a batch of recovered dead letters, made by a run that had read this partition up to `scanned`."""

    run: str
    scanned: int


class Role(IntEnum):
    """Of a row in a retry."""

    # It takes the place of a dead letter in the tallies.
    RECOVERED = 0
    # It was counted before, and comes along to meet the recovered ones.
    COUNTED = 1
    # It is a further item of a message that was one dead letter.
    FURTHER = 2


class Header(msgspec.Struct, array_like=True):
    installation: str
    shuffle_partitions: int
    # The partition count of every source stream, whoever reads it.
    streams: dict[str, int]
    grace: int
    longest_window: int
    spans: list[Span]
    retry: Retry | None = None
    # Marks clicked impressions that joins have passed on to their units' partitions. It has, for some shuffle
    # partitions, an arrival time before which all have been passed on.
    forwarded: dict[int, int] | None = None


@dataclass(frozen=True)
class Batch:
    header: Header
    labels: list[bytes]
    rows: Rows
    # Each row's index in `header.spans`. One span's rows are in the order of their offsets.
    span: NDArray[np.uint16]
    # In a retry, each row's `Role`.
    roles: NDArray[np.uint8]
    # Each `place` is a row's index.
    contexts: Contexts = NO_CONTEXTS
    # Only the joined log reads these: the categories that the contexts' codes stand for, and by an impression's key
    # its eligible arms, in msgpack.
    categories: dict[int, str] = field(default_factory=dict)
    eligible: dict[int, bytes] = field(default_factory=dict)

    @property
    def offsets(self) -> Ints:
        """Each row's message's offset in its source partition."""
        return self.rows.serial

    def take(self, indexes: NDArray[np.intp] | slice) -> Batch:
        """Keeps only the labels that these rows use."""
        rows = self.rows.take(indexes)
        used, label = renumber(rows.label, len(self.labels))
        labels, rows = list(map(self.labels.__getitem__, used.tolist())), rows._replace(label=label)
        roles = self.roles[indexes] if self.header.retry else self.roles
        contexts = self.contexts
        if contexts.size:
            contexts = contexts.renumbered(np.arange(self.rows.size)[indexes], np.arange(rows.size))
        categories, eligible = self.categories, self.eligible
        # Beside many rows, the unused categories cost less than finding them.
        if len(categories) * _VALUES_A_CATEGORY > contexts.values.size:
            codes = np.fromiter(categories, np.float64, len(categories))
            used_codes = codes[isin_sorted(codes, np.sort(contexts.values, None))].astype(np.int64).tolist()
            categories = {code: categories[code] for code in used_codes}
        if eligible:
            eligible = {key: eligible[key] for key in rows.key.tolist() if key in eligible}
        return Batch(self.header, labels, rows, self.span[indexes], roles, contexts, categories, eligible)


NO_ROLES = np.empty(0, np.uint8)


class _Encoded(msgspec.Struct, array_like=True):
    header: Header
    labels: list[bytes]
    columns: list[memoryview]
    context_width: int
    # Format 1 ends before this.
    words: memoryview = memoryview(b"")
    categories: dict[int, str] = {}
    eligible: dict[int, bytes] = {}


_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(_Encoded)
_COLUMN_TYPES = [*DTYPES, *map(np.dtype, ("<u2", "u1", "<i8", "<f8"))]
_PREFIX = _MAGIC + bytes([FORMAT])


def encode(batch: Batch) -> Iterator[bytes]:
    """One message, or several in order if one would be too large."""
    columns = batch.rows[:-1]
    contexts = batch.contexts.place, batch.contexts.values.ravel()
    arrays: list[Any] = [*columns, batch.span, batch.roles, *contexts, batch.rows.words.ravel()]
    # Encoding shows the size for certain, but a batch that is clearly too large is spared that.
    size = sum(array.nbytes for array in arrays) + sum(map(len, batch.labels))
    message = _message(batch, arrays) if size <= MAX_BYTES else None
    if message and len(message) <= MAX_BYTES:
        yield message
    elif parts := _split(batch, 1 + max(int(size * _SPLIT_SLACK) // MAX_BYTES, 1)):
        for part in parts:
            yield from encode(part)
    else:
        yield message or _message(batch, arrays)


def _message(batch: Batch, arrays: Iterable[np.ndarray]) -> bytes:
    *columns, words = (array.data for array in arrays)
    return _PREFIX + _encoder.encode(
        _Encoded(
            batch.header, batch.labels, columns, batch.contexts.width, words, batch.categories, batch.eligible
        )
    )


def decode(message: bytes | None) -> Batch | None:
    """None for a message that something else wrote. Raises BanditError for a batch of a later format."""
    if not message or not message.startswith(_MAGIC) or len(message) < len(_PREFIX):
        return None
    check_version("a shuffle batch", message[len(_MAGIC)], FORMAT)
    encoded = _decoder.decode(memoryview(message)[len(_PREFIX) :])
    *columns, span, roles, place, values = map(np.frombuffer, encoded.columns, _COLUMN_TYPES, strict=True)
    contexts = Contexts(place, values.reshape(len(place), encoded.context_width))
    words = np.frombuffer(encoded.words, "<u8").reshape(-1, WORDS) if encoded.words else no_words(len(span))
    return Batch(
        encoded.header,
        encoded.labels,
        Rows._make([*columns, words]),
        span,
        roles,
        contexts,
        encoded.categories,
        encoded.eligible,
    )


def _split(batch: Batch, count: int) -> list[Batch]:
    """Up to `count` batches that cover the same ranges together; none if the rows cannot be parted."""
    # The guard lets a message through once, so its rows stay together. In a retry, one id's rows must meet.
    starts = (
        run_starts(batch.rows.key)
        if batch.header.retry
        else run_starts(batch.offsets) | run_starts(batch.span)
    ).nonzero()[0]
    if len(starts) < 2:
        return []
    cuts = np.unique(starts[np.arange(count) * len(starts) // count]).tolist()
    parts, spans = [], batch.header.spans
    for first, stop in pairwise(cuts):
        part = batch.take(slice(first, stop))
        ends = np.array([span.start for span in spans], np.int64)
        if spans:
            np.maximum.at(ends, part.span, part.offsets + 1)
        # Progress is told only by the last part, when all rows before it have come.
        early = [
            _changed(span, stop=end, progress=0, mark=None)
            for span, end in zip(spans, ends.tolist(), strict=True)
        ]
        spans = [
            _changed(span, start=one.stop, is_first=False) for span, one in zip(spans, early, strict=True)
        ]
        header = _changed(batch.header, spans=early, forwarded=batch.header.forwarded and {})
        parts.append(replace(part, header=header))
    return [*parts, replace(batch.take(slice(cuts[-1], None)), header=_changed(batch.header, spans=spans))]
