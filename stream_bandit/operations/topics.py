"""The topics that a namespace needs, the rights to use them, and their creation and checks."""

from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from stream_bandit.errors import BanditError
from stream_bandit.join.batch import MAX_BYTES
from stream_bandit.kafka.clients import TIMEOUT_SECONDS, kafka_errors
from stream_bandit.kafka.cluster import Cluster
from stream_bandit.settings import Settings
from stream_bandit.store.installation import RETENTION_MARGIN
from stream_bandit.times import DAY, HOUR

DEFAULT_PARTITIONS = 12
DEFAULT_LONGEST_WINDOW = 7 * DAY
_MESSAGE_BYTES = 1_048_588


class TopicPlan(msgspec.Struct):
    name: str
    partitions: int
    config: dict[str, str]


class Acl(msgspec.Struct):
    resource_type: str
    name: str
    pattern: str
    operations: list[str]


def plan_topics(settings: Settings, partitions: int, longest_window: int) -> list[TopicPlan]:
    topic = settings.topic
    stamped = {"message.timestamp.type": "LogAppendTime"}
    retention = -(-(longest_window + settings.grace + RETENTION_MARGIN) // DAY) * DAY
    kept = {"cleanup.policy": "delete", "retention.ms": str(retention), "retention.bytes": "-1"}
    internal = stamped | kept | {"max.message.bytes": str(_MESSAGE_BYTES)}
    compacted = {"cleanup.policy": "compact", "segment.ms": str(HOUR), "segment.bytes": str(64 << 20)}
    return [
        *(TopicPlan(name, partitions, stamped) for name in settings.source_topics),
        TopicPlan(topic.decisions, partitions, stamped),
        TopicPlan(topic.allocations, 1, compacted | {"max.message.bytes": str(8 << 20)}),
        TopicPlan(topic.replays, 1, compacted | stamped),
        TopicPlan(topic.dead_letters, 1, internal),
        TopicPlan(topic.shuffle, partitions, internal),
    ]


def plan_acls(settings: Settings) -> list[Acl]:
    """All that every command needs, once the topics exist."""
    written = set(settings.topic)
    read = {*settings.source_topics, *written} - {settings.topic.decisions}
    rights = {
        name: ["READ"] * (name in read) + ["WRITE"] * (name in written) for name in sorted(read | written)
    }
    return [
        *(
            Acl("TOPIC", name, "LITERAL", [*can, "DESCRIBE", "DESCRIBE_CONFIGS"])
            for name, can in rights.items()
        ),
        Acl("GROUP", f"{settings.namespace}.", "PREFIXED", ["READ"]),
    ]


def create_topics(settings: Settings, cluster: Cluster, plans: list[TopicPlan]) -> None:
    with kafka_errors(settings):
        replicas = min(len(cluster.admin.list_topics(timeout=TIMEOUT_SECONDS).brokers), 3)
        in_sync = {"min.insync.replicas": str(max(replicas - 1, 1))}
        topics = [
            NewTopic(plan.name, plan.partitions, replicas, config=plan.config | in_sync) for plan in plans
        ]
        for future in cluster.admin.create_topics(topics, request_timeout=30).values():
            try:
                future.result()
            except KafkaException as exception:
                if exception.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise


def set_retention(settings: Settings, cluster: Cluster, plan: TopicPlan) -> None:
    entry = ConfigEntry(
        "retention.ms", plan.config["retention.ms"], incremental_operation=AlterConfigOpType.SET
    )
    resource = ConfigResource(ResourceType.TOPIC, plan.name, incremental_configs=[entry])
    with kafka_errors(settings):
        cluster.admin.incremental_alter_configs([resource])[resource].result()


def read_configs(settings: Settings, cluster: Cluster, names: list[str]) -> dict[str, dict[str, Any]]:
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    with kafka_errors(settings):
        asked = cluster.admin.describe_configs(resources, request_timeout=TIMEOUT_SECONDS)
        return {
            at.name: {key: one.value for key, one in future.result().items()} for at, future in asked.items()
        }


def check_configs(settings: Settings, configs: dict[str, dict[str, Any]]) -> list[str]:
    """Raises BanditError for a setting that would lose events, and returns lesser warnings."""
    topic = settings.topic
    for name in (topic.shuffle, topic.dead_letters):
        if int(configs[name].get("max.message.bytes", _MESSAGE_BYTES)) < MAX_BYTES + 10_000:
            raise BanditError(f"topic {name} needs max.message.bytes={_MESSAGE_BYTES}")
        if "compact" in configs[name].get("cleanup.policy", ""):
            raise BanditError(f"topic {name} needs cleanup.policy=delete")
    warnings = [
        f"topic {name} keeps producers' times, so arrival is estimated; message.timestamp.type=LogAppendTime is exact"
        for name in settings.source_topics
        if configs[name].get("message.timestamp.type") != "LogAppendTime"
    ]
    if int(configs[topic.shuffle].get("retention.bytes", -1)) >= 0:
        warnings.append(
            f"topic {topic.shuffle} has a retention.bytes, which may drop rows that a restore needs"
        )
    return warnings + [
        f"topic {name} should have cleanup.policy=compact"
        for name in (topic.allocations, topic.replays)
        if configs[name].get("cleanup.policy") != "compact"
    ]
