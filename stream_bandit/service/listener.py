"""Accepts connections, ends those that wait too long or are too many, and closes without failing a request."""

import asyncio
import logging
import resource
import socket
from collections.abc import Mapping
from contextlib import suppress
from email.utils import formatdate

from stream_bandit.errors import BanditError
from stream_bandit.service.connection import Connection
from stream_bandit.service.dispatcher import Dispatcher
from stream_bandit.settings import Settings
from stream_bandit.times import SECOND

CLOSE_SECONDS = 15
_BACKLOG = 2048
_ACCEPTS_PER_TURN = 32
_WANTED_FILES = 65_536
# The rest are for Kafka, Redis, and connections that are being opened or closed.
_SHARE_OF_FILES = 0.75
_POLLS_PER_SECOND = 20

_log = logging.getLogger("stream_bandit.service")


class Listener:
    """For the event loop's thread. It listens at once on bound sockets, which other workers may share."""

    def __init__(self, settings: Settings, sockets: Mapping[socket.socket, Dispatcher]) -> None:
        # A set, oldest first.
        self.connections: dict[Connection, None] = {}
        self.date_line = b""
        self.is_closing = False
        self._timeouts = settings.client_timeout / SECOND, settings.keep_alive / SECOND
        self._capacity = int(_SHARE_OF_FILES * _raise_file_limit())
        self._evicted = 0
        self._opening: set[asyncio.Task[None]] = set()
        self._sockets = sockets
        self._loop = asyncio.get_running_loop()
        self._sweep()
        for listening in sockets:
            listening.setblocking(False)
            try:
                listening.listen(_BACKLOG)
            except OSError as error:
                # Another process has begun to listen there since the socket was bound.
                raise BanditError(
                    f"cannot listen on port {listening.getsockname()[1]}: {error.strerror}"
                ) from None
            self._loop.add_reader(listening.fileno(), self._accept, listening, _ACCEPTS_PER_TURN)

    async def close(self, idle_seconds: float) -> None:
        """Refuses new connections, and returns when the others have ended, or after CLOSE_SECONDS.

        A request may be on its way down a connection that looks idle. So each gets `idle_seconds` to bring one
        more, whose answer tells the client to close it."""
        for listening in self._sockets:
            self._loop.remove_reader(listening.fileno())
            # Closing resets the connections that the kernel has taken and this process has not.
            self._accept(listening, 2 * _BACKLOG)
            listening.close()
        self.is_closing = True
        # Counted, not read from a clock: after a stall, a connection with unread input would look idle.
        for polls in range(1, CLOSE_SECONDS * _POLLS_PER_SECOND):
            await asyncio.sleep(1 / _POLLS_PER_SECOND)
            if not (self.connections or self._opening):
                return
            if polls > idle_seconds * _POLLS_PER_SECOND:
                for connection in [each for each in self.connections if each.is_idle]:
                    connection.transport.close()
        _log.warning("stopped with requests unfinished", extra={"connections": len(self.connections)})

    def _accept(self, listening: socket.socket, most: int) -> None:
        """The loop's own server can neither make room first, nor empty the backlog before it closes."""
        if len(self.connections) + len(self._opening) >= self._capacity:
            self._evict()
        for _ in range(most):
            try:
                accepted, _address = listening.accept()
            except BlockingIOError, ConnectionError:
                return
            except OSError:
                # No file is left.
                self._evict()
                return
            self._opening.add(task := self._loop.create_task(self._open(accepted, self._sockets[listening])))
            task.add_done_callback(self._opening.discard)

    async def _open(self, accepted: socket.socket, dispatcher: Dispatcher) -> None:
        with suppress(OSError):
            await self._loop.connect_accepted_socket(lambda: Connection(self, dispatcher), accepted)

    def _evict(self) -> None:
        """Drops a batch: first those that have never asked, bar the newest, then those that have waited longest."""
        batch = self._capacity // 8
        waiting = [each for each in self.connections if not each.answering]
        silent = [each for each in waiting if not each.has_asked][:-batch]
        used = sorted((each for each in waiting if each.has_asked), key=lambda each: -each.seconds_waited)
        for connection in (silent + used)[:batch]:
            connection.transport.abort()
            self._evicted += 1

    def _sweep(self) -> None:
        self._loop.call_later(1, self._sweep)
        self.date_line = f"date: {formatdate(usegmt=True)}\r\n".encode()
        for connection in list(self.connections):
            connection.tick(*self._timeouts)
        if self._evicted:
            extra = {"connections": self._evicted, "limit": self._capacity}
            _log.warning("closed connections to make room for new ones", extra=extra)
            self._evicted = 0


def _raise_file_limit() -> int:
    """Returns the limit. Many systems start a process at 1,024, and let it ask for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
