"""Guards every request, answers the ad servers' routes and links itself, and passes the rest to FastAPI, whose routing
alone costs several times a decision."""

import asyncio
import logging

from starlette.exceptions import HTTPException
from starlette.types import Message

from stream_bandit import limits
from stream_bandit.errors import BanditError
from stream_bandit.events.mapping import SHAPES
from stream_bandit.service import metrics
from stream_bandit.service.api import create_api
from stream_bandit.service.decide_route import DecideRoute
from stream_bandit.service.event_route import EventRoute
from stream_bandit.service.guard import Guard
from stream_bandit.service.link_route import is_link
from stream_bandit.service.messages import Answer, Request, header_lines
from stream_bandit.service.problems import problem_response
from stream_bandit.service.worker import Worker

_JSON_LINES = b"content-type: application/json\r\ncontent-length: %d\r\n"
# A framed dashboard would let another site borrow its user's clicks.
_PAGE_LINES = b"x-frame-options: DENY\r\nx-content-type-options: nosniff\r\n"
# A link takes no body. This is enough that a beacon's POST is told that its method is wrong.
_LINK_BODY_BYTES = 1024

_log = logging.getLogger("stream_bandit.service")


class Dispatcher:
    def __init__(self, worker: Worker) -> None:
        self._guard = Guard(worker.settings)
        self._api = create_api(worker)
        self._links = worker.links
        self._routes: dict[tuple[bytes, str], DecideRoute | EventRoute] = {
            (b"POST", "/v1/decide"): DecideRoute(worker),
            **{(b"POST", f"/v1/{kind}"): EventRoute(worker, kind) for kind in SHAPES},
        }

    def admit(self, request: Request) -> int:
        """For a request whose body is still to come. Returns the most bytes it may have, or raises HTTPException."""
        if self._links and is_link(request):
            return _LINK_BODY_BYTES
        request.caller = self._guard.check(request.method, request.target.path, request.headers)
        route = self._routes.get((request.method, request.target.path))
        return route.body_limit if route else limits.BODY_BYTES

    async def answer(self, request: Request) -> Answer:
        """For a request that was admitted. It raises nothing."""
        try:
            if route := self._routes.get((request.method, request.target.path)):
                body = await route.answer(request.body)
                return route.status, _JSON_LINES % len(body), body
            if self._links and is_link(request):
                status, headers, body = self._links.answer(request)
            else:
                status, headers, body = await self._ask_api(request)
        except Exception as error:
            if not isinstance(error, HTTPException | BanditError):
                _log.exception("a request failed")
            status, headers, body = refusal(error)
        return status, headers, b"" if request.method == b"HEAD" else body

    async def _ask_api(self, request: Request) -> Answer:
        """One call by ASGI, with each body whole. No route streams, so each gives its own Content-Length."""
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": "1.1",
            "scheme": "http",
            "method": request.method.decode(),
            "path": request.target.path,
            "raw_path": request.target.raw_path,
            "query_string": request.target.query,
            "headers": list(request.headers.items()),
            "user": request.caller,
        }
        received, sent = asyncio.Queue[Message](), list[Message]()
        received.put_nowait({"type": "http.request", "body": bytes(request.body)})

        async def send(message: Message) -> None:
            sent.append(message)

        await self._api(scope, received.get, send)
        start, *parts = sent
        return _finish(start["status"], start["headers"], b"".join(part.get("body", b"") for part in parts))


class LinksDispatcher(Dispatcher):
    """For a port that the public can reach. It needs `link_keys`."""

    def admit(self, request: Request) -> int:
        if not is_link(request):
            raise HTTPException(404)
        return _LINK_BODY_BYTES


def refusal(error: Exception) -> Answer:
    response = problem_response(error)
    return _finish(response.status_code, response.raw_headers, bytes(response.body))


def _finish(status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> Answer:
    """Counts an error, and adds the headers that a browser needs."""
    if status >= 400:
        metrics.ERRORS.labels(status).inc()
    return status, header_lines(headers) + _PAGE_LINES, body
