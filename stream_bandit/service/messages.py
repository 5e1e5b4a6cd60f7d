"""A request and an answer, as a connection and the routes hand them to each other."""

from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

import httptools
from msgspec import Struct

from stream_bandit.dashboard.caller import Caller

# A status, header lines that each end in CRLF, and a body. The lines include Content-Length where one is due.
Answer = tuple[int, bytes, bytes]


class Target(Struct, frozen=True, gc=False):
    path: str
    raw_path: bytes
    query: bytes


class Request(Struct, gc=False):
    """Header names are in lower case."""

    method: bytes
    target: Target
    headers: dict[bytes, bytes]
    body: bytearray
    keeps_alive: bool
    # Once the guard has admitted it.
    caller: Caller | None = None


@lru_cache(64)
def parse_target(target: bytes) -> Target:
    url = httptools.parse_url(target)
    raw_path = url.path or b"/"
    return Target(unquote(raw_path.decode("ascii")), raw_path, url.query or b"")


def header_lines(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])
