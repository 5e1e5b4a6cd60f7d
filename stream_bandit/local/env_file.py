"""The `env` file, whose `NAME=value` lines tell other programs where local servers are."""

from collections.abc import Mapping
from pathlib import Path

from stream_bandit.errors import InvalidInput

KAFKA_VARIABLE = "STREAM_BANDIT_KAFKA_BOOTSTRAP"
REDIS_VARIABLE = "STREAM_BANDIT_REDIS_URL"
NAMESPACE_VARIABLE = "STREAM_BANDIT_NAMESPACE"


def write_env(directory: Path, variables: Mapping[str, str]) -> None:
    """The file appears whole, since scripts take it to mean that all is ready."""
    draft = directory / "env.draft"
    draft.write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    draft.replace(directory / "env")


def read_env(directory: Path) -> dict[str, str]:
    try:
        lines = (directory / "env").read_text().splitlines()
    except OSError as error:
        raise InvalidInput(
            f"{error.filename}: {error.strerror}; `stream-bandit dev --dir {directory}` writes it when ready"
        ) from None
    return dict(line.split("=", 1) for line in lines if "=" in line)
