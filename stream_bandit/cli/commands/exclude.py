"""`stream-bandit exclude`."""

from typing import TYPE_CHECKING, Annotated

import typer

from stream_bandit.cli.options import with_settings
from stream_bandit.errors import InvalidInput

if TYPE_CHECKING:
    from stream_bandit.experiments.definition import Experiment
    from stream_bandit.settings import Settings

app = typer.Typer()


@app.command()
@with_settings
def exclude(
    settings: Settings,
    experiment: Annotated[str, typer.Argument(help="The experiment's name.")],
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="RFC 3339, or a date.")] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="The first moment after it.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Learn from the period again.")] = False,
) -> None:
    """Take a bad period's impressions out of learning. With no period, list those that are excluded."""
    from stream_bandit import times
    from stream_bandit.models.exclusions import excluding, restoring, rounded
    from stream_bandit.operations.apply import Editor, local_author
    from stream_bandit.store.connection import Store

    now = times.now()
    listing = start is None and end is None and not undo
    asked = used = None if listing else _period(start, end)

    def change(definition: Experiment) -> Experiment:
        nonlocal used
        if asked is None:
            return definition
        used = rounded(definition, *asked, now)
        return (restoring if undo else excluding)(definition, *used)

    editor = Editor(Store(settings), settings.grace, local_author("exclude"))
    excluded = editor.update(experiment, change).after.definition.excluded
    if used and used != asked:
        print(f"Widened to whole time buckets: {' to '.join(map(times.format_time, used))}")
    for period in excluded:
        print(f"Excluded: {times.format_time(period.start)} to {times.format_time(period.end)}")
    if not excluded:
        print("Nothing is excluded.")


def _period(start: str | None, end: str | None) -> tuple[int, int]:
    first, last = _time("--from", start), _time("--to", end)
    if last <= first:
        raise InvalidInput("--to: must be after --from")
    return first, last


def _time(flag: str, text: str | None) -> int:
    from stream_bandit.times import parse_time

    try:
        moment = parse_time(text)
    except ValueError as error:
        raise InvalidInput(f"{flag}: {error}") from None
    if not 0 <= moment < parse_time("9999-01-01"):
        raise InvalidInput(f"{flag}: must be in the years 1970 to 9998")
    return moment
