"""The Kafka and Redis that tests and benchmarks run against."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from stream_bandit.local.env_file import KAFKA_VARIABLE, REDIS_VARIABLE, read_env
from stream_bandit.local.kafka import KafkaCluster
from stream_bandit.local.redis import RedisServer
from stream_bandit.settings import ENV_PREFIX


class Servers(NamedTuple):
    kafka_bootstrap: str
    redis_url: str


def forget_own_settings():
    """A developer's variables may point at servers that matter."""
    for name in [name for name in os.environ if name.startswith(ENV_PREFIX)]:
        del os.environ[name]


def running_servers(directory):
    """Those of `stream-bandit dev --servers-only --dir DIRECTORY`."""
    variables = read_env(directory)
    return Servers(variables[KAFKA_VARIABLE], variables[REDIS_VARIABLE])


@contextmanager
def local_servers():
    with (
        tempfile.TemporaryDirectory(prefix="stream-bandit-") as directory,
        RedisServer(Path(directory, "redis")) as redis,
        KafkaCluster(Path(directory, "kafka")) as kafka,
    ):
        yield Servers(kafka.bootstrap, redis.url)
        kafka.kill()


@contextmanager
def container_servers():
    from testcontainers.community.kafka import KafkaContainer
    from testcontainers.community.redis import RedisContainer

    kafka = KafkaContainer().with_kraft().with_env("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false")
    kafka.with_env("KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS", "0")
    kafka.with_env("KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS", "1000")
    kafka.with_env("KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS", "1000")
    with kafka, RedisContainer("redis:8") as redis:
        redis_url = f"redis://{redis.get_container_host_ip()}:{redis.get_exposed_port(6379)}"
        yield Servers(kafka.get_bootstrap_server(), redis_url)
