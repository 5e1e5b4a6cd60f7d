"""Where a user's existing topics keep each field of an event."""

from pathlib import Path as File
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from stream_bandit.events.shapes import Click, Conversion, Event, Impression

Kind = Literal["impressions", "clicks", "conversions"]
SHAPES: dict[Kind, type[Event]] = {"impressions": Impression, "clicks": Click, "conversions": Conversion}
# In a path: each item of a list, that item's index, and the parts of a Kafka record beside its value.
EACH, INDEX, KEY, HEADERS = "*", "$index", "$key", "$headers"
CONTEXT = "context."


def _check_path(path: str) -> str:
    if "" in (steps := path.split(".")):
        raise ValueError("expected a path, such as ad.id or items.0.id")
    if steps.count(EACH) > 1:
        raise ValueError(f"a path may go through one `{EACH}`")
    return path


Scalar = str | bool | int | float | None
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
Path = Annotated[str, AfterValidator(_check_path)]


class Fixed(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    value: Scalar

    def __str__(self) -> str:
        return f"{{value: {self.value}}}"


class EventMapping(BaseModel):
    """Paths are dotted. A list in `where` allows any of its values; a list in `fields` is a compound id."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    topics: tuple[Topic, ...] = ()
    where: dict[Path, Scalar | list[Scalar]] = {}
    fields: dict[str, Path | Fixed | Annotated[list[Path | Fixed], Field(min_length=1)]] = {}
    schema_file: File | None = None
    message: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for field, path in self.fields.items():
            if isinstance(path, list) and field not in (
                "impression_id",
                "event_id",
                "unit",
                "experiment",
                "arm",
            ):
                raise ValueError(f"fields.{field}: only ids and names can be compound")
        if self.schema_file and self.schema_file.suffix not in (".avsc", ".proto"):
            raise ValueError("schema_file: expected a name that ends in .avsc or .proto")
        if self.message and not (self.schema_file and self.schema_file.suffix == ".proto"):
            raise ValueError("message: names a type in a .proto `schema_file`")
        return self

    @property
    def is_plain(self) -> bool:
        return not self.where and not self.fields and not self.schema_file


class TopicMapping(NamedTuple):
    """One way to read one topic. `setting` is where users find it, as in `impressions[1]`."""

    kind: Kind
    setting: str
    mapping: EventMapping
    # The kind of events that links write to this topic, which no mapping applies to.
    from_links: Kind | None = None
