"""The commands that the manual shows work, and print what it says they print.

A page's ```console blocks run in order in one folder, beside its Python blocks that open with a
file name in a comment. Commands on the reader's own files are only parsed.
"""

import re
import runpy
import shlex
from contextlib import nullcontext
from pathlib import Path

import click
import pytest
import torch
from click.testing import CliRunner

from passviz.cli import COMMANDS, main
from passviz.cli.script_arguments import without_script_arguments

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
READERS_FILES = {"model.pt2", "export.py"}
MAY_EXIT_WITH_1 = {"check", "bisect", "reduce", "crash"}  # three commands, and a sample

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def exchanges(page):
    """Each command's words, and the lines that are shown below it."""
    for block in blocks(page, "console"):
        for exchange in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.M)[1:]:
            command, *shown = exchange.splitlines()
            yield shlex.split(command.rpartition(" | ")[2], comments=True), shown


def parse(words):
    """Raises what a user would be told of a wrong command, option or value."""
    if words[0] not in ("--help", "--version"):
        name, *rest = words if words[0] in COMMANDS else ["view", *words]
        if "--help" not in rest:
            context = click.Context(main)
            command = main.get_command(context, name)
            own = rest if name == "run" else without_script_arguments(context, command, rest)
            command.make_context(name, own)


def gist(text):
    """Times, step ids and the widths of columns vary."""
    return " ".join(re.sub(r"\d[\d.,]*( m?s\b)?", "0", text).split())


@pytest.fixture
def passviz(runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr("passviz.cli.source.Recording", runner.start)
    for module in ("tools.check.command", "cli.trials", "tools.why.command"):
        monkeypatch.setattr(f"passviz.{module}.Runner", lambda: nullcontext(runner))
    return lambda words: CliRunner().invoke(main, words, catch_exceptions=False)


@each_page
def test_a_pages_session_runs(page, passviz):
    for block in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", block):
            Path(named[1]).write_text(block, "utf-8")
    for (program, *words), shown in exchanges(page):
        missing = [name for name in READERS_FILES.intersection(words) if not Path(name).exists()]
        if program == "python" and Path(words[0]).exists():
            with torch.random.fork_rng():
                runpy.run_path(words[0], run_name="__main__")
        elif program == "passviz" and (missing or words[0] == "debug"):
            parse(words)
        elif program == "passviz":
            result = passviz(words)
            assert result.exit_code <= bool(MAY_EXIT_WITH_1.intersection(words)), result.output
            for line in shown:
                for piece in re.split(r"\.\.\.|…", line):
                    assert gist(piece) in gist(result.output), result.output


@each_page
def test_a_pages_other_commands_parse(page):
    for block in blocks(page, "(?:sh|bash)"):
        for line in re.findall(r"^passviz (.*)", block.replace("\\\n", ""), re.M):
            parse(shlex.split(line, comments=True))


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_a_commands_help_parse(name):
    epilog = main.get_command(click.Context(main), name).epilog
    examples = re.findall(r"^  passviz (.+?)(?:  | \| |$)", epilog, re.M)
    assert examples
    for example in examples:
        parse(shlex.split(example))


@each_page
def test_a_pages_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_files_that_the_architecture_names_exist():
    page = (ROOT / "docs" / "architecture.md").read_text()
    named = re.findall(r"`((?:[a-z_]+/)+[a-z_]+\.py)`", page)
    assert named
    assert [
        name for name in named if not ((ROOT / "passviz" / name).exists() or (ROOT / name).exists())
    ] == []
