"""Ids and hashes. docs/allocations.md specifies the hashes for other languages, so they are SHA-256."""

import os
from collections.abc import Iterable
from hashlib import sha256

_spare_ids: list[str] = []
os.register_at_fork(after_in_child=_spare_ids.clear)


def new_ids(count: int) -> list[str]:
    """128 random bits each, straight from the system, so that forked processes share none."""
    return os.urandom(16 * count).hex(" ", 16).split(" ")


def new_id() -> str:
    while True:
        try:
            return _spare_ids.pop()
        except IndexError:
            _spare_ids.extend(new_ids(256))


def eligible_digest(arms: Iterable[str]) -> str:
    """`arms` must be distinct and sorted."""
    return _hash("\0".join(arms))[:6].hex()


def unit_fraction(experiment: str, unit: str | int) -> float:
    """A unit's fixed place in [0, 1). It is in the holdout if that is below the holdout's share."""
    return int.from_bytes(_hash(f"{experiment}\0{unit}")[:6]) * 2.0**-48


def unit_key(generation: str, unit: str) -> str:
    """Stands for a unit in storage."""
    return _hash(f"{generation}\0{unit}")[:16].hex()


def _hash(text: str) -> bytes:
    return sha256(text.encode("utf-8", "surrogatepass")).digest()
