"""POST /v1/impressions, /v1/clicks and /v1/conversions, for ad servers that send their events over HTTP."""

import asyncio
import re
from contextlib import suppress

import msgspec
from starlette.exceptions import HTTPException

from stream_bandit import limits
from stream_bandit.errors import BanditError, InvalidInput, Unavailable
from stream_bandit.events.mapping import SHAPES, Kind
from stream_bandit.events.shapes import Conversion, Impression, check_integers
from stream_bandit.service import metrics
from stream_bandit.service.messages import decode_body
from stream_bandit.service.worker import Worker
from stream_bandit.store.installation import conversions_not_set_up, read_installation
from stream_bandit.times import without_leap_second

# msgspec refuses second 60.
_STAMP_IN_SECOND_60 = re.compile(rb'("timestamp"\s*:\s*")([-0-9Tt :]{16}:60)')


class EventRoute:
    status = 202
    body_limit = limits.BODY_BYTES

    def __init__(self, worker: Worker, kind: Kind) -> None:
        shape = SHAPES[kind]
        self._worker = worker
        self._is_set_up = kind != "conversions"
        self._kind = kind
        self._topic: str = getattr(worker.settings.topic, kind)
        self._is_read_plainly = worker.settings.is_read_plainly(kind)
        self._decoder = msgspec.json.Decoder(shape | list[shape], strict=False)  # type: ignore[valid-type]
        self._accepted = metrics.EVENTS.labels(kind)

    async def answer(self, body: bytearray) -> bytes:
        if not self._is_read_plainly:
            raise HTTPException(
                409,
                f"{self._kind}: the config file maps {self._topic} to another shape, so these events would be "
                "misread. Write to Kafka in that shape, or name your own topics under `topics` in the mapping",
            )
        decoded = decode_body(self._decoder, _STAMP_IN_SECOND_60.sub(_without_leap_second, body))
        events = decoded if isinstance(decoded, list) else [decoded]
        encoded = _encode(events)
        for index, (event, text) in enumerate(zip(events, encoded, strict=True)):
            # A shorter event can hold no integer that is too long.
            if len(text) > limits.NAME_LENGTH:
                check_integers(event, f"[{index}]." if events is decoded else "")
        if not self._is_set_up:
            await self._check_set_up()
        is_trimmed = self._kind == "impressions" and await self._worker.context_filter.trim(events)
        is_hashed = self._kind != "clicks" and self._hash_units(events)
        await self._worker.events.write(self._topic, _encode(events) if is_trimmed or is_hashed else encoded)
        self._accepted.inc(len(events))
        return b'{"accepted":%d}' % len(events)

    async def _check_set_up(self) -> None:
        """A write to a missing topic would only time out. While Redis cannot say, the write is tried."""
        if self._worker.snapshots.problem:
            return
        with suppress(BanditError):
            installation = await asyncio.to_thread(read_installation, self._worker.store)
            if self._topic not in installation.streams:
                raise HTTPException(409, f"{self._kind}: {conversions_not_set_up(self._worker.settings)}")
            self._is_set_up = True

    def _hash_units(self, events: list[Impression | Conversion]) -> bool:
        """In place. Says whether any changed. Without the key an impression is still worth counting."""
        hasher, has_changed = self._worker.unit_key.hasher, False
        for event in events:
            if (unit := event.unit) is None:
                continue
            if hasher and unit != "":
                event.unit_hash = hasher.text(unit)
            elif isinstance(event, Conversion) and not event.unit_hash:
                raise Unavailable("the key that hashes units cannot be read from Redis or Kafka")
            event.unit, has_changed = None, True
        return has_changed


def _without_leap_second(stamp: re.Match[bytes]) -> bytes:
    return stamp[1] + without_leap_second(stamp[2].decode()).encode()


def _encode(events: list[object]) -> list[bytes]:
    if len(events) > limits.EVENTS_PER_REQUEST:
        raise HTTPException(413, f"body: must hold at most {limits.EVENTS_PER_REQUEST} events")
    encoded = list(map(msgspec.json.encode, events))
    for index, event in enumerate(encoded):
        if len(event) > limits.EVENT_BYTES:
            raise InvalidInput(f"[{index}].context: an event must be at most {limits.EVENT_BYTES} bytes")
    return encoded
