"""POST /v1/impressions and /v1/clicks, for ad servers that send their events over HTTP."""

import re

import msgspec
from starlette.exceptions import HTTPException

from stream_bandit import limits
from stream_bandit.errors import InvalidInput
from stream_bandit.events.mapping import Kind
from stream_bandit.events.shapes import Impression, check_integers
from stream_bandit.service import metrics
from stream_bandit.service.bodies import decode_body
from stream_bandit.service.worker import Worker
from stream_bandit.times import without_leap_second

# msgspec refuses second 60.
_STAMP_IN_SECOND_60 = re.compile(rb'("timestamp"\s*:\s*")([-0-9Tt :]{16}:60)')


class EventRoute:
    status = 202
    body_limit = limits.BODY_BYTES

    def __init__(self, worker: Worker, kind: Kind, shape: type) -> None:
        self._writer = worker.events
        self._context_filter = worker.context_filter if shape is Impression else None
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
        if self._context_filter and await self._context_filter.trim(events):
            encoded = _encode(events)
        await self._writer.write(self._topic, encoded)
        self._accepted.inc(len(events))
        return b'{"accepted":%d}' % len(events)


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
