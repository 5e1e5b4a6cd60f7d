"""Finds the programs that local servers need, and installs missing ones into the user's cache."""

import asyncio
import fcntl
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from platformdirs import user_cache_path

from stream_bandit.errors import BanditError

KAFKA_VERSION = "4.4.0"
_LOG4J_VERSION = "2.25.3"
# Named in full, Maven needs no search for it, and says why a download failed.
_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_OLDEST_JAVA = 17
_OLDEST_REDIS = 7


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """A directory of the cache, which `fill` makes on first use. Other processes wait for it to finish.

    conda packages hold their own path, so a finished directory is marked, not moved into place."""
    root = user_cache_path("stream-bandit", ensure_exists=True)
    directory = root / name
    with (root / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / ".complete").exists():
            print(f"Installing {name} into {root} (once)", file=sys.stderr)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            fill(directory)
            (directory / ".complete").touch()
    return directory


def conda_program(program: str, *packages: str) -> Path:
    """`program`, from these conda-forge packages."""
    import rattler

    async def install(prefix: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=prefix.parent / "conda", show_progress=False)

    def fill(prefix: Path) -> None:
        try:
            asyncio.run(install(prefix))
        except Exception as error:  # rattler's exceptions share no narrower base.
            raise BanditError(
                f"could not install {program} from conda-forge; install it on PATH instead: {error}"
            ) from None

    return cached(program, fill) / "bin" / program


@functools.cache
def redis_server() -> Path:
    if _number(r"v=(\d+)", _output("redis-server", "--version")) >= _OLDEST_REDIS:
        return Path("redis-server")
    return conda_program("redis-server", f"redis-server >={_OLDEST_REDIS}")


@functools.cache
def java_home() -> Path:
    # Asking beats looking on PATH: macOS has a `java` there even when Java is not installed.
    question = ("-XshowSettings:properties", "-version")
    answer = _output("java", *question)
    if _number(r"java\.specification\.version = (\d+)", answer) < _OLDEST_JAVA:
        answer = _output(conda_program("java", "openjdk 25.*"), *question)
    if not (home := re.search(r"java\.home = (.+)", answer)):
        raise BanditError(f"Kafka needs Java {_OLDEST_JAVA} or later, which would not run: {answer.strip()}")
    return Path(home[1])


def kafka_jars() -> Path:
    return maven_jars(f"kafka-{KAFKA_VERSION}", [("org.apache.kafka", "kafka_2.13", KAFKA_VERSION)])


def maven_jars(name: str, artifacts: Sequence[tuple[str, str, str]]) -> Path:
    """A directory with each (group, artifact, version), all that they depend on, and a logger.

    Kafka's artifacts leave the choice of a logger to whoever runs them."""
    logger = [
        ("org.apache.logging.log4j", f"log4j-{part}", _LOG4J_VERSION)
        for part in ("api", "core", "slf4j-impl")
    ]
    return cached(name, functools.partial(_fetch_jars, [*artifacts, *logger]))


def _fetch_jars(artifacts: Sequence[tuple[str, str, str]], directory: Path) -> None:
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>"
        f"<version>{version}</version></dependency>"
        for group, name, version in artifacts
    )
    (directory / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>jars</artifactId>"
        f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
    )
    maven = shutil.which("mvn") or conda_program("mvn", "maven")
    fetch = subprocess.run(
        [maven, "--batch-mode", "--quiet", _COPY_DEPENDENCIES, "-DoutputDirectory=."],
        cwd=directory,
        env={**os.environ, "JAVA_HOME": str(java_home())},
        capture_output=True,
        text=True,
    )
    if fetch.returncode:
        reason = " ".join(
            (fetch.stdout + fetch.stderr).partition("-> [Help")[0].replace("[ERROR]", "").split()
        )
        raise BanditError(f"could not fetch {directory.name} from Maven Central: {reason}")


def _output(*command: str | Path) -> str:
    try:
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    except OSError as error:
        return str(error)


def _number(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    return int(found[1]) if found else 0
