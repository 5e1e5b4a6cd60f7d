"""`stream-bandit apply`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bandit.cli.options import with_settings
from stream_bandit.errors import InvalidInput

if TYPE_CHECKING:
    from stream_bandit.settings import Settings

app = typer.Typer()


@app.command()
@with_settings
def apply(
    settings: Settings,
    file: Annotated[Path, typer.Argument(help="YAML file with a list of `experiments`.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the difference; change nothing.")] = False,
    reset: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Start this experiment again, from no counts.")
    ] = None,
) -> None:
    """Create or update experiments from a file. Shows the difference."""
    from stream_bandit.experiments.changes import quoted
    from stream_bandit.experiments.files import read_experiments_file
    from stream_bandit.operations.apply import apply_experiments
    from stream_bandit.store.connection import Store

    experiments = read_experiments_file(file)
    if missing := set(reset or ()) - {experiment.name for experiment in experiments}:
        raise InvalidInput(f"--reset: {file} has no experiment named {quoted(min(missing))}")
    for change in apply_experiments(Store(settings), experiments, settings.grace, reset or (), dry_run):
        print(f"{quoted(change.after.definition.name)}: {'would be ' * dry_run}{change.action}")
        for line in change.differences:
            print(f"  {line}")
    if dry_run:
        print("Dry run: nothing was changed.")
