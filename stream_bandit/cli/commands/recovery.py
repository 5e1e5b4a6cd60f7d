"""Commands for when something has gone wrong, or data must move."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stream_bandit.cli.options import AsJson, with_settings

if TYPE_CHECKING:
    from stream_bandit.settings import Settings

app = typer.Typer()
dead_letters = typer.Typer(help="See and retry the messages that could not be used.", no_args_is_help=True)
app.add_typer(dead_letters, name="dead-letters")


@dead_letters.command("list")
@with_settings
def list_dead_letters(settings: Settings, as_json: AsJson = False) -> None:
    """Show dead letters, grouped by reason."""
    from stream_bandit.cli import pipeline_output
    from stream_bandit.operations.dead_letters import group_dead_letters

    pipeline_output.print_dead_letters(group_dead_letters(settings), as_json)


@dead_letters.command()
@with_settings
def retry(settings: Settings, as_json: AsJson = False) -> None:
    """Count the dead letters that can now be read, with their clicks. Safe to repeat."""
    from stream_bandit.cli import pipeline_output
    from stream_bandit.operations.retry import retry_dead_letters

    pipeline_output.print_retried(retry_dead_letters(settings), as_json)


@app.command()
@with_settings
def rebuild(
    settings: Settings,
    start: Annotated[
        str | None,
        typer.Option(metavar="earliest|latest|TIME", help="Count the source topics afresh from here."),
    ] = None,
) -> None:
    """Set up a wiped Redis from what Kafka still holds."""
    from stream_bandit.operations import rebuild

    print(*rebuild.rebuild(settings, start), sep="\n")


@app.command()
@with_settings
def resume(
    settings: Settings,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what is lost.")] = False,
    old_messages: Annotated[
        Literal["skip", "count"] | None,
        typer.Option(help="For a new topic's messages that may be copies of counted ones."),
    ] = None,
) -> None:
    """Let consumers go on after Kafka has lost messages, or in a mirrored cluster."""
    from stream_bandit.operations import resume

    losses = resume.resume(settings, dry_run, old_messages)
    ending = "nothing was changed" if dry_run else "consumers can start again"
    print(*[*losses, ending] if losses else ["nothing is lost"], sep="\n")


@app.command()
@with_settings
def export(
    settings: Settings, file: Annotated[Path, typer.Argument(help="The file to write, or replace.")]
) -> None:
    """Write all experiments and their counts to a JSON file."""
    from stream_bandit.analysis.terminal import counted
    from stream_bandit.operations.transfer import export_experiments

    print(f"exported {counted(export_experiments(settings, file), 'experiment')} to {file}")


@app.command("import")
@with_settings
def import_(
    settings: Settings, file: Annotated[Path, typer.Argument(help="A file that `export` wrote.")]
) -> None:
    """Add an export's experiments and counts to this namespace."""
    from stream_bandit.analysis.terminal import counted
    from stream_bandit.operations.transfer import import_experiments

    print(f"imported {counted(import_experiments(settings, file), 'experiment')}")
