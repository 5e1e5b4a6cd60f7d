"""HTTP as bytes on a socket, for what ordinary clients cannot be made to do."""

import json
import socket
from http.client import HTTPResponse
from types import SimpleNamespace
from urllib.parse import urlsplit

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


def post(path, body, *headers, version="1.1", chunked=False):
    content = json.dumps(body)
    framing = f"Content-Length: {len(content)}"
    if chunked:
        framing = "Transfer-Encoding: chunked"
        content = "".join(f"{len(chunk):x}\r\n{chunk}\r\n" for chunk in (content[:5], content[5:], ""))
    lines = [f"POST /v1/{path} HTTP/{version}", "Host: localhost", framing, *headers]
    return "\r\n".join([*lines, "", content]).encode()


class Wire:
    """One connection, as a context manager. `headers` are those of the last answer."""

    def __init__(self, url):
        self.socket = socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), 30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def answer(self, method="POST"):
        """The next one's status and JSON."""
        # An HTTPResponse would close its stream, with the answers that follow.
        lent = SimpleNamespace(readline=self.stream.readline, read=self.stream.read, flush=list, close=list)
        response = HTTPResponse(SimpleNamespace(makefile=lambda _: lent), method=method)
        response.begin()
        self.headers = response.headers
        return response.status, json.loads(response.read() or "null")

    def ask(self, request):
        """The status of its answer."""
        self.send(request)
        return self.answer()[0]

    def has_ended(self):
        """Waits for the service to close it, or to send more."""
        return self.stream.read(1) == b""

    def close(self):
        self.stream.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
