"""A cache for the per-event path."""

from collections.abc import Callable, Hashable
from typing import Any


class Memo(dict[Any, int]):
    """A look-up that stays in C for every key but a new one. `find` decides what is worth remembering."""

    def __init__(self, find: Callable[[Any], int]) -> None:
        self.find = find

    def __missing__(self, key: Hashable) -> int:
        return self.find(key)
