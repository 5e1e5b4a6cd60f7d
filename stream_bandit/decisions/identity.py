"""Ids and hashes. docs/allocations.md specifies the unit's hash for other languages, so it is SHA-256."""

import os
from hashlib import sha256

_spare_ids: list[str] = []
os.register_at_fork(after_in_child=_spare_ids.clear)


def new_id() -> str:
    """128 random bits, straight from the system, so that forked processes share none."""
    while True:
        try:
            return _spare_ids.pop()
        except IndexError:
            _spare_ids.extend(os.urandom(16 * 256).hex(" ", 16).split(" "))


def unit_fraction(experiment: str, unit: str | int) -> float:
    """A unit's fixed place in [0, 1). It is in the holdout if that is below the holdout's share."""
    return int.from_bytes(_hash(f"{experiment}\0{unit}")[:6]) * 2.0**-48


def unit_key(generation: str, unit: str) -> str:
    """Stands for a unit in storage."""
    return _hash(f"{generation}\0{unit}")[:16].hex()


def _hash(text: str) -> bytes:
    return sha256(text.encode("utf-8", "surrogatepass")).digest()
