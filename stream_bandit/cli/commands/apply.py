"""`apply`, `history` and `revert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bandit.cli.options import AsJson, with_settings
from stream_bandit.errors import InvalidInput

if TYPE_CHECKING:
    from stream_bandit.operations.apply import Change
    from stream_bandit.settings import Settings

app = typer.Typer()

_Name = Annotated[str, typer.Argument(help="The experiment's name.")]
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the difference; change nothing.")]


@app.command()
@with_settings
def apply(
    settings: Settings,
    file: Annotated[Path, typer.Argument(help="YAML file with a list of `experiments`.")],
    dry_run: _DryRun = False,
    reset: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Start this experiment again, from no counts.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Even if it undoes changes made elsewhere.")] = False,
) -> None:
    """Create or update experiments from a file. Shows the difference."""
    from stream_bandit.experiments.changes import quoted
    from stream_bandit.experiments.files import read_experiments_file
    from stream_bandit.operations.apply_file import apply_file
    from stream_bandit.store.connection import Store

    experiments = read_experiments_file(file)
    if missing := set(reset or ()) - {experiment.name for experiment in experiments}:
        raise InvalidInput(f"--reset: {file} has no experiment named {quoted(min(missing))}")
    changes, objection = apply_file(Store(settings), experiments, settings.grace, reset or (), dry_run, force)
    _print_changes(changes, dry_run)
    if objection:
        print(f"A real run would stop, since {objection}")


@app.command()
@with_settings
def history(settings: Settings, name: _Name, as_json: AsJson = False) -> None:
    """Show who changed an experiment, when and how. The newest change comes last."""
    import msgspec

    from stream_bandit.analysis.reading import find_experiment
    from stream_bandit.experiments.history import History
    from stream_bandit.store.connection import Store
    from stream_bandit.store.history import read_history

    find_experiment(store := Store(settings), name)
    entries = read_history(store, name)
    if as_json:
        typer.echo(msgspec.json.encode(History(entries)))
        return
    for entry in entries:
        print(f"{entry.version} {entry.action} {entry.signature}", *entry.edits, sep="\n  ")
    if not entries:
        print("No change is on record.")


@app.command()
@with_settings
def revert(
    settings: Settings,
    name: _Name,
    to: Annotated[
        str | None, typer.Option(metavar="VERSION", help="As `history` shows it, or its start.")
    ] = None,
    dry_run: _DryRun = False,
) -> None:
    """Undo an experiment's last change, or go back to a version."""
    from stream_bandit.operations.apply import Editor, local_author
    from stream_bandit.store.connection import Store

    editor = Editor(Store(settings), settings.grace, local_author("revert"), dry_run)
    _print_changes([editor.revert(name, to)], dry_run)


def _print_changes(changes: list[Change], dry_run: bool) -> None:
    from stream_bandit.experiments.changes import quoted

    for change in changes:
        name = quoted(change.after.definition.name)
        print(f"{name}: {'would be ' * dry_run}{change.action}", *change.edits, sep="\n  ")
    if dry_run:
        print("Dry run: nothing was changed.")
