"""Words msgspec's errors as the rest of the package does: the field, then what is wrong with it."""

import re

from stream_bandit import limits


def describe_mismatch(error: Exception, root: str = "") -> str:
    """msgspec's message with the field in front, as in `arms[2]: expected ...`."""
    message, _, path = str(error).replace(" - at `key` in `$", " as a name - at `$").partition(" - at `$")
    field = root + path.removesuffix("`")
    if named := re.fullmatch(r"Object \w+ (required|unknown) field `(.*)`", message, re.DOTALL):
        field = f"{field}.{named[2][: limits.NAME_LENGTH]}"
        message = "is required" if named[1] == "required" else "unknown field"
    return f"{field.lstrip('.') or 'body'}: {message[0].lower()}{message[1:]}"
