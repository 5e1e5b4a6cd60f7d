"""Decodes request bodies, whatever content type they claim: `curl -d` says that JSON is a form."""

import msgspec
from starlette.exceptions import HTTPException

from stream_bandit.decisions.mismatch import describe_mismatch
from stream_bandit.errors import InvalidInput


def decode_body[Shape](decoder: msgspec.json.Decoder[Shape], body: bytes | bytearray) -> Shape:
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise InvalidInput(describe_mismatch(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HTTPException(400, f"body: not JSON in UTF-8 ({error})") from None
    except RecursionError:
        raise InvalidInput("body: nested too deeply") from None
