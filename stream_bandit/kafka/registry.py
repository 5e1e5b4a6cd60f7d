"""Looks up schemas in a registry that has Confluent's REST API."""

import time
from typing import Any, cast

from stream_bandit.errors import InvalidInput, Unavailable
from stream_bandit.events.decoding import Decoder
from stream_bandit.events.formats.base import Registry, Schema, UnusableSchema
from stream_bandit.kafka.clients import TIMEOUT_SECONDS
from stream_bandit.settings import Settings

# The registry's codes for a subject, version or schema that it does not have.
_NOT_FOUND = 40401, 40402, 40403
# So that a run of messages with one unknown id costs one request.
_UNKNOWN_FOR_SECONDS = 10


def make_decoders(settings: Settings) -> dict[str, Decoder]:
    """By source topic. Raises InvalidInput."""
    registry = make_registry(settings)
    return {topic: Decoder(settings.mappings_of(topic), registry) for topic in settings.all_source_topics}


def make_registry(settings: Settings) -> Registry | None:
    """Raises InvalidInput."""
    url = settings.schema_registry_url
    return _SchemaRegistry(url.get_secret_value(), settings.schema_registry).find if url else None


class _SchemaRegistry:
    def __init__(self, url: str, properties: dict[str, Any]) -> None:
        # Its imports take half a second.
        from confluent_kafka.schema_registry import SchemaRegistryClient

        addresses = (one.partition("://")[2].rpartition("@")[2] for one in url.split(","))
        self._server = f"the schema registry at {','.join(addresses)}"
        self._unknown_at: dict[int, float] = {}
        try:
            self._client = SchemaRegistryClient(
                {"timeout": TIMEOUT_SECONDS, "max.retries": 0, **properties, "url": url}
            )
        except (ValueError, TypeError, OSError) as error:
            raise InvalidInput(f"wrong setting: schema_registry: {error}") from None

    def find(self, schema_id: int) -> Schema:
        """Blocks. Anything but a plain "not found" is an outage, so that no message is given up for it."""
        now = time.monotonic()
        self._unknown_at = {
            one: at for one, at in self._unknown_at.items() if now - at < _UNKNOWN_FOR_SECONDS
        }
        try:
            if schema_id not in self._unknown_at:
                return self._fetch(schema_id)
        except Exception as error:
            if getattr(error, "error_code", None) not in _NOT_FOUND:
                is_refusal = getattr(error, "http_status_code", None) in (401, 403)
                problem = "refused the credentials" if is_refusal else "is unavailable"
                raise Unavailable(f"{self._server} {problem}: {str(error)[:200]}") from None
            self._unknown_at[schema_id] = now
        raise UnusableSchema(
            f"{self._server} has no schema with id {schema_id}, or lacks one that it refers to"
        )

    def _fetch(self, schema_id: int) -> Schema:
        # Only Protobuf has this form, which needs no compiler.
        found = self._client.get_schema(schema_id, fmt="serialized")
        return Schema(cast(Any, found.schema_type or "AVRO"), found.schema_str or "", self._references(found))

    def _references(self, schema: Any) -> dict[str, str]:
        texts: dict[str, str] = {}
        for one in () if schema.schema_type == "JSON" else schema.references or ():
            referred = self._client.get_version(
                one.subject, one.version, deleted=True, fmt="serialized"
            ).schema
            texts |= self._references(referred) | {one.name: referred.schema_str or ""}
        return texts
