"""HTTP/1.1 on one connection: reads requests whole, and answers them in order."""

import asyncio
from collections import deque
from http import HTTPStatus
from typing import TYPE_CHECKING, cast

import httptools
from starlette.exceptions import HTTPException

from stream_bandit.service.dispatcher import Dispatcher, refusal
from stream_bandit.service.messages import Request, header_lines, parse_target

if TYPE_CHECKING:
    from stream_bandit.service.listener import Listener

HEADER_BYTES = 64 * 1024
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n".encode() for each in HTTPStatus}


class Connection(asyncio.Protocol):
    """It has no timer, which would cost each request: the listener calls `tick` once a second.

    httptools calls the `on_` methods from within `feed_data`. An HTTPException that they raise is the last answer.
    """

    def __init__(self, listener: Listener, dispatcher: Dispatcher) -> None:
        self._listener, self._dispatcher = listener, dispatcher
        self._loop = asyncio.get_running_loop()
        # None once no more requests will be read.
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        # The request that is being read. It has a `_request` once its headers are in.
        self._is_mid_request = False
        self._target = b""
        self._headers: dict[bytes, bytes] = {}
        self._request: Request | None = None
        self._header_room, self._body_limit = HEADER_BYTES, 0
        # Those that have been read.
        self._queue: deque[Request | HTTPException] = deque()
        self.answering: asyncio.Task[None] | None = None
        self._is_writing_paused = self._has_client_finished = False
        # For the listener, which goes by these when it must make room.
        self.has_asked = False
        self.seconds_waited = 0

    @property
    def is_idle(self) -> bool:
        """Whether closing it would cut off no request and no answer."""
        return not (self._is_mid_request or self.answering or self.transport.get_write_buffer_size())

    def tick(self, client_timeout: float, keep_alive: float) -> None:
        """Counts a second, and ends the connection if the client has had its time."""
        self.seconds_waited = 0 if self.answering else self.seconds_waited + 1
        is_kept_alive = self.has_asked and self._parser and self.is_idle
        if self.seconds_waited > (keep_alive if is_kept_alive else client_timeout):
            if self._is_mid_request and not self.transport.get_write_buffer_size():
                self._refuse(HTTPException(408, f"the request took over {client_timeout:g} s to arrive"))
            else:
                self.transport.abort()

    # From the transport.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._listener.connections[self] = None

    def connection_lost(self, _error: Exception | None) -> None:
        self._listener.connections.pop(self, None)
        self._stop_parsing()
        self._queue.clear()

    def data_received(self, data: bytes) -> None:
        while data and self._parser:
            # The parser buffers a header until it ends, so it is given no more than there is room for.
            piece, data = data[: self._header_room], data[self._header_room :]
            self._header_room -= len(piece)
            try:
                self._parser.feed_data(piece)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + piece[upgrade.args[0] :] + data
            except httptools.HttpParserError as error:
                cause = error.__context__ or error
                self._refuse(cause if isinstance(cause, HTTPException) else _unreadable(cause))
            if self._parser and not self._header_room:
                self._refuse(HTTPException(431, f"headers: must be at most {HEADER_BYTES} bytes"))

    def eof_received(self) -> bool:
        """True keeps the connection open, for the answers that are due."""
        self._has_client_finished = True
        return bool(self.answering or self._queue)

    def pause_writing(self) -> None:
        self._is_writing_paused = True

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        self.answering = self.answering or self._loop.create_task(self._answer_queue())

    # From the parser.

    def on_message_begin(self) -> None:
        self._is_mid_request, self.seconds_waited = True, 0
        self._target, self._headers = b"", {}

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        # Trailers come here too, and are ignored.
        if self._request is None:
            self._headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        assert parser
        self._header_room = HEADER_BYTES
        if parser.should_upgrade():
            return
        keeps_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        request = Request(parser.get_method(), parse_target(self._target), headers, bytearray(), keeps_alive)
        self._request, self._body_limit = request, self._dispatcher.admit(request)
        if int(headers.get(b"content-length", 0)) > self._body_limit:
            raise self._too_large()
        if b"expect" in headers and headers[b"expect"].lower() == b"100-continue":
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, part: bytes) -> None:
        assert self._request
        self._header_room = HEADER_BYTES
        self._request.body += part
        if len(self._request.body) > self._body_limit:
            raise self._too_large()

    def on_message_complete(self) -> None:
        if request := self._request:
            self._request, self._is_mid_request, self.has_asked = None, False, True
            self._enqueue(request)

    # Reading.

    def _decline_upgrade(self) -> bytes:
        """The parser skips the body of a request with `Upgrade`, which Java and `curl --http2` send unasked.
        This starts a new parser, and returns the request's head without that header, to be read again."""
        assert self._parser
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        if self._headers.pop(b"upgrade", None) is None:
            self._refuse(_unreadable("CONNECT is for proxies"))
            return b""
        self._parser = httptools.HttpRequestParser(self)
        return b"%b %b HTTP/%b\r\n%b\r\n" % (
            method,
            self._target,
            version,
            header_lines(self._headers.items()),
        )

    def _too_large(self) -> HTTPException:
        return HTTPException(413, f"body: must be at most {self._body_limit} bytes")

    def _refuse(self, error: HTTPException) -> None:
        self._stop_parsing()
        self._enqueue(error)

    def _stop_parsing(self) -> None:
        self._parser, self._request, self._is_mid_request = None, None, False

    def _enqueue(self, request: Request | HTTPException) -> None:
        self._queue.append(request)
        if self.answering or self._is_writing_paused:
            # A client that pipelines gets no further ahead than one read.
            self.transport.pause_reading()
        else:
            self.answering = self._loop.create_task(self._answer_queue())

    # Answering.

    async def _answer_queue(self) -> None:
        queue, transport, listener = self._queue, self.transport, self._listener
        while queue and not self._is_writing_paused:
            request = queue.popleft()
            if isinstance(request, Request):
                (status, headers, body), keeps_alive = (
                    await self._dispatcher.answer(request),
                    request.keeps_alive,
                )
            else:
                (status, headers, body), keeps_alive = refusal(request), False
            # Lets all waiting requests decide before any is written. System calls between decisions leave the
            # processor's caches cold, which costs more than this extra turn of the loop.
            await asyncio.sleep(0)
            if transport.is_closing():
                break
            is_last = not keeps_alive or (listener.is_closing and not queue)
            ending = b"connection: close\r\n\r\n" if is_last else b"\r\n"
            transport.write(b"".join([_STATUS_LINES[status], listener.date_line, headers, ending, body]))
            if is_last:
                # Closing with input unread would reset the connection, and could lose the answer. So what else
                # comes is read and dropped, until the client closes or runs out of time.
                self._stop_parsing()
                queue.clear()
                transport.write_eof()
        self.answering, self.seconds_waited = None, 0
        if not queue:
            if self._has_client_finished:
                transport.close()
            else:
                transport.resume_reading()


def _unreadable(reason: object) -> HTTPException:
    return HTTPException(400, f"the request is not HTTP/1.1 ({reason})")
