"""`stream-bandit serve`."""

from typing import TYPE_CHECKING, Annotated

import typer

from stream_bandit.cli.options import with_settings
from stream_bandit.errors import InvalidInput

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
    links_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="A second port, which answers only pixels and clicks."),
    ] = None,
    links_host: Annotated[
        str | None, typer.Option(help="Its address, which needs no API keys. By default, --host.")
    ] = None,
) -> None:
    """Answer ad servers over HTTP, and serve the dashboard."""
    from stream_bandit.service import server

    if links_host is not None and links_port is None:
        raise InvalidInput("--links-host: give --links-port too")
    links_address = None if links_port is None else (host if links_host is None else links_host, links_port)
    server.serve(settings, host, port, workers, links_address)
