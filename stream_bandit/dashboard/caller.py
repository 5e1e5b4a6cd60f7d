"""Who made a request. The service's guard finds out, and routes read it as `request.user`."""

from msgspec import Struct


class Caller(Struct, frozen=True):
    name: str
    has_key: bool
    may_change: bool
