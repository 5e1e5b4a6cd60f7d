"""A decision's two links. Each holds the whole impression, so whichever service gets one has nothing to look up.

They are sealed with AES-SIV, which signs and encrypts: bids, context and the unit's hash are not for visitors to read.
"""

import binascii
import logging
from collections.abc import Sequence
from hashlib import sha256
from typing import Literal

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from pydantic import SecretStr

from stream_bandit.decisions.shapes import Context, Decision
from stream_bandit.errors import InvalidInput
from stream_bandit.events.shapes import Impression
from stream_bandit.times import SECOND

LinkKind = Literal["impression", "click"]
PATHS: dict[LinkKind, str] = {"impression": "/l/i/", "click": "/l/c/"}
# Many ad servers and proxies take no more.
LINK_LENGTH = 2000
_TAG_BYTES = 16
_TO_URL, _FROM_URL = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_", b"+/")

_log = logging.getLogger("stream_bandit.links")


class Link(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """What a link holds. Links outlive an upgrade, so a new field goes last, with a default."""

    id: bytes
    # Both in seconds, which take fewer bytes.
    decided_at: int
    window: int
    experiment: str
    arm: str
    propensity: float | None
    position: int
    holdout: bool
    eligible_digest: str | None = None
    unit_hash: str | None = None
    placement: str | None = None
    value: float | None = None
    prediction: float | None = None
    context: Context | None = None
    repeat: bool = False

    def impression(self, shown_at: int) -> Impression:
        return Impression(
            self.id.hex(),
            self.experiment,
            self.arm,
            shown_at,
            context=self.context,
            propensity=self.propensity,
            position=self.position,
            holdout=self.holdout,
            eligible_digest=self.eligible_digest,
            placement=self.placement,
            value=self.value,
            prediction=self.prediction,
            repeat=self.repeat,
            unit_hash=self.unit_hash,
        )


_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Link).decode


class LinkSigner:
    """Safe with threads. The first key signs, and all verify. With no `base_url`, a link is only a path."""

    def __init__(self, keys: Sequence[SecretStr], namespace: str, base_url: str | None) -> None:
        # So a link is void in another namespace, and a pixel's cannot be made into a click's.
        self._ciphers = {
            kind: [
                AESSIV(sha256(f"{kind} {namespace} {key.get_secret_value()}".encode()).digest())
                for key in keys
            ]
            for kind in PATHS
        }
        self._seal_impression, self._seal_click = (self._ciphers[kind][0].encrypt for kind in PATHS)
        self._impression_start, self._click_start = (
            (base_url or "").rstrip("/") + PATHS[kind] for kind in PATHS
        )
        self._room = (LINK_LENGTH - len(self._click_start)) * 3 // 4 - _TAG_BYTES
        self._warned_of: set[str] = set()

    def sign(self, decisions: Sequence[Decision], now: float, window: int) -> None:
        """Gives each decision its links. `window` is their experiment's. Raises InvalidInput."""
        decided_at, window = int(now) // SECOND, window // SECOND
        for one in decisions:
            link = Link(
                bytes.fromhex(one.impression_id), decided_at, window, one.experiment, one.arm,
                one.propensity, one.position, one.holdout, one.eligible_digest, one.unit_hash,
                one.placement, one.value, one.prediction, one.context, one.repeat,
            )  # fmt: skip
            try:
                packed = _pack(link)
            except OverflowError, UnicodeEncodeError:
                packed = b""
            if not 0 < len(packed) <= self._room:
                packed = self._pack_to_fit(link)
            one.impression_url = (
                self._impression_start + _to_text(self._seal_impression(packed, None)).decode()
            )
            one.click_url = self._click_start + _to_text(self._seal_click(packed, None)).decode()

    def verify(self, kind: LinkKind, token: bytes) -> Link | None:
        """`token` is what follows the kind's path. None unless one of the keys made exactly this."""
        try:
            sealed = binascii.a2b_base64(token.translate(_FROM_URL) + b"==")
        except binascii.Error:
            return None
        # Decoding skips stray characters, and the spare bits of the last one.
        if len(sealed) <= _TAG_BYTES or _to_text(sealed) != token:
            return None
        for cipher in self._ciphers[kind]:
            try:
                return _unpack(cipher.decrypt(sealed, None))
            except InvalidTag:
                continue
        return None

    def _pack_to_fit(self, link: Link) -> bytes:
        """Leaves out the longest fields of the context, and never a name."""
        # MessagePack has no integer beyond 64 bits. As a segment or a category, its text means the same.
        link.context = context = {
            name: str(value) if isinstance(value, int) and value.bit_length() > 63 else value
            for name, value in (link.context or {}).items()
        }
        try:
            by_length = sorted(context, key=lambda name: len(_pack((name, context[name]))))
            while len(packed := _pack(link)) > self._room and by_length:
                del context[field := by_length.pop()]
                if link.experiment not in self._warned_of:
                    self._warned_of.add(link.experiment)
                    extra = {"experiment": link.experiment, "field": field}
                    _log.warning("a context is too long for a link, which leaves fields out", extra=extra)
        except UnicodeEncodeError:
            raise InvalidInput("a link cannot hold text that has a lone surrogate") from None
        return packed


def _to_text(sealed: bytes) -> bytes:
    """URL-safe Base64, with no padding."""
    return binascii.b2a_base64(sealed).translate(_TO_URL, b"=\n")
