"""Where a user's existing topics keep each field of an event."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Scalar = str | bool | int | float | None
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
Path = Annotated[str, Field(pattern=r"^[^.]+(\.[^.]+)*$")]


class EventMapping(BaseModel):
    """Paths are dotted. A list in `where` allows any of its values; a list in `fields` is a compound id."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    topics: tuple[Topic, ...] = ()
    where: dict[Path, Scalar | list[Scalar]] = {}
    fields: dict[str, Path | Annotated[list[Path], Field(min_length=1)]] = {}

    @model_validator(mode="after")
    def _check_compounds(self) -> Self:
        for field, path in self.fields.items():
            if isinstance(path, list) and field not in ("impression_id", "event_id", "experiment", "arm"):
                raise ValueError(f"fields.{field}: only ids and names can be compound")
        return self

    @property
    def is_plain(self) -> bool:
        return not self.where and not self.fields
