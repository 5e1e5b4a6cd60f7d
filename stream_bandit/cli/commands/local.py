"""`demo` and `dev`: the whole system on this machine."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

Port = Annotated[
    int | None, typer.Option(min=1, max=65535, help="The service's port.", show_default="8000, or a free one")
]


@app.command()
def demo(
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this much traffic.")] = None,
    port: Port = None,
) -> None:
    """Watch simulated visitors move to the best ad. Needs no servers, and keeps nothing."""
    from stream_bandit.local.demo import run_demo

    run_demo(seconds, port)


@app.command()
def dev(
    directory: Annotated[Path, typer.Option("--dir", help="Where data and logs are kept.")] = Path(
        ".stream-bandit"
    ),
    servers_only: Annotated[bool, typer.Option("--servers-only", help="Only Kafka and Redis.")] = False,
    port: Port = None,
    config: Annotated[Path | None, typer.Option(help="YAML file of settings.")] = None,
) -> None:
    """Run Kafka, Redis, a consumer and the service here. Keeps their data."""
    from stream_bandit.local.dev import run_dev

    run_dev(directory, servers_only, port, config)
