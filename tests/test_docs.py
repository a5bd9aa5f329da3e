"""The commands that the manual shows work, and print what it says they print.

A page's ```console blocks run in order in one folder, beside its Python blocks that open with a
file name in a comment. Commands on the reader's own files are only parsed.
"""

import re
import runpy
import shlex
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import click
import pytest
import torch
from click.testing import CliRunner

from benchmarks.smoke import benchmark_names
from passviz.cli import COMMANDS, main
from passviz.cli.script_arguments import without_script_arguments

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
READERS_FILES = {"model.pt2", "export.py"}
# Four commands, a sample, and the option that makes `compare` a gate.
MAY_FIND_FAULTS = {"check", "bisect", "reduce", "fuzz", "crash", "--limit"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def exchanges(page):
    """Yield each command's words, the text that is piped into it, and the lines shown below it."""
    for block in blocks(page, "console"):
        for exchange in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.M)[1:]:
            command, *shown = exchange.splitlines()
            echo, _, command = command.rpartition(" | ")
            yield shlex.split(command, comments=True), " ".join(shlex.split(echo)[1:]), shown


def parse(words):
    """Parse a command line without running it. A wrong command, option or value raises."""
    if words[0] not in ("--help", "--version"):
        name, *rest = words if words[0] in COMMANDS else ["view", *words]
        if "--help" not in rest:
            context = click.Context(main)
            command = main.get_command(context, name)
            own = rest if name == "run" else without_script_arguments(context, command, rest)
            command.make_context(name, own)


def normalized(text):
    """Hide what varies between runs: durations, the widths of columns and where lines wrap."""
    return " ".join(re.sub(r"\d[\d.,]* m?s\b", "<time>", text).split())


def first_missing(shown, output):
    """Return the first shown line that is not in the output after the lines before it, or None.

    `...` stands for anything. Every number must match in full, unless `...` touches it.
    """
    output, position = normalized(output), 0
    for line in shown:
        pieces = re.split(r"\.\.\.|…", normalized(line))
        pattern = ".*?".join(map(re.escape, pieces))
        pattern = re.sub(r"^(?=\d)", r"(?<![\\d.,])", pattern)
        pattern = re.sub(r"(?<=\d)$", r"(?![.,]?\\d)", pattern)
        pattern = pattern.replace(r"\ .*?\ ", r"\ .*?").removeprefix(".*?")
        found = re.compile(pattern).search(output, position)
        if not found:
            return line
        position = found.end()
    return None


@pytest.mark.parametrize(
    ("shown", "matches"),
    [
        (["4 of 18 ops, step 27, in 0.2 s"], True),
        (["4 of ... step 2...", "done"], True),
        (["5 of 18 ops"], False),
        (["8 ops"], False),
        (["ops, step 2"], False),
        (["done", "4 of 18 ops"], False),
    ],
)
def test_shown_output_must_have_the_real_numbers_in_the_real_order(shown, matches):
    output = "4 of 18 ops,\n  step 27, in 31 ms\ndone"
    assert (first_missing(shown, output) is None) == matches


@pytest.fixture
def passviz(runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)  # pytest-xdist sets it, which narrows the output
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
    for (program, *words), typed, shown in exchanges(page):
        missing = [name for name in READERS_FILES.intersection(words) if not Path(name).exists()]
        if program == "python" and Path(words[0]).exists():
            with torch.random.fork_rng():
                runpy.run_path(words[0], run_name="__main__")
        elif program == "passviz" and (missing or (words[0] == "debug" and not typed)):
            parse(words)
        elif program == "passviz" and words[0] == "debug":
            # The debugger takes over the standard streams, so it needs a process of its own.
            command = [sys.executable, "-m", "passviz", *words]
            output = subprocess.check_output(
                command, input=f"{typed}\n", stderr=subprocess.STDOUT, text=True
            )
            assert first_missing(shown, output) is None, output
        elif program == "passviz":
            result = passviz(words)
            allowed = (0, 1, 3) if MAY_FIND_FAULTS.intersection(words) else (0,)
            assert result.exit_code in allowed, result.output
            assert first_missing(shown, result.output) is None, result.output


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


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_a_pages_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_ci_runs_every_benchmark_that_the_manual_names():
    page = (ROOT / "docs" / "performance.md").read_text()
    named = set(re.findall(r"python -m benchmarks\.(\w+)", page)) - {"smoke"}
    assert named
    assert named - set(benchmark_names()) == set()


def test_the_files_that_the_architecture_names_exist():
    page = (ROOT / "docs" / "architecture.md").read_text()
    named = re.findall(r"`((?:[a-z_]+/)+[a-z_]+\.py)`", page)
    assert named
    assert [
        name for name in named if not ((ROOT / "passviz" / name).exists() or (ROOT / name).exists())
    ] == []
