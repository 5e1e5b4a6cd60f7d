"""uvicorn's HTTP protocol, with a short cut for ad servers' usual requests.

ASGI's messages, and its second write to the socket, cost several times as much as a decision does. A request that
is unusual in any way still goes through ASGI, to the same routes.
"""

import asyncio
from typing import TYPE_CHECKING, Any, cast

from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

if TYPE_CHECKING:
    from stream_bandit.service.front import Front

_LONGEST_BODY = 64 * 1024


class Protocol(HttpToolsProtocol):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._front = cast("Front", self.app)
        self.app = cast(Any, self._answer_in_turn)
        # While a request on the short cut is being read: its path, headers, and body so far.
        self._reading: tuple[str, dict[bytes, bytes], bytearray] | None = None
        self._answering: asyncio.Task[None] | None = None

    def on_headers_complete(self) -> None:
        path, headers, parser = self.url.decode("latin-1"), dict(self.headers), self.parser
        is_usual = (
            path in self._front.routes
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not (parser.should_upgrade() or self.expect_100_continue)
            and 0 < int(headers.get(b"content-length", 0)) <= _LONGEST_BODY
        )
        # Answers go in order, and only as fast as the client reads them.
        if is_usual and self._is_asgi_idle() and not (self._answering or self.flow.write_paused):
            self._reading = path, headers, bytearray()
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._reading:
            self._reading[2].extend(body)
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._reading:
            self._answering, self._reading = self.loop.create_task(self._answer(*self._reading)), None
        else:
            super().on_message_complete()

    def shutdown(self) -> None:
        if self._answering:
            self._answering.add_done_callback(lambda _: self.shutdown())
        else:
            super().shutdown()

    async def _answer(self, path: str, headers: dict[bytes, bytes], body: bytearray) -> None:
        status, fields, content = await self._front.answer(path, headers, bytes(body))
        head = [b"%b: %b\r\n" % field for field in self.server_state.default_headers + fields]
        answer = b"".join([STATUS_LINE[status], *head, b"\r\n", content])
        # Lets all waiting requests decide before any is written. System calls between decisions leave the
        # processor's caches cold, which costs more than this extra turn of the loop.
        await asyncio.sleep(0)
        self._answering = None
        if not self.transport.is_closing():
            self.transport.write(answer)
            # Otherwise a later request is under way, and will call this itself.
            if self._is_asgi_idle():
                self.on_response_complete()

    async def _answer_in_turn(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._answering:
            await self._answering
        await self._front(scope, receive, send)

    def _is_asgi_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete
