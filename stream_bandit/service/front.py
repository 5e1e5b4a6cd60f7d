"""The ASGI app. It guards every request, answers the ad servers' routes itself, and passes the rest to FastAPI,
whose routing alone costs several times a decision."""

import logging
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from stream_bandit import limits
from stream_bandit.errors import BanditError
from stream_bandit.events.shapes import Click, Impression
from stream_bandit.service import metrics
from stream_bandit.service.api import create_api
from stream_bandit.service.bodies import read_body, too_large
from stream_bandit.service.decide_route import DecideRoute
from stream_bandit.service.event_route import EventRoute
from stream_bandit.service.guard import Guard
from stream_bandit.service.problems import problem_response
from stream_bandit.service.worker import Worker
from stream_bandit.settings import Settings

_JSON = (b"content-type", b"application/json")
# A framed dashboard would let another site borrow its user's clicks.
_PAGE_HEADERS = [(b"x-frame-options", b"DENY"), (b"x-content-type-options", b"nosniff")]

_Headers = list[tuple[bytes, bytes]]
# A status, headers and a body.
_Answer = tuple[int, _Headers, bytes]

_log = logging.getLogger("stream_bandit.service")


class Front:
    def __init__(self, settings: Settings) -> None:
        worker = Worker(settings)
        self._guard = Guard(settings)
        self._api = create_api(worker)
        self.routes: dict[str, DecideRoute | EventRoute] = {
            "/v1/decide": DecideRoute(worker),
            "/v1/impressions": EventRoute(worker, "impressions", Impression),
            "/v1/clicks": EventRoute(worker, "clicks", Click),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._api(scope, receive, send)
        path, headers = scope["path"], dict(scope["headers"])
        route = self.routes.get(path) if scope["method"] == "POST" else None
        limit = route.body_limit if route else limits.BODY_BYTES
        try:
            self._guard.check(path, headers)
            if int(headers.get(b"content-length", 0)) > limit:
                raise too_large(limit)
            if route is None:
                return await self._api(scope, receive, _watched(send))
            status, fields, body = await self.answer(path, headers, await read_body(receive, limit))
        except HTTPException as error:
            status, fields, body = _problem(error)
        await send({"type": "http.response.start", "status": status, "headers": fields})
        return await send({"type": "http.response.body", "body": body})

    async def answer(self, path: str, headers: Mapping[bytes, bytes], body: bytes) -> _Answer:
        """For a POST to one of `routes`. It raises nothing."""
        try:
            self._guard.check(path, headers)
            route = self.routes[path]
            answer = await route.answer(body)
        except Exception as error:
            if not isinstance(error, HTTPException | BanditError):
                _log.exception("a request failed")
            return _problem(error)
        return route.status, [_JSON, (b"content-length", b"%d" % len(answer))], answer


def _problem(error: Exception) -> _Answer:
    response = problem_response(error)
    return response.status_code, _noted(response.status_code, response.raw_headers), bytes(response.body)


def _watched(send: Send) -> Send:
    async def send_watched(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = _noted(message["status"], list(message["headers"]))
        await send(message)

    return send_watched


def _noted(status: int, headers: _Headers) -> _Headers:
    """Counts an error, and adds the headers that a browser needs."""
    if status >= 400:
        metrics.ERRORS.labels(status).inc()
    given = dict(headers)
    return headers + [header for header in _PAGE_HEADERS if header[0] not in given]
