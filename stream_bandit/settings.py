"""Settings, from flags, then `STREAM_BANDIT_*` variables, then a YAML config file."""

import os
import re
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import msgspec
from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from stream_bandit import limits
from stream_bandit.errors import InvalidInput, describe_invalid
from stream_bandit.events.mapping import SHAPES, EventMapping, Kind, Topic, TopicMapping
from stream_bandit.times import DAY, MINUTE, SECOND, Duration
from stream_bandit.yaml_files import read_yaml

ENV_PREFIX = "STREAM_BANDIT_"
# In a variable, these are JSON.
_NESTED = ("kafka", "topics", "impressions", "clicks", "conversions", "schema_registry")
_KEY_KINDS = ("decide_keys", "manage_keys", "read_keys")
_ALL_KEY_KINDS = (*_KEY_KINDS, "link_keys")
# No character that would need escaping in a page.
_BASE_URL = re.compile(r"(https?://[\w.:\[\]-]+|(?=/))(/[\w.~%-]+)*/?", re.ASCII)
# A password such as 1.10, or a namespace such as 2027, is what was typed.
_TEXT = (
    "namespace",
    "kafka.*",
    "schema_registry.basic.*",
    "schema_registry.ssl.*",
    "topics.*",
    "impressions.topics",
    "clicks.topics",
    "conversions.topics",
    *(f"{kind}{part}" for kind in _ALL_KEY_KINDS for part in ("", ".*")),
)


def _split_commas(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class NamedKey(SecretStr):
    """An API key, with the name that history shows for it."""

    def __init__(self, key: str, name: str) -> None:
        super().__init__(key)
        self.name = name


def _read_keys(value: object) -> object:
    """A list, text with commas, or `name: key` pairs. In a variable those are JSON, since a key may hold a colon."""
    if isinstance(value, str) and re.match(r'\s*\{\s*"', value):
        try:
            value = msgspec.json.decode(value)
        except msgspec.DecodeError:
            raise ValueError('expected a JSON object, such as {"name": "key"}') from None
    if not isinstance(value, dict):
        return _split_commas(value)
    if not all(isinstance(name, str) and name.isprintable() and 0 < len(name) <= 64 for name in value):
        raise ValueError("a key's name needs 1 to 64 printable characters")
    # A name may have several keys, so that its key can be changed without a gap.
    pairs = (
        (name, key) for name, keys in value.items() for key in (keys if isinstance(keys, list) else [keys])
    )
    return [NamedKey(key, name) if isinstance(key, str) else key for name, key in pairs]


_Mappings = Annotated[
    tuple[EventMapping, ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
]
_Keys = Annotated[tuple[SecretStr, ...], BeforeValidator(_read_keys)]


class TopicNames(BaseModel):
    """Names to use in place of `<namespace>.<topic>`."""

    model_config = ConfigDict(extra="forbid")

    decisions: Topic | None = None
    allocations: Topic | None = None
    dead_letters: Topic | None = None
    shuffle: Topic | None = None
    replays: Topic | None = None
    history: Topic | None = None


class Topics(NamedTuple):
    impressions: str
    clicks: str
    decisions: str
    allocations: str
    dead_letters: str
    shuffle: str
    replays: str
    conversions: str
    history: str


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kafka_bootstrap: str = Field("localhost:9092", min_length=1)
    kafka: dict[str, str | bool | int | float] = Field({}, repr=False)
    oauth_provider: Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")] | None = None
    redis_url: SecretStr = SecretStr("redis://localhost:6379")
    namespace: str = "bandit"
    topics: TopicNames = TopicNames()

    impressions: _Mappings = (EventMapping(),)
    clicks: _Mappings = (EventMapping(),)
    conversions: _Mappings = (EventMapping(),)
    schema_registry_url: SecretStr | None = None
    schema_registry: dict[str, str | bool | int | float] = Field({}, repr=False)
    unknown_experiments: Literal["dead-letter", "ignore"] = "dead-letter"
    grace: Duration = Field(30 * MINUTE, le=7 * DAY)
    remember: Duration = Field(DAY, le=limits.WINDOW)
    memory_limit: ByteSize | None = None
    spill_directory: Path = Path("/var/tmp")

    decide_keys: _Keys = ()
    manage_keys: _Keys = ()
    read_keys: _Keys = ()
    link_keys: _Keys = ()
    link_base_url: Annotated[str, Field(max_length=256)] | None = None
    allowed_hosts: Annotated[tuple[str, ...], BeforeValidator(_split_commas)] = ()
    publish_decisions: bool = True
    # A load balancer must be the one to close an idle connection. Google Cloud's does so after 600 s.
    keep_alive: Duration = Field(620 * SECOND, ge=SECOND)
    client_timeout: Duration = Field(30 * SECOND, ge=SECOND)
    stop_delay: Duration = 0

    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("kafka")
    @classmethod
    def _check_no_brokers(cls, properties: dict[str, Any]) -> dict[str, Any]:
        if "bootstrap.servers" in properties:
            raise ValueError(f"name the brokers in kafka_bootstrap or {ENV_PREFIX}KAFKA_BOOTSTRAP")
        return properties

    @field_validator("namespace")
    @classmethod
    def _check_namespace(cls, namespace: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", namespace):
            raise ValueError("expected 1 to 100 of A-Z, a-z and 0-9, with . _ and - after the first")
        return namespace

    @field_validator("redis_url")
    @classmethod
    def _check_scheme(cls, url: SecretStr) -> SecretStr:
        schemes = ["unix", *(f"redis{s}{kind}" for kind in ("", "+sentinel", "+cluster") for s in ("", "s"))]
        if url.get_secret_value().partition("://")[0] not in schemes:
            raise ValueError(f"must start with one of {', '.join(f'{scheme}://' for scheme in schemes)}")
        return url

    @field_validator("schema_registry_url")
    @classmethod
    def _check_registry(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("http://", "https://")):
            raise ValueError("must start with http:// or https://")
        return url or None

    @field_validator("link_base_url")
    @classmethod
    def _check_base_url(cls, url: str | None) -> str | None:
        if url and not _BASE_URL.fullmatch(url):
            raise ValueError("expected an address with no query, such as https://ads.example.com, or a path")
        return url or None

    @field_validator(*_ALL_KEY_KINDS)
    @classmethod
    def _check_keys(cls, keys: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        if not all(re.fullmatch(r"[!-~]{16,}", key.get_secret_value()) for key in keys):
            raise ValueError("a key needs 16 or more printable ASCII characters; try `openssl rand -hex 24`")
        return keys

    @model_validator(mode="after")
    def _check_keys_differ(self) -> Self:
        decide, manage, read = (
            {key.get_secret_value() for key in getattr(self, kind)} for kind in _KEY_KINDS
        )
        if decide & manage:
            raise ValueError("decide_keys: a deciding key must not be a managing key too")
        if read & (decide | manage):
            raise ValueError("read_keys: a read-only key must not be a deciding or managing key too")
        names = {key.get_secret_value(): key.name for key in self.manage_keys if isinstance(key, NamedKey)}
        if any(
            isinstance(key, NamedKey) and names[key.get_secret_value()] != key.name
            for key in self.manage_keys
        ):
            raise ValueError("manage_keys: two names have the same key, so history could not tell them apart")
        return self

    @cached_property
    def topic(self) -> Topics:
        given = self.topics.model_dump()
        return Topics(
            *(given.get(name) or f"{self.namespace}.{name.replace('_', '-')}" for name in Topics._fields)
        )

    @cached_property
    def source_topics(self) -> list[str]:
        """Those without which no consumer runs: the user's own, and the namespace's for impressions and clicks."""
        return sorted({self.topic.impressions, self.topic.clicks, *self._listed_topics})

    @cached_property
    def all_source_topics(self) -> list[str]:
        """With the namespace's topic for conversions, which one that an earlier release set up may lack."""
        return sorted({*self.source_topics, self.topic.conversions})

    def mappings_of(self, topic: str) -> list[TopicMapping]:
        """How to read a source topic."""
        found = []
        for kind in SHAPES:
            given, own_topic = getattr(self, kind), getattr(self.topic, kind)
            if kind == "conversions" and given == (EventMapping(),) and topic in self._listed_topics:
                # A topic of that name may be the user's own, and older than conversions.
                continue
            named = [
                TopicMapping(kind, f"{kind}[{at}]" if len(given) > 1 else kind, one)
                for at, one in enumerate(given)
            ]
            own = [one for one in named if topic in (one.mapping.topics or (own_topic,))]
            if not own and topic == own_topic and topic not in self._listed_topics:
                own = [TopicMapping(kind, kind, EventMapping())]
            found += own
        written: dict[str, Kind] = {self.topic.impressions: "impressions", self.topic.clicks: "clicks"}
        return [one._replace(from_links=written.get(topic)) for one in found]

    def holds_clicks(self, topic: str) -> bool:
        return any(one.kind == "clicks" for one in self.mappings_of(topic))

    def is_read_plainly(self, kind: Kind) -> bool:
        """Whether events in the plain shape may be written to the namespace's own topic."""
        mappings = self.mappings_of(getattr(self.topic, kind))
        return [(one.kind, one.mapping.is_plain) for one in mappings] == [(kind, True)]

    @property
    def _listed_topics(self) -> set[str]:
        return {
            topic for mapping in self.impressions + self.clicks + self.conversions for topic in mapping.topics
        }


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given. Raises InvalidInput, naming the setting."""
    variables = _from_variables()
    named = variables.pop("config", None)
    values = _from_file(Path(config or named)) if config or named else {}
    for name, value in variables.items():
        both_nest = isinstance(value, dict) and isinstance(values.get(name), dict)
        values[name] = values[name] | value if both_nest else value
    values |= {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise InvalidInput(f"wrong setting: {describe_invalid(error)}") from None


def _from_file(path: Path) -> dict[str, Any]:
    values = read_yaml(path, as_text=_TEXT) or {}
    if not isinstance(values, dict):
        raise InvalidInput(f"{path}: expected `setting: value` lines")
    for name in values.keys() - Settings.model_fields.keys():
        meant = "".join(f"; is it {each}?" for each in get_close_matches(name, Settings.model_fields, 1))
        raise InvalidInput(f"{path}: {name[:40]!r} is not a setting{meant}")
    for given in (values.get(kind) for kind in SHAPES):
        for mapping in given if isinstance(given, list) else [given]:
            if isinstance(mapping, dict) and isinstance(mapping.get("schema_file"), str):
                mapping["schema_file"] = path.parent / mapping["schema_file"]
    return values


def _from_variables() -> dict[str, Any]:
    """Other programs set variables with this prefix too, as Kubernetes does for a Service of this name. So an
    unknown one is refused only if it looks like a typo."""
    values: dict[str, Any] = {}
    known = [*Settings.model_fields, "config"]
    for variable, value in sorted(os.environ.items()):
        if not variable.upper().startswith(ENV_PREFIX):
            continue
        name = variable[len(ENV_PREFIX) :].lower()
        if name in _NESTED:
            try:
                values[name] = msgspec.json.decode(
                    value, type=dict[str, Any] | list[Any] if name in SHAPES else dict[str, Any]
                )
            except msgspec.DecodeError:
                raise InvalidInput(f"wrong setting: {variable}: expected a JSON object") from None
        elif name in known:
            values[name] = value
        elif client := next(
            (one for one in ("kafka", "schema_registry") if name.startswith(f"{one}_")), None
        ):
            values.setdefault(client, {})[name.removeprefix(f"{client}_").replace("_", ".")] = value
        elif meant := get_close_matches(name, known, 1, cutoff=0.8):
            raise InvalidInput(f"{variable} is not a setting; is it {ENV_PREFIX}{meant[0].upper()}?")
    return values
