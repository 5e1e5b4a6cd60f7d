"""GET on a decision's links: the pixel, and the click that redirects. Visitors' browsers call these, with no key."""

from functools import lru_cache
from string import punctuation
from urllib.parse import quote

import msgspec

from stream_bandit import times
from stream_bandit.decisions.links import PATHS, Link, LinkKind, LinkSigner
from stream_bandit.events.shapes import LINK_MARK, Click, Event
from stream_bandit.experiments.definition import Experiment
from stream_bandit.service import metrics
from stream_bandit.service.buffered_writer import BufferedWriter
from stream_bandit.service.messages import Answer, Request
from stream_bandit.settings import Settings
from stream_bandit.store.snapshots import Snapshots
from stream_bandit.times import HOUR, SECOND

_KINDS = {path.encode(): kind for kind, path in PATHS.items()}
[_PATH_LENGTH] = set(map(len, _KINDS))
_PREFETCH_HEADERS = frozenset({b"sec-purpose", b"purpose", b"x-purpose", b"x-moz"})
_COMMON_LINES = b"cache-control: no-store\r\nx-robots-tag: noindex, nofollow\r\n"


def _whole(status: int, body: bytes, lines: bytes = b"content-type: text/plain\r\n") -> Answer:
    return status, b"%b%bcontent-length: %d\r\n" % (_COMMON_LINES, lines, len(body)), body


_PIXEL = _whole(
    200,
    bytes.fromhex("47494638396101000100800000000000ffffff21f90401000000002c00000000010001000002024401003b"),
    b"content-type: image/gif\r\ncross-origin-resource-policy: cross-origin\r\n",
)
_STAY_ON_PAGE = 204, _COMMON_LINES, b""
_NO_PREFETCH = _whole(403, b"This link cannot be fetched ahead of a click.\n")
_INVALID = _whole(404, b"This link is not valid.\n")
_REMOVED = _whole(404, b"This ad is no longer available.\n")
_WRONG_METHOD = _whole(405, b"", b"allow: GET, HEAD\r\n")
_NOT_LOADED = _whole(
    503, b"Please try again in a moment.\n", b"content-type: text/plain\r\nretry-after: 1\r\n"
)


def is_link(request: Request) -> bool:
    return request.target.raw_path[:_PATH_LENGTH] in _KINDS


class LinkRoute:
    """For the event loop's thread. No answer waits for Kafka or Redis."""

    def __init__(self, settings: Settings, signer: LinkSigner, snapshots: Snapshots) -> None:
        self._signer, self._snapshots, self._topics = signer, snapshots, settings.topic
        self._remember, self._grace = settings.remember, settings.grace
        # A link expires this long before its id is forgotten, so that a copy is still known for one when it arrives.
        # Three quarters are for its wait in the buffer, and the rest for clocks that differ.
        self._margin = min(max(settings.remember, settings.grace) // 6, 4 * HOUR)
        patience = max(self._margin * 3 // 4, SECOND)
        # Apart, so that in an outage the many pixels do not crowd out the few clicks.
        self.writers = {
            kind: BufferedWriter(
                settings,
                f"events of {kind} links",
                metrics.LINK_EVENTS_QUEUED.labels(kind),
                metrics.LINK_EVENTS_LOST.labels(kind),
                patience,
            )
            for kind in PATHS
        }
        # By kind and outcome. A Prometheus counter would slow each request.
        self._requests = {
            (kind, outcome): 0 for kind in PATHS for outcome in ("recorded", "expired", "invalid", "skipped")
        }

    def answer(self, request: Request) -> Answer:
        """For a request that `is_link`."""
        if request.method not in (b"GET", b"HEAD"):
            return _WRONG_METHOD
        path, now = request.target.raw_path, times.now()
        kind = _KINDS[path[:_PATH_LENGTH]]
        link = self._signer.verify(kind, path[_PATH_LENGTH:])
        if link is None:
            self._requests[kind, "invalid"] += 1
            return _INVALID
        stored = self._snapshots.catalog.experiments.get(link.experiment)
        experiment = stored.definition if stored else None
        is_prefetch = not _PREFETCH_HEADERS.isdisjoint(request.headers)
        if is_prefetch or request.method == b"HEAD":
            self._requests[kind, "skipped"] += 1
        elif now >= self._expiry(link, experiment):
            self._requests[kind, "expired"] += 1
        else:
            self._requests[kind, "recorded"] += 1
            self._record(kind, link, now)
        if kind == "impression":
            return _PIXEL
        # A browser that was given the redirect would follow it at the real click, without asking again.
        return _NO_PREFETCH if is_prefetch else self._onward(experiment, link.arm)

    def update_metrics(self) -> None:
        for labels, count in self._requests.items():
            metrics.LINK_REQUESTS.labels(*labels).inc(count)
        self._requests = dict.fromkeys(self._requests, 0)

    def _expiry(self, link: Link, experiment: Experiment | None) -> int:
        # If the window has changed since the decision, consumers may remember the id by either.
        window = min(link.window * SECOND, experiment.window if experiment else 0)
        return link.decided_at * SECOND + max(self._remember, window + self._grace) - self._margin

    def _record(self, kind: LinkKind, link: Link, now: int) -> None:
        """A click brings its impression, in case the pixel was blocked. Both are stamped, since they may be delayed."""
        writer, impression = self.writers[kind], link.impression(now)
        writer.add(self._topics.impressions, [_encode(impression)])
        if kind == "click":
            writer.add(self._topics.clicks, [_encode(Click(impression.impression_id, now))])

    def _onward(self, experiment: Experiment | None, name: str) -> Answer:
        if experiment is None:
            return _REMOVED if self._snapshots.is_loaded else _NOT_LOADED
        arm = experiment.arms_by_name.get(name)
        if arm and arm.url:
            return _redirect(arm.url)
        return _STAY_ON_PAGE if arm or experiment.auto_arms else _REMOVED


def _encode(event: Event) -> bytes:
    return LINK_MARK + msgspec.json.encode(event)[1:]


@lru_cache(4096)
def _redirect(url: str) -> Answer:
    """A header holds only ASCII."""
    return _whole(302, b"", b"location: %b\r\n" % quote(url, punctuation).encode())
