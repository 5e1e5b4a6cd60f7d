"""Reads request bodies, whatever content type they claim: `curl -d` says that JSON is a form."""

from typing import TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.types import Receive

from stream_bandit import limits
from stream_bandit.decisions.mismatch import describe_mismatch
from stream_bandit.errors import InvalidInput

_Shape = TypeVar("_Shape")


def too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"body: must be at most {limit} bytes", {"Connection": "close"})


async def read_body(receive: Receive, limit: int = limits.BODY_BYTES) -> bytes:
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise HTTPException(400, "body: the connection was closed")
        body += message.get("body", b"")
        if len(body) > limit:
            raise too_large(limit)
        if not message.get("more_body"):
            return bytes(body)


def decode_body(decoder: msgspec.json.Decoder[_Shape], body: bytes) -> _Shape:
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise InvalidInput(describe_mismatch(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HTTPException(400, f"body: not JSON in UTF-8 ({error})") from None
    except RecursionError:
        raise InvalidInput("body: nested too deeply") from None
