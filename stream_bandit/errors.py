"""Errors whose message is meant for the user, and is shown without a traceback."""

import copyreg
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

# pydantic words these for Python programmers, and the reader has written YAML or JSON.
_PLAINER = {
    "extra_forbidden": "unknown field",
    "tuple_type": "expected a list, such as [a, b]",
    "dict_type": "expected `name: value` pairs",
    "model_type": "expected `name: value` pairs",
}


class BanditError(Exception):
    """The work could not be done. Commands exit with status 1."""

    def __reduce__(self) -> tuple[object, ...]:
        """Crosses to another process with its message as it is, whatever its class makes a message from."""
        return copyreg.__newobj__, (self.__class__, *self.args), self.__dict__  # type: ignore[attr-defined]


class InvalidInput(BanditError, ValueError):
    """A flag, setting, file or request is wrong. Commands exit with status 2."""


class Unavailable(BanditError):
    """Kafka or Redis did not answer or refused for now; the same call may succeed later."""


def field_path(location: Iterable[str | int]) -> str:
    """`("arms", 2, "name")` as `arms[2].name`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")


def describe_invalid(error: ValidationError) -> str:
    """One line that names each wrong field. Values are left out, since they may be secrets."""
    problems = (
        (
            field_path(problem["loc"]),
            _PLAINER.get(problem["type"], problem["msg"]).removeprefix("Value error, "),
        )
        for problem in error.errors()
    )
    return "; ".join(f"{field}: {message}" if field else message for field, message in problems)
