"""What the local servers share: each can be stopped, killed and started again on its port and data."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from stream_bandit.local.ports import HOST, free_port
from stream_bandit.local.process import Process


class Server(ABC):
    process: Process

    def __init__(self, directory: Path, port: int | None = None) -> None:
        self.directory = directory.resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.port = free_port(port)
        self.address = f"{HOST}:{self.port}"

    @abstractmethod
    def launch(self) -> None:
        """Sets `process`, without waiting for it to be ready."""

    @abstractmethod
    def is_ready(self) -> bool: ...

    def start(self) -> None:
        self.launch()
        try:
            self.process.wait_ready(self.is_ready)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        self.process.stop()

    def kill(self) -> None:
        self.process.kill()

    @property
    def pid(self) -> int:
        return self.process.pid

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
