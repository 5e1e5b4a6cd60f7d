"""Each language's own HTTP client, with its defaults, both straight to the service and through nginx.

A program in clients/ posts a body to a URL three times, the second time in chunks, and prints each answer."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stream_bandit.local.programs import conda_program
from tests.service.calls import create
from tests.service.nginx import nginx_before

CLIENTS = Path(__file__).with_name("clients")


def program(name, package):
    return Path(shutil.which(name) or conda_program(name, package))


def java(directory):
    compiler = program("javac", "openjdk")
    subprocess.run([compiler, "-d", directory, CLIENTS / "Post.java"], check=True)
    return [compiler.with_name("java"), "-cp", directory, "Post"]


def go(directory):
    build = [program("go", "go-nocgo"), "build", "-o", directory / "post", CLIENTS / "post.go"]
    subprocess.run(build, check=True)
    return [directory / "post"]


def node(_):
    return [program("node", "nodejs"), CLIENTS / "post.mjs"]


def python(_):
    return [sys.executable, CLIENTS / "post.py"]


def curl(_):
    return ["bash", CLIENTS / "post.sh"]


@pytest.fixture(scope="module")
def urls(shared, tmp_path_factory):
    with (
        nginx_before([shared.url], tmp_path_factory.mktemp("nginx")) as pooled,
        nginx_before([shared.url], tmp_path_factory.mktemp("nginx"), keep_alive=False) as unpooled,
    ):
        yield shared.url, pooled, unpooled


@pytest.mark.parametrize("client", [java, go, node, python, curl])
def test_a_default_client_gets_decisions(http, urls, client, tmp_path):
    command, ask = client(tmp_path), json.dumps({"experiment": create(http, arms=["only"])})
    for url in urls:
        printed = subprocess.check_output([*command, f"{url}/v1/decide", ask], text=True, timeout=60)
        arms = [one["arm"] for line in printed.splitlines() for one in json.loads(line).get("decisions", [])]
        assert arms == ["only"] * 3, printed
