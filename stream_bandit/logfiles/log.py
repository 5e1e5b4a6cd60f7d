"""A log as checked, typed rows, whatever its columns are called."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from stream_bandit.errors import InvalidInput
from stream_bandit.logfiles.blocks import one_ahead
from stream_bandit.logfiles.cleaning import CONTEXT, Cleaner
from stream_bandit.logfiles.files import Table, open_table
from stream_bandit.logfiles.seen_ids import SeenIds

# The names under which a field is found when no flag gives its column.
USUAL_NAMES = {
    "arm": ("arm", "item_id", "ad_id", "ad", "creative", "creative_id", "variant", "action"),
    "click": ("click", "clicked", "is_click", "clicks", "reward"),
    "time": ("timestamp", "time", "datetime", "date", "event_time", "ts"),
    "propensity": ("propensity", "propensity_score", "pscore"),
    "id": ("impression_id",),
    "experiment": ("experiment",),
    "position": (),
    "click_time": (),
}


@dataclass
class Log:
    """`columns` maps fields to the user's columns: None looks for a usual name, and "" uses none."""

    path: Path
    columns: Mapping[str, str | None] = field(default_factory=dict)
    context: tuple[str, ...] = ()
    time_format: str | None = None
    # The context fields to read as numbers; the others are text.
    numeric: frozenset[str] = frozenset()
    # Rows that the last reading dropped, because an earlier row had their id.
    repeated_ids: int = 0

    def blocks(self, required: tuple[str, ...] = ()) -> Iterator[pl.DataFrame]:
        """`row` and each field that the log has. Raises InvalidInput, naming the file, row and cause."""
        required = ("arm", "click", *required)
        self.repeated_ids, row_count = 0, 0
        with self._open() as table, ExitStack() as stack:
            found = self._resolve(table.names, required)
            cleaner, seen = Cleaner(found, required, self.numeric, self.time_format), SeenIds()
            # Reading, cleaning and the caller's work overlap.
            read = stack.enter_context(closing(one_ahead(table.blocks(list(found.values())))))
            for block in stack.enter_context(closing(one_ahead(map(cleaner.clean, read)))):
                if "id" in found:
                    is_new = seen.add(block["id"])
                    self.repeated_ids += len(block) - int(is_new.sum())
                    block = block.filter(is_new)
                row_count += len(block)
                if len(block):
                    yield block
            if not row_count:
                raise InvalidInput("there are no rows below the header")

    def has_column(self, name: str) -> bool:
        with self._open() as table:
            return _match(name, table.names) is not None

    def _open(self) -> AbstractContextManager[Table]:
        return open_table(self.path, is_header=lambda names: self._find("arm", names) is not None)

    def _find(self, name: str, names: list[str]) -> str | None:
        given = self.columns.get(name)
        wanted = USUAL_NAMES[name] if given is None else (given,) if given else ()
        return next((found for each in wanted if (found := _match(each, names)) is not None), None)

    def _resolve(self, names: list[str], required: tuple[str, ...]) -> dict[str, str]:
        listing = f"The columns are {', '.join(repr(name[:40]) for name in names[:20])}"
        found = {}
        for name in USUAL_NAMES:
            flag = f"--{name.replace('_', '-')}-column"
            if (column := self._find(name, names)) is not None:
                found[name] = column
            elif self.columns.get(name):
                raise InvalidInput(f"{flag}: there is no column {self.columns[name]!r}. {listing}")
            elif name in required:
                raise InvalidInput(f"found no {name} column; name it with {flag}. {listing}")
        for name in self.context:
            if (column := _match(name, names)) is None:
                raise InvalidInput(f"--context-columns: there is no column {name!r}. {listing}")
            found[CONTEXT + name.removeprefix(CONTEXT)] = column
        for column in found.values():
            if names.count(column) > 1:
                raise InvalidInput(f"the header has {column!r} twice")
        return found


def pick_experiment(wanted: str | None, in_log: set[str]) -> str | None:
    """The value of the experiment column whose rows `--experiment` means, or None for all rows."""
    if wanted in in_log:
        return wanted
    if len(in_log) > 1:
        some = ", ".join(map(repr, sorted(in_log)[:5]))
        raise InvalidInput(
            f"--experiment: the log holds {len(in_log)} experiments ({some}); name one of them, or take all "
            "rows as one with --experiment-column ''"
        )
    return None


def _match(wanted: str, names: list[str]) -> str | None:
    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", name).casefold().removeprefix(CONTEXT)

    return wanted if wanted in names else next((name for name in names if plain(name) == plain(wanted)), None)
