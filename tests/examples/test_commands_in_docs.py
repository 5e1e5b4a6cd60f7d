"""Holds the manual's commands and flags to `--help`, both ways."""

import re

import typer

from stream_bandit.cli.main import app
from tests.support.documents import DOCS, ROOT

PAGES = {page.name: page.read_text() for page in (ROOT / "README.md", *DOCS.glob("*.md"))}
FLAG = r"(?<![\w-])--[a-z][a-z-]*"
COMMANDS = typer.main.get_command(app).commands


def flags_of(command):
    own = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
    return own.union(["--help"], *map(flags_of, getattr(command, "commands", {}).values()))


def test_each_commands_flags_are_on_the_page_that_is_named_for_it():
    pages = dict(re.findall(r"\[`([a-z-]+)`\]\(([\w.-]+)", PAGES["commands.md"]))
    assert pages.keys() == COMMANDS.keys()
    missing = {
        f"{name} {flag}"
        for name, command in COMMANDS.items()
        for flag in flags_of(command)
        if flag not in re.findall(FLAG, PAGES[pages[name]] + PAGES["commands.md"] + PAGES["settings.md"])
    }
    assert missing == set()


def test_each_command_line_in_the_manual_is_real():
    lines = re.findall(r"(?:`|^|\$ )stream-bandit ([a-z][a-z-]*)([^`#\n]*)", "\n".join(PAGES.values()), re.M)
    assert {name for name, _ in lines} <= COMMANDS.keys()
    assert len(lines) > 20
    wrong = [(name, rest) for name, rest in lines if set(re.findall(FLAG, rest)) - flags_of(COMMANDS[name])]
    assert wrong == []


def test_the_readme_links_to_every_page():
    assert [name for name in PAGES if f"(docs/{name})" not in PAGES["README.md"]] == ["README.md"]
