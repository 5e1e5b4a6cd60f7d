"""The keyed hash that stands for a unit in all that is written or kept."""

from contextlib import suppress
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_bandit.events.values import is_all_none

_ABSENT, _NEXT_TO_ABSENT = f"{0:016x}", f"{1:016x}"


class UnitHasher:
    """Safe with threads."""

    def __init__(self, key: bytes) -> None:
        self.key = key
        self._keyed = blake2b(key=key, digest_size=8)

    def text(self, unit: str | int) -> str:
        """16 hex digits, never all 0. An integer stands for its text."""
        state = self._keyed.copy()
        state.update(str(unit).encode("utf-8", "surrogatepass"))
        digits = state.hexdigest()
        return _NEXT_TO_ABSENT if digits == _ABSENT else digits

    def numbers(self, units: list[Any], hashes: list[Any]) -> NDArray[np.uint64]:
        """Of each row's `unit`, or else its `unit_hash`; 0 where it has neither."""
        if not is_all_none(units):
            hashes = [
                given if unit is None or unit == "" else self.text(unit)
                for unit, given in zip(units, hashes, strict=True)
            ]
        if is_all_none(hashes):
            return np.zeros(len(hashes), np.uint64)
        texts = hashes if all(hashes) else [one or _ABSENT for one in hashes]
        packed = _unhexed("".join(texts), len(texts))
        if packed is None:
            # A producer's own hash, in other digits, still stands for one unit.
            packed = b"".join(_unhexed(one, 1) or bytes.fromhex(self.text(one)) for one in texts)
        return np.frombuffer(packed, ">u8").astype(np.uint64)


def _unhexed(digits: str, count: int) -> bytes | None:
    with suppress(ValueError):
        if len(packed := bytes.fromhex(digits)) == 8 * count:
            return packed
    return None
