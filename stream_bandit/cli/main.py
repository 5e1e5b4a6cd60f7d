"""The `stream-bandit` command. Each module in `cli/commands` has a Typer `app` with its commands."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from stream_bandit.cli.commands import (
    apply,
    exclude,
    local,
    logfiles,
    pipeline,
    recovery,
    report,
    serve,
    simulate,
)
from stream_bandit.errors import BanditError, InvalidInput

app = typer.Typer(
    help="Chooses ads online, from impressions and clicks in Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Importing Rich would double the time that `--help` takes.
    rich_markup_mode=None,
)
for module in (local, pipeline, serve, apply, report, exclude, simulate, logfiles, recovery):
    app.add_typer(module.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"stream-bandit {version('stream-bandit')}")
        raise typer.Exit


@app.callback()
def _own_flags(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    # The matrices here are small. More threads would only spin, on cores that other processes need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A name that the terminal's encoding lacks must not end a command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="stream-bandit")
    except BanditError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
    finally:
        # The collections at exit would walk every imported module, for nothing.
        gc.freeze()
