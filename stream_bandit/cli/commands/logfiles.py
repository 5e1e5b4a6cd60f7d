"""`evaluate` and `replay`: a user's own logs."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_bandit.cli.options import AsJson, with_settings

if TYPE_CHECKING:
    from stream_bandit.logfiles.log import Log
    from stream_bandit.settings import Settings

app = typer.Typer()

_COLUMN_FLAGS = {
    "arm_column": "The arm that was shown.",
    "click_column": "Whether it was clicked: 1 or 0, true or false.",
    "time_column": "When it was shown.",
    "propensity_column": "The chance with which the arm was chosen.",
    "id_column": "The impression's id.",
    "experiment_column": "The experiment's name, in a log that holds several.",
    "position_column": "The slot that the arm filled.",
    "click_time_column": "When it was clicked.",
    "context_columns": "Context fields, separated by commas.",
    "time_format": "How times are spelled, such as '%d/%m/%Y %H:%M'.",
}


def _with_log(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's `log` parameter with the FILE argument and the column flags."""

    @functools.wraps(command)
    def run(*settings: Any, file: Path, **arguments: Any) -> None:
        from stream_bandit.logfiles.log import Log

        flags = {name: arguments.pop(name) for name in _COLUMN_FLAGS}
        context = tuple(filter(None, map(str.strip, (flags.pop("context_columns") or "").split(","))))
        time_format = flags.pop("time_format")
        columns = {name.removesuffix("_column"): column for name, column in flags.items()}
        command(*settings, log=Log(file, columns, context, time_format), **arguments)

    file = Annotated[Path, typer.Argument(help="CSV, Parquet or JSON Lines, also gzipped.")]
    parameters = [
        parameter.replace(name="file", annotation=file) if parameter.name == "log" else parameter
        for parameter in inspect.signature(command).parameters.values()
    ]
    for name, help_text in _COLUMN_FLAGS.items():
        flag = Annotated[str | None, typer.Option(help=help_text, show_default=False)]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)
        )
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


@app.command()
@_with_log
def evaluate(
    log: "Log",
    policy: Annotated[
        str, typer.Option(help="thompson, textbook, ucb, epsilon-greedy, uniform, or arm:NAME for one arm.")
    ] = "thompson",
    experiment: Annotated[str | None, typer.Option(help="Only the rows of this experiment.")] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate what a policy would have earned on a log. Needs no servers."""
    import msgspec

    from stream_bandit.analysis.terminal import plain_console, printable, table_of
    from stream_bandit.logfiles import evaluation

    result = evaluation.evaluate(log, policy, experiment)
    if as_json:
        typer.echo(msgspec.json.encode(result))
        return
    console = plain_console()
    console.print(
        f"{result.impressions:,} impressions of {result.arms:,} arms, with {result.clicks:,} clicks "
        f"({result.logged:.3%}). {printable(policy)} would have earned:"
    )
    estimates = {"IPS": result.ips, "SNIPS": result.snips, "Doubly robust": result.doubly_robust}
    rows = [
        (name, f"{one.value:.3%}", f"{one.interval[0]:.3%}-{one.interval[1]:.3%}")
        for name, one in estimates.items()
    ]
    console.print(table_of(["Estimator"], ["Click rate", "95% interval"], rows))
    console.print(f"Effective sample size: {result.effective_sample_size:,.0f}")
    for warning in result.warnings:
        console.print(printable(f"Warning: {warning}"), style="yellow")


@app.command()
@with_settings
@_with_log
def replay(
    settings: "Settings",
    log: "Log",
    experiment: Annotated[str | None, typer.Option(help="The experiment to send the log to.")] = None,
    skip_unconfirmed: Annotated[
        bool, typer.Option("--skip-unconfirmed", help="Go on past rows that a stopped run may have sent.")
    ] = False,
) -> None:
    """Send a log through Kafka to warm-start an experiment. A second run resumes, and never counts twice."""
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
    if not outcome.impressions:
        print(f"Nothing sent: all {outcome.sent_before:,} rows were already replayed.")
    else:
        resumed = f", after {outcome.sent_before:,} rows that were already replayed" * bool(
            outcome.sent_before
        )
        print(f"Sent {outcome.impressions:,} impressions and {outcome.clicks:,} clicks{resumed}.")
