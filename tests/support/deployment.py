"""One namespace on real servers, driven as an operator would drive it."""

import json
import os
import secrets
import subprocess
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
import yaml
from confluent_kafka import KafkaException

from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.experiments.changes import parse_experiment
from stream_bandit.kafka.clients import make_admin, make_producer
from stream_bandit.local.env_file import KAFKA_VARIABLE, NAMESPACE_VARIABLE, REDIS_VARIABLE
from stream_bandit.local.ports import HOST, answers, free_port
from stream_bandit.local.process import STREAM_BANDIT, Process
from stream_bandit.operations.apply import Editor, apply_experiments, local_author
from stream_bandit.operations.install import install
from stream_bandit.operations.status import StatusReader
from stream_bandit.settings import ENV_PREFIX, load_settings
from stream_bandit.store.connection import Store
from tests.support.waiting import wait_until


class Deployment:
    """A context manager. Leaving it kills its processes, and deletes its topics and keys."""

    def __init__(self, kafka_bootstrap, redis_url, directory):
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.directory = Path(directory) / self.namespace
        self.directory.mkdir(parents=True)
        self.processes = []
        self._config = {}
        self._config_file = self.directory / "config.yaml"
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith(ENV_PREFIX)},
            KAFKA_VARIABLE: kafka_bootstrap,
            REDIS_VARIABLE: redis_url,
            NAMESPACE_VARIABLE: self.namespace,
            f"{ENV_PREFIX}CONFIG": str(self._config_file),
        }
        self.configure()

    def configure(self, **settings):
        """Adds to the config file, which `.settings` and all processes started from now on follow."""
        self._config |= settings
        self._config_file.write_text(yaml.safe_dump(self._config))
        self.settings = load_settings(
            self._config_file,
            kafka_bootstrap=self.env[KAFKA_VARIABLE],
            redis_url=self.env[REDIS_VARIABLE],
            namespace=self.namespace,
        )
        self.store = Store(self.settings)
        for client in ("_producer", "_status_reader"):
            vars(self).pop(client, None)

    def cli(self, *arguments, check=True):
        command = [*STREAM_BANDIT, *map(str, arguments)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)
        assert not check or done.returncode == 0, f"{arguments} ended with {done.returncode}:\n{done.stderr}"
        return done

    def init(self, **options):
        return install(self.settings, **options)

    def apply(self, experiments):
        return apply_experiments(self.store, list(map(parse_experiment, experiments)), self.settings.grace)

    @property
    def editor(self):
        return Editor(self.store, self.settings.grace, local_author("test"))

    def start(self, *arguments, env=None):
        """Starts `stream-bandit ARGUMENTS`, with the variables in `env` added."""
        name = f"{arguments[0]}-{len(self.processes)}"
        command = [*STREAM_BANDIT, *map(str, arguments)]
        self.processes.append(Process(name, command, self.directory / f"{name}.log", self.env | (env or {})))
        return self.processes[-1]

    def serve(self, *arguments):
        """The base URL of a new service, once it is ready. Its process is `processes[-1]`."""
        port = free_port()
        url = f"http://{HOST}:{port}"
        self.start("serve", "--port", port, *arguments).wait_ready(lambda: answers(f"{url}/readyz"), 60)
        return url

    def send(self, topic, events, key=None):
        """Returns once Kafka has the events: dicts, or bytes to send as they are.

        `topic` is a full name, or "impressions" or "clicks". `key` is one key, or a function of the event."""
        topic = self.settings.topic._asdict().get(topic, topic)
        failures = []

        def note(error, _message):
            if error:
                failures.append(error)

        for count, event in enumerate(events, 1):
            value = event if isinstance(event, bytes | None) else msgspec.json.encode(event)
            self._producer.produce(topic, value, key(event) if callable(key) else key, on_delivery=note)
            if count % 20_000 == 0:
                self._producer.flush(60)
        assert self._producer.flush(60) == 0, "Kafka did not take all events"
        assert not failures, failures[0]

    def status(self):
        """What `status --json` prints."""
        return msgspec.to_builtins(self._status_reader.read())

    def drain(self, timeout=60):
        """The status, once all that was sent is counted."""

        def drained():
            for process in self.processes:
                assert process.running or "Traceback" not in process.logs(), f"{process.name} crashed"
            # A broker drops a connection whose token has expired, and the next call makes a new one.
            with suppress(Unavailable):
                return (status := self.status())["lag"] == 0 and status
            return None

        return wait_until(drained, timeout)

    def report(self, name):
        return json.loads(self.cli("report", name, "--json").stdout)

    def logs(self):
        return "\n".join(f"--- {process.name} ---\n{process.logs()[-6000:]}" for process in self.processes)

    def close(self):
        for process in self.processes:
            process.kill()
        # A test may have ended with its own servers down.
        with suppress(BanditError), Store(self.settings, timeout_seconds=1).client() as client:
            for key in client.scan_iter(f"{self.namespace}:*", count=10_000):
                client.unlink(key)
        with suppress(BanditError, KafkaException):
            admin = make_admin(self.settings)
            if own := [name for name in admin.list_topics(timeout=2).topics if self.namespace in name]:
                for deletion in admin.delete_topics(own, request_timeout=10).values():
                    deletion.result()
        self.store.close()
        for client in ("_producer", "_status_reader"):
            vars(self).pop(client, None)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self.logs())
        self.close()

    @cached_property
    def _producer(self):
        return make_producer(self.settings)

    @cached_property
    def _status_reader(self):
        return StatusReader(self.settings)
