"""Setting up, running and watching the pipeline."""

from typing import TYPE_CHECKING, Annotated

import typer

from stream_bandit.cli.options import AsJson, with_settings

if TYPE_CHECKING:
    from stream_bandit.settings import Settings

app = typer.Typer()


@app.command()
@with_settings
def init(
    settings: Settings,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="earliest|latest|TIME", help="Where counting begins in topics that hold events."
        ),
    ] = None,
    print_only: Annotated[
        bool,
        typer.Option("--print", help="List the topics and ACLs for an administrator, and change nothing."),
    ] = False,
    partitions: Annotated[int, typer.Option(min=1, max=1024, help="For the topics that are created.")] = 12,
    longest_window: Annotated[
        str | None,
        typer.Option(help="Keep the shuffle topic long enough for this window.", show_default="7d"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create missing topics and check both servers. Safe to repeat."""
    from stream_bandit.cli import pipeline_output
    from stream_bandit.operations import topics
    from stream_bandit.operations.install import install, parse_longest_window

    window = None if longest_window is None else parse_longest_window(longest_window)
    if print_only:
        plans = topics.plan_topics(settings, partitions, window or topics.DEFAULT_LONGEST_WINDOW)
        pipeline_output.print_plan(plans, topics.plan_acls(settings), as_json)
        return
    notes = install(settings, start, partitions=partitions, longest_window=window)
    pipeline_output.print_notes([*notes, f"namespace {settings.namespace} is ready"], as_json)


@app.command()
@with_settings
def preview(
    settings: Settings,
    newest: Annotated[
        int, typer.Option(min=1, max=100_000, help="How many messages to read from each topic.")
    ] = 1000,
    show: Annotated[int, typer.Option(min=0, help="How many of each outcome to print; --json has all.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Show what the newest messages of your topics would become. Changes nothing."""
    from stream_bandit.cli import pipeline_output
    from stream_bandit.operations import preview

    pipeline_output.print_preview(preview.preview(settings, newest), show, as_json)


@app.command()
@with_settings
def consume(
    settings: Settings,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve /metrics, /healthz and /readyz on this port.")
    ] = None,
    metrics_host: Annotated[str, typer.Option(help="The address for --metrics-port.")] = "127.0.0.1",
) -> None:
    """Count events and keep the posteriors current. Start more to scale."""
    import signal
    import threading

    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())

    from stream_bandit.consumer import loop
    from stream_bandit.consumer.health import Health
    from stream_bandit.logs import configure_logs

    configure_logs(settings.log_level)
    health = Health()
    if metrics_port:
        health.serve(metrics_host, metrics_port)
    loop.consume(settings, stopping, health)


@app.command()
@with_settings
def status(settings: Settings, as_json: AsJson = False) -> None:
    """Show lag, consumers, tallies and problems."""
    from stream_bandit.cli import pipeline_output
    from stream_bandit.operations.status import StatusReader

    pipeline_output.print_status(StatusReader(settings).read(), as_json)
