"""The last release, installed with its own locked dependencies.

A shallow clone or a source archive lacks its commit, so release.tar.xz is a copy of what is taken from git:
`git archive COMMIT stream_bandit pyproject.toml README.md requirements.lock | xz -9e`.
"""

import io
import subprocess
import sys
import tarfile
import venv
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from stream_bandit.local.programs import cached
from tests.support.documents import ROOT

COMMIT = "5639a2db2040d644a830431bd13c765921942053"
_PATHS = ["stream_bandit", "pyproject.toml", "README.md", "requirements.lock"]


def files_in_git():
    """None if this checkout does not have the commit."""
    with suppress(OSError, subprocess.CalledProcessError):
        archive = subprocess.run(
            ["git", "archive", COMMIT, *_PATHS], cwd=ROOT, capture_output=True, check=True
        )
        return _files(archive.stdout)
    return None


def files_in_copy():
    return _files(Path(__file__).with_name("release.tar.xz").read_bytes())


def released_command():
    """Its `stream-bandit`, which is installed into the user's cache on first use."""
    return cached(f"release-{COMMIT[:7]}-python-{sys.version.split()[0]}", _install) / "bin" / "stream-bandit"


def _install(directory):
    source, python = directory / "source", directory / "bin" / "python"
    for name, content in (files_in_git() or files_in_copy()).items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    has_uv = bool(find_spec("uv"))
    venv.create(directory, symlinks=True, with_pip=not has_uv)
    install = (
        [sys.executable, "-m", "uv", "pip", "install", "--python", python]
        if has_uv
        else [python, "-m", "pip", "install"]
    )
    subprocess.run([*install, "--quiet", "--constraint", source / "requirements.lock", source], check=True)


def _files(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
