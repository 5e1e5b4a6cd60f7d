"""The ASGI app. It guards every request, answers /v1/decide itself, and passes the rest to FastAPI, whose
routing alone costs several times a decision."""

import asyncio
import time

import msgspec
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from stream_bandit import limits
from stream_bandit.decisions.requests import check_size
from stream_bandit.decisions.shapes import DecideRequest
from stream_bandit.errors import BanditError
from stream_bandit.service import metrics
from stream_bandit.service.api import create_api
from stream_bandit.service.bodies import decode_body, read_rest, too_large
from stream_bandit.service.guard import Guard
from stream_bandit.service.problems import problem_response
from stream_bandit.service.worker import Worker
from stream_bandit.settings import Settings

_REQUEST = msgspec.json.Decoder(DecideRequest)
_encode = msgspec.json.Encoder().encode
_JSON = (b"content-type", b"application/json")
# A framed dashboard would let another site borrow its user's clicks.
_PAGE_HEADERS = [(b"x-frame-options", b"DENY"), (b"x-content-type-options", b"nosniff")]
_TIME_ONE_IN = 64


class Front:
    def __init__(self, settings: Settings) -> None:
        self._worker = Worker(settings)
        self._guard = Guard(settings)
        self._api = create_api(self._worker)
        self._requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._api(scope, receive, send)
        path, headers = scope["path"], dict(scope["headers"])
        is_decide = path == "/v1/decide" and scope["method"] == "POST"
        limit = limits.DECIDE_BODY_BYTES if is_decide else limits.BODY_BYTES
        try:
            self._guard.check(path, headers)
            if int(headers.get(b"content-length", 0)) > limit:
                raise too_large(limit)
            if not is_decide:
                return await self._api(scope, receive, _watched(send))
            message = await receive()
            body = message.get("body", b"")
            if message.get("more_body"):
                body = await read_rest(body, receive, limit)
            answer = await self._decide(body)
        except (HTTPException, BanditError) as error:
            return await problem_response(error)(scope, receive, _watched(send))
        # Lets all waiting requests decide before any is written. System calls between decisions leave the
        # processor's caches cold, which costs more than this extra turn of the loop.
        await asyncio.sleep(0)
        length = (b"content-length", b"%d" % len(answer))
        await send({"type": "http.response.start", "status": 200, "headers": [_JSON, length]})
        return await send({"type": "http.response.body", "body": answer})

    async def _decide(self, body: bytes) -> bytes:
        worker, began = self._worker, time.time_ns()
        now = began // 1_000_000
        request = decode_body(_REQUEST, body)
        name, unit, slots, count = (
            str(request.experiment),
            request.unit,
            request.slots or 1,
            request.count or 1,
        )
        chooser = worker.snapshots.chooser(name)
        if slots > 1 or count > 1:
            check_size(chooser.experiment, slots, count, chooser.experiment.largest_payload)
        decisions = chooser.decide(now, request.arms, request.context, unit, slots, count)
        if unit is not None and chooser.experiment.sticky and not decisions[0].holdout:
            decisions = await worker.sticky.keep(chooser, str(unit), request.arms, decisions, now)
        encoded = list(map(_encode, decisions))
        if worker.decision_log:
            worker.decision_log.add(encoded)
        worker.decided[name] += len(encoded)
        if not self._requests % _TIME_ONE_IN:
            metrics.DECIDE_SECONDS.observe((time.time_ns() - began) / 1e9)
        self._requests += 1
        return b'{"decisions":[%b]}' % b",".join(encoded)


def _watched(send: Send) -> Send:
    async def send_watched(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = list(message["headers"])
            given = dict(headers)
            message["headers"] = headers + [header for header in _PAGE_HEADERS if header[0] not in given]
            if message["status"] >= 400:
                metrics.ERRORS.labels(message["status"]).inc()
        await send(message)

    return send_watched
