"""A request and an answer, as a connection and the routes hand them to each other, and the decoding of a body."""

from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

import httptools
import msgspec
from msgspec import Struct
from starlette.exceptions import HTTPException

from stream_bandit.dashboard.caller import Caller
from stream_bandit.decisions.shapes import describe_mismatch
from stream_bandit.errors import InvalidInput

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


def decode_body[Shape](decoder: msgspec.json.Decoder[Shape], body: bytes | bytearray) -> Shape:
    """Whatever content type it claims: `curl -d` says that JSON is a form."""
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise InvalidInput(describe_mismatch(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HTTPException(400, f"body: not JSON in UTF-8 ({error})") from None
    except RecursionError:
        raise InvalidInput("body: nested too deeply") from None
