"""`report`: results per arm, or exact totals by day."""

from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bandit.cli.options import AsJson, with_settings
from stream_bandit.errors import InvalidInput

if TYPE_CHECKING:
    from stream_bandit.settings import Settings

app = typer.Typer()


class Period(StrEnum):
    DAY = "day"


@app.command()
@with_settings
def report(
    settings: "Settings",
    experiment: Annotated[str | None, typer.Argument(help="The experiment's name.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every experiment, archived ones too.")] = False,
    since: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Only totals, from this UTC date on.")
    ] = None,
    by: Annotated[Period | None, typer.Option(help="Only totals, for each UTC day.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, safe to open in a spreadsheet.")] = False,
) -> None:
    """Show an experiment's results per arm, and its verdict."""
    if everything == (experiment is not None):
        raise InvalidInput("name one experiment, or give --all")
    if as_json and as_csv:
        raise InvalidInput("give --json or --csv, not both")

    import msgspec

    from stream_bandit import times
    from stream_bandit.analysis import spreadsheet, terminal
    from stream_bandit.analysis.reading import find_experiment, read_results
    from stream_bandit.analysis.report import FORMAT, build_report
    from stream_bandit.analysis.totals import totals_of
    from stream_bandit.store.connection import Store
    from stream_bandit.store.experiments import watch_experiments
    from stream_bandit.store.ledger import read_counts

    store = Store(settings)
    if experiment is None:
        watcher = watch_experiments(store)
        watcher.refresh()
        chosen = [watcher.current[name] for name in sorted(watcher.current)]
    else:
        chosen = [find_experiment(store, experiment)]

    if since or by:
        first = times.from_datetime(since) if since else None
        totals = [
            total
            for stored in chosen
            for total in totals_of(
                stored.definition.name, read_counts(store, stored.generation), first, bool(by)
            )
        ]
        if as_json:
            typer.echo(msgspec.json.encode({"format": FORMAT, "totals": totals}))
        elif as_csv:
            typer.echo(spreadsheet.totals_as_csv(totals).encode(), nl=False)
        else:
            terminal.print_totals(terminal.plain_console(), totals, bool(by))
        return

    reports = [build_report(*read_results(store, stored), times.now()) for stored in chosen]
    if as_json:
        typer.echo(msgspec.json.encode({"format": FORMAT, "reports": reports} if everything else reports[0]))
    elif as_csv:
        typer.echo(spreadsheet.reports_as_csv(reports).encode(), nl=False)
    else:
        for each in reports:
            terminal.print_report(terminal.plain_console(), each)
