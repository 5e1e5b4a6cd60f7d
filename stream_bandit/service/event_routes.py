"""Routes for ad servers that send their impressions and clicks over HTTP."""

import msgspec
from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException

from stream_bandit import limits
from stream_bandit.errors import InvalidInput
from stream_bandit.events.shapes import Click, Impression
from stream_bandit.service import metrics
from stream_bandit.service.bodies import decode_body, read_body
from stream_bandit.service.openapi import reference, takes
from stream_bandit.service.worker import Worker
from stream_bandit.settings import Settings


def add_routes(api: FastAPI, worker: Worker) -> None:
    _add_route(api, worker, "impressions", Impression)
    _add_route(api, worker, "clicks", Click)


def _add_route(api: FastAPI, worker: Worker, kind: str, shape: type) -> None:
    topic = getattr(worker.settings.topic, kind)
    is_read_plainly = _is_read_plainly(worker.settings, topic, kind)
    decoder = msgspec.json.Decoder(shape | list[shape])  # type: ignore[valid-type]
    one_or_many = {"oneOf": [reference(shape), {"type": "array", "items": reference(shape)}]}

    @api.post(
        f"/v1/{kind}", status_code=202, name=kind, tags=["ad servers"], openapi_extra=takes(one_or_many)
    )
    async def accept(request: Request) -> dict[str, int]:
        """One event or an array. 202 means that Kafka has them all; one bad event refuses the whole array."""
        if not is_read_plainly:
            raise HTTPException(
                409,
                f"{kind}: the config file maps {topic} to another shape, so these events would be misread. "
                "Write to Kafka in that shape, or name your own topics under `topics` in the mapping",
            )
        decoded = decode_body(decoder, await read_body(request))
        events = _encode(decoded if isinstance(decoded, list) else [decoded])
        await worker.events.write(topic, events)
        metrics.EVENTS.labels(kind).inc(len(events))
        return {"accepted": len(events)}


def _is_read_plainly(settings: Settings, topic: str, kind: str) -> bool:
    mappings = dict(zip(("impressions", "clicks"), settings.mappings_of(topic), strict=True))
    own = mappings.pop(kind)
    return own is not None and own.is_plain and not any(mappings.values())


def _encode(events: list[object]) -> list[bytes]:
    if len(events) > limits.EVENTS_PER_REQUEST:
        raise HTTPException(413, f"body: must hold at most {limits.EVENTS_PER_REQUEST} events")
    encoded = list(map(msgspec.json.encode, events))
    for index, event in enumerate(encoded):
        if len(event) > limits.EVENT_BYTES:
            raise InvalidInput(f"[{index}].context: an event must be at most {limits.EVENT_BYTES} bytes")
    return encoded
