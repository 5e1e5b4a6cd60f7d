"""One address in front of several servers, as a managed Redis has."""

import selectors
import socket
import socketserver
import threading
from contextlib import suppress

from stream_bandit.local.ports import HOST


class Endpoint(socketserver.ThreadingTCPServer):
    """A context manager. New connections go to the port `target`; open ones stay where they are, as under DNS."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, target):
        super().__init__((HOST, 0), _Relay)
        self.target = target
        self.address = f"{HOST}:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            socket.create_connection((HOST, self.server.target)) as server,
            selectors.DefaultSelector() as selector,
        ):
            for source, sink in ((self.request, server), (server, self.request)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, sink)
            while True:
                for ready, _ in selector.select():
                    if not (data := ready.fileobj.recv(1 << 16)):
                        return
                    ready.data.sendall(data)
