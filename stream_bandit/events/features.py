"""Reads the features that an experiment declares out of a context, for impressions and requests alike."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

import msgspec

from stream_bandit import limits
from stream_bandit.counts.terms import FeatureShape

_Number = Annotated[float, msgspec.Meta(ge=-limits.REWARD_VALUE, le=limits.REWARD_VALUE)]
_Category = Annotated[str, msgspec.Meta(max_length=limits.NAME_LENGTH)] | int | bool


class Features:
    """`names` has the numeric features and then the categorical, each sorted, so their order in a file is free."""

    def __init__(self, declared: Mapping[str, str]) -> None:
        numeric = sorted(name for name, kind in declared.items() if kind == "numeric")
        self.names = numeric + sorted(declared.keys() - set(numeric))
        self.shape = FeatureShape(len(numeric), len(self.names) - len(numeric))
        types = [_Number] * self.shape.numeric + [_Category] * self.shape.categorical
        fields: list[Any] = [(f"field_{index}", kind | None, None) for index, kind in enumerate(types)]
        renames = {field[0]: name for field, name in zip(fields, self.names, strict=True)}
        shape = msgspec.defstruct("Context", fields, rename=renames, omit_defaults=True, gc=False)
        # Takes a context, and gives a struct with a field for each name. Raises msgspec.ValidationError.
        self.pick: Callable[[Mapping[str, Any]], msgspec.Struct] = partial(msgspec.convert, type=shape)
