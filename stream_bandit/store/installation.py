"""What `init` fixed for a namespace. Its absence is how a wiped Redis is told from a first start."""

import msgspec

from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.times import DAY, format_duration
from stream_bandit.versions import check_version

LAYOUT = 2
# How long every consumer may be down before the shuffle topic drops rows that a restore needs.
RETENTION_MARGIN = DAY


class Stream(msgspec.Struct):
    """One life of a source topic. Offsets mean something only under one `name`."""

    name: str
    topic_id: str
    # Where reading begins; 0 for a partition that is not listed.
    starts: dict[int, int]


class Cut(msgspec.Struct, frozen=True):
    """A partition has lost its messages from `offset` on, after some had been read. Others may take their offsets."""

    topic: str
    partition: int
    offset: int
    read_to: int

    def __str__(self) -> str:
        at = f"{self.topic}[{self.partition}]"
        return f"{at} was cut back to offset {self.offset} after it had been read to {self.read_to}"


class Installation(msgspec.Struct):
    id: str
    shuffle_partitions: int
    shuffle_topic_id: str
    # None if the topic keeps all for ever, or does not say.
    shuffle_retention: int | None
    streams: dict[str, Stream]
    embedded: bool = False
    layout: int = LAYOUT
    # No consumer runs until `resume` has accepted these.
    cuts: list[Cut] = []

    def source_topics(self, settings: Settings) -> list[str]:
        """Those that consumers read. The namespace's own conversions topic is one once `init` has set it up."""
        return [
            name for name in settings.all_source_topics if name in (*settings.source_topics, *self.streams)
        ]

    def check_remember(self, remember: int) -> None:
        """A row is forgotten a little late, and a restore must still find it."""
        if self.shuffle_retention is not None and remember + RETENTION_MARGIN > self.shuffle_retention:
            raise InvalidInput(
                f"remember: the shuffle topic keeps {format_duration(self.shuffle_retention)}, too little for this; "
                f"run `stream-bandit init --longest-window {format_duration(remember)}` first"
            )

    def check_window(self, window: int, grace: int) -> None:
        if self.shuffle_retention is not None and window + grace + RETENTION_MARGIN > self.shuffle_retention:
            raise InvalidInput(
                f"window: the shuffle topic keeps {format_duration(self.shuffle_retention)}, too little for this "
                f"window, grace and a day's margin; run `stream-bandit init --longest-window "
                f"{format_duration(window)}` first"
            )


class _Layout(msgspec.Struct):
    layout: int


def find_installation(store: Store) -> Installation | None:
    with store.client() as client:
        blob = client.get(store.key("installation"))
    if blob is None:
        return None
    check_version(
        f"Redis at {store.address}", msgspec.json.decode(blob, type=_Layout).layout, LAYOUT, "layout"
    )
    return msgspec.json.decode(blob, type=Installation)


def read_installation(store: Store) -> Installation:
    installation = find_installation(store)
    if installation is None:
        raise not_installed(store)
    return installation


def not_installed(store: Store) -> BanditError:
    return BanditError(
        f"Redis at {store.address} has no namespace {store.namespace!r}: run `stream-bandit init` if it is new, "
        "or `stream-bandit rebuild` if Redis was wiped"
    )


def conversions_not_set_up(settings: Settings) -> str:
    return f"topic {settings.topic.conversions} is not set up for conversions yet: run `stream-bandit init`"


def check_server(store: Store) -> list[str]:
    """Raises BanditError if this Redis could not keep counts exact, and returns lesser warnings."""
    with store.client() as client:
        # A Cluster client must be told which node to ask.
        is_cluster = hasattr(client, "get_node_from_key")
        info = client.info(**{"target_nodes": client.get_node_from_key(store.key())} if is_cluster else {})
    if int(str(info["redis_version"]).partition(".")[0]) < 7:
        raise BanditError(
            f"Redis at {store.address} is version {info['redis_version']}; 7 or later is needed"
        )
    if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
        raise BanditError(
            f"Redis at {store.address} has maxmemory-policy {policy}, which can evict counts: set it to noeviction"
        )
    if info.get("aof_enabled") == 0 and not info.get("connected_slaves"):
        return [
            "Redis has no replica and no append-only file: a crash can lose recent changes to experiments"
        ]
    return []
