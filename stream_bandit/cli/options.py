"""The flags that every command shares."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


Command = Callable[..., None]


def flag(name: str, kind: type, help_text: str) -> inspect.Parameter:
    option = typer.Option(help=help_text, show_default=False)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def built_from_flags(
    name: str, build: Callable[..., object], flags: Iterable[inspect.Parameter]
) -> Callable[[Command], Command]:
    """A decorator. Typer sees `flags` in place of the command's parameter `name`, which gets `build(**flags)`."""
    added = {each.name: each for each in flags}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            built = build(**{each: arguments.pop(each) for each in added})
            command(**arguments, **{name: built})

        # The built parameter's type is imported only for type checking, so that `--help` stays quick.
        own = [
            each
            for each in inspect.signature(command, annotation_format=Format.FORWARDREF).parameters.values()
            if each.name != name
        ]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *added.values())]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _load_settings(**flags: Any) -> object:
    from stream_bandit.settings import load_settings

    return load_settings(**flags)


with_settings = built_from_flags(
    "settings",
    _load_settings,
    [
        flag("config", Path, "YAML file of settings."),
        flag("kafka_bootstrap", str, "Kafka brokers, as host:port."),
        flag("redis_url", str, "Redis, as a URL."),
        flag("namespace", str, "Prefix of topics and Redis keys."),
    ],
)
