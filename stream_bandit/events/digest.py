"""The `eligible_digest` that decisions carry, and how it is read back. docs/allocations.md specifies it."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from stream_bandit.arrays import Bools, Floats, Ints
from stream_bandit.counts.details import DETAILS, LEAST_PREDICTION, Details

# The digest is MARK, and then these fields in hex. `DETAILS` explains them.
MARK = "r"
FIELDS = np.dtype(
    [
        ("rival", ">u4"),
        ("odds", ">i2"),
        ("eligible", ">u2"),
        ("flags", "u1"),
        ("typical", ">i2"),
        ("gap", ">i2"),
    ]
)
LENGTH = len(MARK) + 2 * FIELDS.itemsize

# Flags. The holdout's arm could be served; the request was in the holdout; some eligible arm had a value; and the
# arm was not drawn for this request, but is the one that its unit keeps.
HOLDOUT_ELIGIBLE, IN_HOLDOUT, HAS_VALUES, KEPT = 1, 2, 4, 8
# Not in the text: the impression has a digest of this form.
DECIDED = 16

_FORM = re.compile(f"{MARK}[0-9a-f]{{{LENGTH - len(MARK)}}}")
_SHARED = [name for name in FIELDS.names or () if name != "flags"]


class FromDecision(Protocol):
    """An impression, or the decision that it was made from."""

    @property
    def eligible_digest(self) -> str | None: ...
    @property
    def value(self) -> float | None: ...
    @property
    def prediction(self) -> float | None: ...


class RequestDetails(NamedTuple):
    """What some impressions say of their requests. `details` is None if they say nothing."""

    details: Details | None
    flags: Ints
    has_value: Bools
    # A digest of any other form is a producer's own name for its eligible list.
    list_names: list[str | None]


def read_requests(
    digests: list[str | None], values: list[float | None], predictions: list[float | None]
) -> RequestDetails:
    size = len(digests)
    flags, has_value = np.zeros(size, np.int64), np.zeros(size, np.bool_)
    if digests.count(None) == values.count(None) == predictions.count(None) == size:
        return RequestDetails(None, flags, has_value, digests)

    details = np.zeros(size, DETAILS)
    places, fields = _fields_of(digests)
    for name in _SHARED:
        details[name][places] = fields[name]
    flags[places] = fields["flags"] & (DECIDED - 1) | DECIDED
    given = numbers_of(values)
    details["value"], has_value = np.nan_to_num(given), ~np.isnan(given) | (flags & HAS_VALUES > 0)
    details["prediction"] = np.nan_to_num(np.maximum(numbers_of(predictions), LEAST_PREDICTION))
    if flags.all():
        return RequestDetails(details, flags, has_value, [None] * size)
    names = [None if flag else digest for digest, flag in zip(digests, flags.tolist(), strict=True)]
    return RequestDetails(details, flags, has_value, names)


def requests_of(impressions: Sequence[FromDecision]) -> RequestDetails:
    fields = "eligible_digest", "value", "prediction"
    return read_requests(*([getattr(one, field) for one in impressions] for field in fields))


def numbers_of(values: list[float | None]) -> Floats:
    """NaN for None."""
    if values[0] is None and values.count(None) == len(values):
        return np.full(len(values), np.nan)
    return np.fromiter(values, np.float64, len(values))


def without_rival(digest: str) -> str:
    """For a decision whose arm is then replaced by the one that its unit keeps."""
    fields = np.frombuffer(_packed(digest), FIELDS).copy()
    fields["rival"] = fields["odds"] = fields["gap"] = 0
    fields["flags"] |= KEPT
    return MARK + fields.tobytes().hex()


def _fields_of(digests: list[Any]) -> tuple[Ints, Details]:
    """The places of the digests that have this form, and their fields."""
    size = len(digests)
    try:
        # Nearly always all have it, which one pass over them together shows.
        text = "".join(digests)
        if text[::LENGTH] == MARK * size and set(map(len, digests)) == {LENGTH}:
            return np.arange(size), np.frombuffer(_packed(text), FIELDS, size)
    except TypeError, ValueError:
        pass
    places = [place for place, digest in enumerate(digests) if digest and _FORM.fullmatch(digest)]
    return np.array(places, np.int64), np.frombuffer(_packed("".join(digests[at] for at in places)), FIELDS)


def _packed(digests: str) -> bytes:
    return bytes.fromhex(digests.replace(MARK, " "))
