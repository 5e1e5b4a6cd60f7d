"""A real redis-server on a free loopback port."""

from collections.abc import Mapping
from pathlib import Path

from stream_bandit.local.ports import HOST
from stream_bandit.local.process import Process
from stream_bandit.local.programs import redis_server
from stream_bandit.local.server import Server


class RedisServer(Server):
    """`config` holds lines of redis.conf, and is read at each start. By default nothing is saved, though a
    snapshot in `directory` is loaded; `{"appendonly": "yes"}` keeps every write."""

    def __init__(
        self,
        directory: Path,
        config: Mapping[str, object] | None = None,
        *,
        port: int | None = None,
        program: Path | None = None,
    ) -> None:
        super().__init__(directory, port)
        self.url = f"redis://{self.address}"
        self.config = {"bind": HOST, "port": self.port, "save": '""', **(config or {})}
        self.flags: list[str] = []
        self._program = program or redis_server()

    def launch(self) -> None:
        config_file = self.directory / "redis.conf"
        config_file.write_text("".join(f"{name} {value}\n" for name, value in self.config.items()))
        command = [str(self._program), str(config_file), "--dir", str(self.directory), *self.flags]
        self.process = Process("Redis", command, self.directory / "redis.log")

    def is_ready(self) -> bool:
        # The log answers whatever TLS and passwords are set. A Sentinel prints the second line.
        logs = self.process.logs()
        return "Ready to accept connections" in logs or "+monitor master" in logs
