"""Settings, from flags, then `STREAM_BANDIT_*` variables, then a YAML config file."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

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
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict
from pydantic_settings import InitSettingsSource as _Given

from stream_bandit.errors import InvalidInput, describe_invalid
from stream_bandit.events.mapping import EventMapping, Topic
from stream_bandit.times import DAY, MINUTE, Duration
from stream_bandit.yaml_files import read_yaml

ENV_PREFIX = "STREAM_BANDIT_"
_KAFKA_PREFIX = f"{ENV_PREFIX}KAFKA_"


def _split_commas(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


_Keys = Annotated[tuple[SecretStr, ...], NoDecode, BeforeValidator(_split_commas)]


class TopicNames(BaseModel):
    """Names to use in place of `<namespace>.<topic>`."""

    model_config = ConfigDict(extra="forbid")

    decisions: Topic | None = None
    allocations: Topic | None = None
    dead_letters: Topic | None = None
    shuffle: Topic | None = None
    replays: Topic | None = None


class Topics(NamedTuple):
    impressions: str
    clicks: str
    decisions: str
    allocations: str
    dead_letters: str
    shuffle: str
    replays: str


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, extra="forbid", validate_default=False)

    kafka_bootstrap: str = Field("localhost:9092", min_length=1)
    kafka: dict[str, str | bool | int | float] = Field({}, repr=False)
    oauth_provider: Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")] | None = None
    redis_url: SecretStr = SecretStr("redis://localhost:6379")
    namespace: str = Field("bandit", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")
    topics: TopicNames = TopicNames()

    impressions: EventMapping = EventMapping()
    clicks: EventMapping = EventMapping()
    unknown_experiments: Literal["dead-letter", "ignore"] = "dead-letter"
    grace: Duration = Field(30 * MINUTE, le=7 * DAY)
    memory_limit: ByteSize | None = None

    decide_keys: _Keys = ()
    manage_keys: _Keys = ()
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_commas)] = ()
    publish_decisions: bool = True

    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("redis_url")
    @classmethod
    def _check_scheme(cls, url: SecretStr) -> SecretStr:
        schemes = ["unix", *(f"redis{s}{kind}" for kind in ("", "+sentinel", "+cluster") for s in ("", "s"))]
        if url.get_secret_value().partition("://")[0] not in schemes:
            raise ValueError(f"must start with one of {', '.join(f'{scheme}://' for scheme in schemes)}")
        return url

    @field_validator("decide_keys", "manage_keys")
    @classmethod
    def _check_keys(cls, keys: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        if not all(re.fullmatch(r"[!-~]{16,}", key.get_secret_value()) for key in keys):
            raise ValueError("a key needs 16 or more printable ASCII characters; try `openssl rand -hex 24`")
        return keys

    @model_validator(mode="after")
    def _check_keys_differ(self) -> Self:
        if set(self.decide_keys) & set(self.manage_keys):
            raise ValueError("decide_keys: a deciding key must not be a managing key too")
        return self

    @cached_property
    def topic(self) -> Topics:
        given = self.topics.model_dump()
        return Topics(
            *(given.get(name) or f"{self.namespace}.{name.replace('_', '-')}" for name in Topics._fields)
        )

    @cached_property
    def source_topics(self) -> list[str]:
        """The user's own topics, and the two that `Publisher` and the HTTP routes write to."""
        return sorted(
            {self.topic.impressions, self.topic.clicks, *self.impressions.topics, *self.clicks.topics}
        )

    def mappings_of(self, topic: str) -> tuple[EventMapping | None, EventMapping | None]:
        """How to read impressions and clicks from a source topic; None for a kind that it does not hold."""

        def pick(mapping: EventMapping, own_topic: str) -> EventMapping | None:
            if topic in (mapping.topics or (own_topic,)):
                return mapping
            claimed = topic in self.impressions.topics + self.clicks.topics
            return EventMapping() if topic == own_topic and not claimed else None

        return pick(self.impressions, self.topic.impressions), pick(self.clicks, self.topic.clicks)


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given. Raises InvalidInput, naming the setting."""
    if config is None and (named := os.environ.get(f"{ENV_PREFIX}CONFIG")):
        config = Path(named)
    from_file = (read_yaml(config) if config else None) or {}
    if not isinstance(from_file, dict):
        raise InvalidInput(f"{config}: expected `setting: value` lines")
    kafka_variables = {
        name.removeprefix(_KAFKA_PREFIX).lower().replace("_", "."): value
        for name, value in os.environ.items()
        if name.startswith(_KAFKA_PREFIX) and name != f"{_KAFKA_PREFIX}BOOTSTRAP"
    }

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(
            cls,
            settings_cls: type[BaseSettings],
            init_settings: PydanticBaseSettingsSource,
            env_settings: PydanticBaseSettingsSource,
            dotenv_settings: PydanticBaseSettingsSource,
            file_secret_settings: PydanticBaseSettingsSource,
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            return (
                init_settings,
                _Given(cls, {"kafka": kafka_variables}),
                env_settings,
                _Given(cls, from_file),
            )

    try:
        loaded = Layered(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise InvalidInput(f"wrong setting: {describe_invalid(error)}") from None
    except ValueError as error:
        raise InvalidInput(f"wrong setting: {error}") from None
    # A local class cannot be pickled for worker processes.
    return Settings.model_construct(loaded.model_fields_set, **dict(loaded))
