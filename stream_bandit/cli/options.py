"""The flags that every command shares."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _flag(name: str, kind: type, help_text: str) -> inspect.Parameter:
    option = typer.Option(help=help_text, show_default=False)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_SETTING_FLAGS = [
    _flag("config", Path, "YAML file of settings."),
    _flag("kafka_bootstrap", str, "Kafka brokers, as host:port."),
    _flag("redis_url", str, "Redis, as a URL."),
    _flag("namespace", str, "Prefix of topics and Redis keys."),
]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the setting flags to a command, and passes it the loaded Settings as its first argument."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from stream_bandit.settings import load_settings

        flags = {flag.name: arguments.pop(flag.name) for flag in _SETTING_FLAGS}
        command(load_settings(**flags), **arguments)

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *_SETTING_FLAGS]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
