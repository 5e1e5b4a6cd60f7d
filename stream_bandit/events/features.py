"""Reads the features that an experiment declares out of a context, for impressions and requests alike."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any
from urllib.parse import quote, unquote

import msgspec

from stream_bandit import limits
from stream_bandit.counts.terms import FeatureShape

_Number = Annotated[float, msgspec.Meta(ge=-limits.REWARD_VALUE, le=limits.REWARD_VALUE)]
_Category = Annotated[str, msgspec.Meta(max_length=limits.NAME_LENGTH)] | int | bool
# msgspec refuses these in a field's name, all but the percent sign that escapes them.
_UNFIT_FOR_A_KEY = re.compile(r'[\x00-\x1f"\\%]')


class Features:
    """`names` has the numeric features and then the categorical, each sorted, so their order in a file is free."""

    def __init__(self, declared: Mapping[str, str]) -> None:
        numeric = sorted(name for name, kind in declared.items() if kind == "numeric")
        self.names = numeric + sorted(declared.keys() - set(numeric))
        self.shape = FeatureShape(len(numeric), len(self.names) - len(numeric))
        types = [_Number] * self.shape.numeric + [_Category] * self.shape.categorical
        fields: list[Any] = [(f"field_{index}", kind | None, None) for index, kind in enumerate(types)]
        keys = [_UNFIT_FOR_A_KEY.sub(lambda found: quote(found[0]), name) for name in self.names]
        renames = {field[0]: key for field, key in zip(fields, keys, strict=True)}
        shape = msgspec.defstruct("Context", fields, rename=renames, omit_defaults=True, gc=False)
        # Takes a context, and gives a struct with a field for each name. Raises msgspec.ValidationError.
        self.pick: Callable[[Mapping[str, Any]], msgspec.Struct] = partial(
            msgspec.convert, type=shape, strict=False
        )
        # Takes such a struct, and gives the context that has only these features.
        self.context_of: Callable[[msgspec.Struct], dict[str, Any]] = msgspec.to_builtins
        if keys != self.names:
            self.pick = partial(_pick_escaped, shape, dict(zip(keys, self.names, strict=True)))
            self.context_of = _unescaped


def _pick_escaped(
    shape: type[msgspec.Struct], names: dict[str, str], context: Mapping[str, Any]
) -> msgspec.Struct:
    try:
        return msgspec.convert({key: context.get(name) for key, name in names.items()}, shape, strict=False)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(unquote(str(error))) from None


def _unescaped(picked: msgspec.Struct) -> dict[str, Any]:
    return {unquote(key): value for key, value in msgspec.to_builtins(picked).items()}
