"""`stream-bandit serve`."""

from typing import TYPE_CHECKING, Annotated

import typer

from stream_bandit.cli.options import with_settings

if TYPE_CHECKING:
    from stream_bandit.settings import Settings

app = typer.Typer()


@app.command()
@with_settings
def serve(
    settings: Settings,
    host: Annotated[str, typer.Option(help="Any address but loopback needs API keys.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes; each uses one core.")] = 1,
) -> None:
    """Answer ad servers over HTTP, and serve the dashboard."""
    from stream_bandit.service import server

    server.serve(settings, host, port, workers)
