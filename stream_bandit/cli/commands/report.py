"""`report`: results per arm, or exact totals by day."""

from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bandit.cli.options import AsJson, with_settings
from stream_bandit.errors import InvalidInput

if TYPE_CHECKING:
    from stream_bandit.experiments.definition import StoredExperiment
    from stream_bandit.settings import Settings
    from stream_bandit.store.connection import Store

app = typer.Typer()


class Grouping(StrEnum):
    DAY = "day"


@app.command()
@with_settings
def report(
    settings: Settings,
    experiment: Annotated[str | None, typer.Argument(help="The experiment's name.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every experiment, archived ones too.")] = False,
    since: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Only totals, from this date on.")
    ] = None,
    by: Annotated[Grouping | None, typer.Option(help="Only totals, for each day.")] = None,
    time_zone: Annotated[
        str | None,
        typer.Option(help="Whose days those are, such as America/New_York or UTC-5. By default UTC."),
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, safe to open in a spreadsheet.")] = False,
) -> None:
    """Show an experiment's results per arm, and its verdict."""
    if everything == (experiment is not None):
        raise InvalidInput("name one experiment, or give --all")
    if as_json and as_csv:
        raise InvalidInput("give --json or --csv, not both")
    if time_zone is not None and not (since or by):
        raise InvalidInput("--time-zone needs --by day or --since")

    from stream_bandit.analysis.reading import find_experiment
    from stream_bandit.store.connection import Store
    from stream_bandit.store.experiments import read_experiments

    store = Store(settings)
    chosen = (
        [*read_experiments(store).values()] if experiment is None else [find_experiment(store, experiment)]
    )
    if since or by:
        _print_totals(store, chosen, since, bool(by), time_zone, as_json, as_csv)
    else:
        _print_reports(settings, chosen, everything, as_json, as_csv)


def _print_reports(
    settings: Settings, chosen: list[StoredExperiment], as_list: bool, as_json: bool, as_csv: bool
) -> None:
    import msgspec

    from stream_bandit.analysis import spreadsheet, terminal
    from stream_bandit.analysis.reading import read_reports
    from stream_bandit.analysis.report import abridged
    from stream_bandit.analysis.shapes import FORMAT

    reports = read_reports(settings, chosen)
    if as_json:
        typer.echo(msgspec.json.encode({"format": FORMAT, "reports": reports} if as_list else reports[0]))
    elif as_csv:
        typer.echo(spreadsheet.reports_as_csv(reports).encode(), nl=False)
    else:
        print(
            "\n\n".join(terminal.report_as_text(abridged(report)) for report in reports) or "no experiments"
        )


def _print_totals(
    store: Store,
    chosen: list[StoredExperiment],
    since: datetime | None,
    by_day: bool,
    time_zone: str | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    import msgspec

    from stream_bandit import times
    from stream_bandit.analysis import spreadsheet, terminal
    from stream_bandit.analysis.local_days import parse_zone
    from stream_bandit.analysis.shapes import FORMAT
    from stream_bandit.analysis.totals import LocalTotal, Total, local_totals_of, totals_of
    from stream_bandit.store.counts import read_with_retired

    first = times.from_datetime(since) if since else None
    zone = None if time_zone is None else parse_zone(time_zone)
    totals: list[Total] = []
    for stored, (counts, retired) in zip(chosen, read_with_retired(store, chosen, "daily"), strict=True):
        if zone:
            # Imported counts are coarser than the streams' progress says, until a consumer has run.
            counts.fold(times.now())
        asked = stored.definition.name, counts, first, by_day, retired
        totals += local_totals_of(*asked, zone) if zone else totals_of(*asked)
    if as_json:
        named = {"time_zone": str(zone)} if zone else {}
        typer.echo(msgspec.json.encode({"format": FORMAT, **named, "totals": totals}))
    elif as_csv:
        typer.echo(spreadsheet.totals_as_csv(totals, LocalTotal if zone else Total).encode(), nl=False)
    else:
        print(terminal.totals_as_text(totals, by_day, str(zone or "UTC")))
    if rough := [total.day or "" for total in totals if isinstance(total, LocalTotal) and not total.exact]:
        until = f", up to {max(rough, key=lambda day: day.replace('earlier', ''))}," if by_day else ""
        typer.echo(
            f"note: {len(rough):,} of the rows{until} are not exact. Counts are kept by the UTC hour after 4 hours and "
            f"by the UTC day after 3 days, which is too coarse for midnight in {zone}. Each such count is on the day "
            "of its mean time.",
            err=True,
        )
