"""The topics that a namespace needs, the rights to use them, and their creation and checks."""

from collections import defaultdict
from concurrent.futures import Future
from itertools import combinations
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
_REPLICAS = 3
_CLUSTERS_DEFAULT = -1

# What counting can do without, least useful first, and what may follow. Only two topics can do without the size.
_OPTIONAL = {
    "segment.bytes": "old records may be compacted later",
    "segment.ms": "old records may be compacted later",
    "min.insync.replicas": "if that is 1, a broker's death can lose messages",
    "max.message.bytes": "a very large allocation or history may not be published",
    "message.timestamp.type": "records may carry their producers' times",
}
_MAY_BE_A_PROPERTY = {
    KafkaError.INVALID_CONFIG,
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_REQUEST,
    KafkaError.UNKNOWN,
}
_REFUSALS = _MAY_BE_A_PROPERTY | {
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError._UNSUPPORTED_FEATURE,
}
_BY_HAND = "`stream-bandit init --print` lists the topics for an administrator to create"
_START_BROKERS = f"Start the brokers that are down; or {_BY_HAND}"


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
    retention = -(-(max(longest_window + settings.grace, settings.remember) + RETENTION_MARGIN) // DAY) * DAY
    kept = {"cleanup.policy": "delete", "retention.ms": str(retention), "retention.bytes": "-1"}
    internal = stamped | kept | {"max.message.bytes": str(_MESSAGE_BYTES)}
    compacted = {"cleanup.policy": "compact", "segment.ms": str(HOUR), "segment.bytes": str(64 << 20)}
    return [
        *(TopicPlan(name, partitions, stamped) for name in settings.all_source_topics),
        TopicPlan(topic.decisions, partitions, stamped),
        TopicPlan(topic.allocations, 1, compacted | {"max.message.bytes": str(8 << 20)}),
        TopicPlan(topic.replays, 1, compacted | stamped),
        TopicPlan(topic.history, 1, compacted | {"max.message.bytes": str(8 << 20)}),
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


def create_topics(settings: Settings, cluster: Cluster, plans: list[TopicPlan]) -> list[str]:
    """Returns a note for each property that Kafka would not take. Raises BanditError if it refuses anything else."""
    replicas, topic = _replication_factor(settings, cluster), settings.topic
    in_sync = {} if replicas == _CLUSTERS_DEFAULT else {"min.insync.replicas": str(max(replicas - 1, 1))}
    choices = {
        plan.name: _configs_to_try(plan.config | in_sync, plan.name in (topic.allocations, topic.history))
        for plan in plans
    }
    left_out: dict[str, list[str]] = defaultdict(list)
    while plans:
        configs = {plan.name: choices[plan.name].pop(0) for plan in plans}
        topics = [NewTopic(plan.name, plan.partitions, replicas, config=configs[plan.name]) for plan in plans]
        asked, refused = cluster.admin.create_topics(topics, request_timeout=30), []
        for plan in plans:
            if (error := _refusal(settings, asked[plan.name])) is None:
                for key in sorted((plan.config | in_sync).keys() - configs[plan.name].keys()):
                    left_out[key].append(plan.name)
            elif error.code() in _MAY_BE_A_PROPERTY and choices[plan.name]:
                refused.append(plan)
            else:
                advice = _START_BROKERS if error.code() == KafkaError.INVALID_REPLICATION_FACTOR else _BY_HAND
                raise _refused(settings, f"create topic {plan.name}", error, advice)
        plans = refused
    return [
        f"Kafka refused {key} on {', '.join(sorted(names))}, so its own setting stands: {_OPTIONAL[key]}"
        for key, names in left_out.items()
    ]


def _configs_to_try(config: dict[str, str], is_size_optional: bool) -> list[dict[str, str]]:
    """The whole first, then without each choice of its optional properties, the fewest first.

    Services word their refusals in their own ways, and some name no property."""
    optional = [
        key for key in _OPTIONAL if key in config and (is_size_optional or key != "max.message.bytes")
    ]
    return [
        {key: value for key, value in config.items() if key not in dropped}
        for count in range(len(optional) + 1)
        for dropped in combinations(optional, count)
    ]


def _replication_factor(settings: Settings, cluster: Cluster) -> int:
    """From the cluster's settings, since a count of its brokers would miss those that are down.

    Kafka's default is 1 however large the cluster, so the number that it keeps of its own offsets counts too."""
    with kafka_errors(settings):
        alive = cluster.admin.list_topics(timeout=TIMEOUT_SECONDS).brokers
    resource = ConfigResource(ResourceType.BROKER, str(min(alive)))
    try:
        config = cluster.admin.describe_configs([resource], request_timeout=TIMEOUT_SECONDS)[
            resource
        ].result()
        default, of_offsets = (
            int(config[f"{of}.replication.factor"].value) for of in ("default", "offsets.topic")
        )
    except KafkaException, KeyError, TypeError:
        # Managed services hide their brokers' settings, and not every account may read them.
        return _REPLICAS if len(alive) >= _REPLICAS else _CLUSTERS_DEFAULT
    return max(default, min(max(of_offsets, len(alive)), _REPLICAS))


def set_retention(settings: Settings, cluster: Cluster, plan: TopicPlan) -> None:
    retention = plan.config["retention.ms"]
    entry = ConfigEntry("retention.ms", retention, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, plan.name, incremental_configs=[entry])
    if error := _refusal(settings, cluster.admin.incremental_alter_configs([resource])[resource]):
        advice = "Have an administrator set it, or give a shorter --longest-window"
        raise _refused(settings, f"set retention.ms={retention} on topic {plan.name}", error, advice)


def _refusal(settings: Settings, answer: Future[Any]) -> KafkaError | None:
    """An answer that would be the same if asked again. Raises for an outage, and for missing rights."""
    with kafka_errors(settings):
        try:
            answer.result()
        except KafkaException as exception:
            error: KafkaError = exception.args[0]
            if error.code() in _REFUSALS:
                return error
            if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
    return None


def _refused(settings: Settings, action: str, error: KafkaError, advice: str) -> BanditError:
    cause = " ".join(error.str().split()).rstrip(".")
    return BanditError(f"Kafka at {settings.kafka_bootstrap} refused to {action}: {cause}. {advice}")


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
        for name in settings.all_source_topics
        if name in configs and configs[name].get("message.timestamp.type") != "LogAppendTime"
    ]
    if int(configs[topic.shuffle].get("retention.bytes", -1)) >= 0:
        warnings.append(
            f"topic {topic.shuffle} has a retention.bytes, which may drop rows that a restore needs"
        )
    return warnings + [
        f"topic {name} should have cleanup.policy=compact"
        for name in (topic.allocations, topic.replays, topic.history)
        if name in configs and configs[name].get("cleanup.policy") != "compact"
    ]


def check_replicas(settings: Settings, cluster: Cluster) -> list[str]:
    name = settings.topic.shuffle
    with kafka_errors(settings):
        found = cluster.admin.list_topics(name, TIMEOUT_SECONDS)
    if len(found.brokers) > 1 and any(
        len(one.replicas) == 1 for one in found.topics[name].partitions.values()
    ):
        return [
            f"topic {name} has one replica, so counting stops while any broker is down: give the topics more"
        ]
    return []
