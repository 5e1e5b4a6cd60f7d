from typer.testing import CliRunner

from stream_bandit.cli.main import app


def in_process(deployment, *arguments):
    """What the command prints, without the second or so that a new process takes to start."""
    result = CliRunner().invoke(app, arguments, env=deployment.env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
