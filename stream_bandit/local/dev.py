"""`dev`: Apache Kafka and Redis with their data kept, and a consumer and a service on them."""

import fcntl
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.local.env_file import KAFKA_VARIABLE, NAMESPACE_VARIABLE, REDIS_VARIABLE, write_env
from stream_bandit.local.kafka import KafkaCluster
from stream_bandit.local.ports import HOST
from stream_bandit.local.redis import RedisServer
from stream_bandit.local.services import forget_variables, running_services, service_port, until_interrupted
from stream_bandit.operations.install import install
from stream_bandit.settings import ENV_PREFIX, load_settings
from stream_bandit.store.connection import Store
from stream_bandit.versions import check_version

_FORMAT = 1
_CONFIG_VARIABLE = f"{ENV_PREFIX}CONFIG"
# As on a stock broker, a producer may make its own topic. What it sends there is kept, however it is dated.
_KAFKA_PROPERTIES = {"auto.create.topics.enable": "true", "log.retention.ms": -1}


class _Ports(msgspec.Struct):
    """Asked for again at the next start, so that a shell which has read `env` stays right."""

    format: int = _FORMAT
    kafka: int | None = None
    redis: int | None = None


def run_dev(directory: Path, servers_only: bool, port: int | None, config: Path | None) -> None:
    """Returns when interrupted. Raises BanditError if one of the processes stops."""
    forget_variables(f"{ENV_PREFIX}KAFKA", REDIS_VARIABLE, f"{ENV_PREFIX}OAUTH")
    if config:
        os.environ[_CONFIG_VARIABLE] = str(config.resolve())
    namespace = load_settings().namespace
    port = service_port(port)
    with until_interrupted(), ExitStack() as stack:
        stack.enter_context(_claim(directory))
        print(f"Starting Kafka and Redis, with their data in {directory}", flush=True)
        kafka, redis = _servers(directory)
        processes = [stack.enter_context(redis).process, stack.enter_context(kafka).brokers[0].process]
        variables = {
            KAFKA_VARIABLE: kafka.bootstrap,
            REDIS_VARIABLE: redis.url,
            NAMESPACE_VARIABLE: namespace,
        }
        os.environ.update(variables)
        lines = {"Kafka": kafka.bootstrap, "Redis": redis.url}
        if not servers_only:
            settings = load_settings()
            install(settings, start="earliest")
            processes += stack.enter_context(running_services(Store(settings), directory, port))
            lines |= {"Dashboard": f"http://{HOST}:{port}/", "API": f"http://{HOST}:{port}/docs"}
        write_env(directory, variables)
        stack.callback((directory / "env").unlink, missing_ok=True)
        lines["Settings"] = f"export $(cat {shlex.quote(str(directory / 'env'))})"
        print(*(f"  {name:<10} {line}" for name, line in lines.items()), sep="\n")
        print("Ready. Ctrl-C stops everything and keeps the data.", flush=True)
        while True:
            for process in processes:
                process.check_running()
            time.sleep(0.5)


@contextmanager
def _claim(directory: Path) -> Iterator[None]:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = (directory / "lock").open("a")
    except OSError as error:
        raise InvalidInput(f"--dir: cannot use {directory}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BanditError(f"another `stream-bandit dev` is using {directory}") from None
        if (directory / "env").exists() and not (directory / "ports.json").exists():
            raise InvalidInput(f"--dir: {directory} holds an `env` that `stream-bandit dev` did not write")
        # One that was left by kill -9 would say that all is ready.
        (directory / "env").unlink(missing_ok=True)
        yield


def _servers(directory: Path) -> tuple[KafkaCluster, RedisServer]:
    file = directory / "ports.json"
    try:
        ports = msgspec.json.decode(file.read_bytes(), type=_Ports) if file.exists() else _Ports()
    except msgspec.DecodeError as error:
        raise BanditError(f"{file} is damaged, and can be deleted: {error}") from None
    check_version(str(directory), ports.format, _FORMAT)
    kafka = KafkaCluster(directory / "kafka", properties=_KAFKA_PROPERTIES, port=ports.kafka)
    redis = RedisServer(directory / "redis", {"appendonly": "yes"}, port=ports.redis)
    file.write_bytes(msgspec.json.encode(_Ports(_FORMAT, kafka.brokers[0].port, redis.port)))
    return kafka, redis
