"""`evaluate` and `replay`, which read logs, and `log`, which writes one."""

import inspect
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bandit.cli.options import AsJson, built_from_flags, flag, with_settings
from stream_bandit.errors import InvalidInput

if TYPE_CHECKING:
    from stream_bandit.logfiles.log import Log
    from stream_bandit.settings import Settings

app = typer.Typer()

_FILE = Annotated[Path, typer.Argument(help="CSV, Parquet or JSON Lines, also gzipped.")]
_LOG_FLAGS = [
    inspect.Parameter("file", inspect.Parameter.KEYWORD_ONLY, annotation=_FILE),
    flag("arm_column", str, "The arm that was shown."),
    flag("click_column", str, "Whether it was clicked: 1 or 0, true or false."),
    flag(
        "impressions_column", str, "For rows of totals: how many impressions. The click column then counts."
    ),
    flag("time_column", str, "When it was shown."),
    flag("propensity_column", str, "The chance with which the arm was chosen."),
    flag("propensity", str, "In place of that column: `even`, or one chance for all rows."),
    flag("id_column", str, "The impression's id."),
    flag("experiment_column", str, "The experiment's name, in a log that holds several."),
    flag("context_columns", str, "Context fields, separated by commas."),
    flag("time_format", str, "How times are spelled, such as '%d/%m/%Y %H:%M'."),
    flag("encoding", str, "The text's encoding, if it is not UTF-8, such as utf-16 or cp1252."),
]
_EVALUATE_FLAGS = [flag("eligible_column", str, "The arms that could have been shown, such as blue|red.")]
_REPLAY_FLAGS = [
    flag("position_column", str, "The slot that the arm filled."),
    flag("click_time_column", str, "When it was clicked."),
    flag("unit_column", str, "The user or session. Only its keyed hash is sent."),
]


def _log(
    file: Path,
    context_columns: str | None,
    time_format: str | None,
    encoding: str | None,
    propensity: str | None,
    **flags: str | None,
) -> Log:
    from stream_bandit.logfiles.log import Log
    from stream_bandit.logfiles.split import parse_split

    context = tuple(filter(None, map(str.strip, (context_columns or "").split(","))))
    columns = {name.removesuffix("_column"): column for name, column in flags.items()}
    return Log(
        file, columns, context, time_format, encoding, None if propensity is None else parse_split(propensity)
    )


@app.command()
@built_from_flags("log", _log, _LOG_FLAGS + _EVALUATE_FLAGS)
def evaluate(
    log: Log,
    policy: Annotated[
        str, typer.Option(help="thompson, textbook, ucb, epsilon-greedy, uniform, or arm:NAME for one arm.")
    ] = "thompson",
    experiment: Annotated[str | None, typer.Option(help="Only the rows of this experiment.")] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate what a policy would have earned on a log. Needs no servers."""
    import msgspec

    from stream_bandit.analysis.terminal import counted, printable, table
    from stream_bandit.logfiles import evaluation

    result = evaluation.evaluate(log, policy, experiment)
    if as_json:
        typer.echo(msgspec.json.encode(result))
        return
    print(
        f"{counted(result.impressions, 'impression')} of {counted(result.arms, 'arm')}, with "
        f"{counted(result.clicks, 'click')} ({result.logged:.3%}). {printable(policy)} would have earned:"
    )
    estimates = {"IPS": result.ips, "SNIPS": result.snips, "Doubly robust": result.doubly_robust}
    rows = [
        (name, f"{one.value:.3%}", f"{one.interval[0]:.3%}-{one.interval[1]:.3%}")
        for name, one in estimates.items()
    ]
    print(table(["Estimator"], ["Click rate", "95% interval"], rows))
    print(f"Effective sample size: {result.effective_sample_size:,.0f}")
    for warning in result.warnings:
        print(printable(f"Warning: {warning}"))


@app.command()
@with_settings
@built_from_flags("log", _log, _LOG_FLAGS + _REPLAY_FLAGS)
def replay(
    settings: Settings,
    log: Log,
    experiment: Annotated[str | None, typer.Option(help="The experiment to send the log to.")] = None,
    skip_unconfirmed: Annotated[
        bool, typer.Option("--skip-unconfirmed", help="Go on past rows that a stopped run may have sent.")
    ] = False,
) -> None:
    """Send a log, or rows of totals, to warm-start an experiment. A second run resumes, and never counts twice."""
    from rich.console import Console
    from rich.progress import Progress

    from stream_bandit.operations.replay import replay as send

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Checking", total=None)

        def show(done: int, total: int) -> None:
            progress.update(task, description="Sending", completed=done, total=total)

        outcome = send(settings, log, experiment, skip_unconfirmed, show)
    for note in outcome.notes:
        console.print(f"note: {note}", soft_wrap=True)
    if not (outcome.impressions or outcome.clicks):
        repeated = f"Nothing sent: all {outcome.sent_before:,} rows were already replayed."
        print(repeated if outcome.sent_before else "Nothing sent.")
    else:
        resumed = f", after {outcome.sent_before:,} rows that were already replayed"
        sent = f"Sent {outcome.impressions:,} impressions and {outcome.clicks:,} clicks"
        print(f"{sent}{resumed if outcome.sent_before else ''}.")


@app.command("log")
@with_settings
def joined_log(
    settings: Settings,
    experiment: Annotated[str, typer.Argument(help="The experiment's name.")],
    out: Annotated[Path, typer.Option(help="A .parquet or .csv file to write.")],
    since: Annotated[str | None, typer.Option(help="A date, a time, or an age such as 2d.")] = None,
    until: Annotated[str | None, typer.Option(help="The same. By default, there is no end.")] = None,
) -> None:
    """Write one row for each impression, with its click, reward and conversions."""
    from stream_bandit.analysis.terminal import counted
    from stream_bandit.operations.joined_log import write_joined_log
    from stream_bandit.times import format_time

    logged = write_joined_log(
        settings, experiment, _moment("since", since) or 0, _moment("until", until), out
    )
    if logged.whole_since:
        typer.echo(
            f"note: Kafka no longer has all that arrived before {format_time(logged.whole_since)}", err=True
        )
    print(f"Wrote {counted(logged.impressions, 'impression')} to {out}.")


def _moment(name: str, text: str | None) -> int | None:
    from stream_bandit import times

    if text is None:
        return None
    with suppress(ValueError):
        return max(times.now() - times.parse_duration(text), 0)
    try:
        return times.parse_time(text)
    except ValueError as error:
        raise InvalidInput(f"--{name}: use an age such as 2d, or else {error}") from None
