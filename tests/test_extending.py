"""Each row of the architecture's table "Extending it", tried on a copy of the package."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

NEW_FILES = {
    "tools/count/__init__.py": "",
    "tools/count/result.py": """
from passviz.protocol.request import Task
from passviz.trace.tool_result import ToolResult

class CountTask(Task, frozen=True):
    tool = "count"

class Count(ToolResult, frozen=True):
    tool = "count"
    nodes: int
""",
    "tools/count/command.py": """
from pathlib import Path
import click
from passviz import samples
from passviz.cli.recording_options import recording_options
from passviz.cli.source import obtain
from passviz.tools.count.section import asking, totals

@click.command("count")
@click.argument("output")
@recording_options
def command(output, options):
    request = asking(options.request(samples.recipe("tiny")))
    click.echo(totals(obtain(request, options, Path(output))))
""",
    "tools/count/live/__init__.py": "",
    "tools/count/live/monitor.py": """
from passviz.capture.monitor import Monitor
from passviz.tools.count.result import Count

class MONITOR(Monitor):
    def __init__(self, context):
        self.writer = context.writer

    def graph_appears(self, graph):
        self.writer.result(Count(len(graph.module.graph.nodes)))
""",
    "tools/count/section.py": """
from rich.text import Text
from passviz.render.section import Section, SectionRow
from passviz.tools.count.result import Count, CountTask

def totals(trace):
    return {"live nodes": trace.results(Count)[0].nodes}

def section(trace, width):
    return Section("Count", [SectionRow(Text(f"Counted {totals(trace)['live nodes']} nodes"))])

def asking(request):
    return request.with_task(CountTask())
""",
    "tools/count/panel.py": """
from passviz.tui.keymap import Action
from passviz.tui.screen import ToolPanel

PANEL = ToolPanel([(Action("count", "f7", "Count"), lambda ui: ui.app.exit("the tool's key"))])
""",
    "backends/edge_only.py": """
from executorch.exir import to_edge
from passviz.backends.backend import Backend

BACKEND = Backend(lambda program, passes: to_edge(program) and None)
""",
    "samples/tiny.py": """
import torch

def program():
    return torch.export.export(torch.nn.ReLU(), (torch.ones(2),))
""",
}
# A file, the start of a table in it, and a new first line for that table.
NEW_LINES = [
    ("tools/__init__.py", "TOOLS = {", '"count": Tool("Count the nodes.", key="f6"),'),
    ("protocol/backends.py", "BUILT_IN = {", '"edge-only": ("edge_only:BACKEND", None),'),
    ("samples/__init__.py", "SAMPLES = {", '"tiny": Sample("", "edge-only", has_passes=False),'),
    ("tui/keymap.py", '"Stepping": [', '("wave", "f8", "Wave"),'),
    ("tui/handlers/table.py", "Handler] = {", '"wave": lambda ui: ui.app.exit("another key"),'),
    ("render/export/formats.py", "Iterator[bytes]]] = {", '"txt": lambda *_: iter([b"drawn"]),'),
]
PRESS_KEY = """
import asyncio, sys
from passviz import load
from tests.tui.user import opened

async def press():
    async with opened(load("tiny.passviz")) as user:
        await user.press(sys.argv[1])
        print(user.app.return_value or user.screen)

asyncio.run(press())
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python beside the extended copy, in a folder that has a trace from its new command."""
    folder = tmp_path_factory.mktemp("extended")
    package = folder / "passviz"
    shutil.copytree(ROOT / "passviz", package)
    for name in ("samples", "themes"):
        shutil.copytree(ROOT / name, package / name)
    for name, text in NEW_FILES.items():
        (package / name).parent.mkdir(exist_ok=True)
        (package / name).write_text(text)
    for name, start, line in NEW_LINES:
        text = (package / name).read_text("utf-8")
        (package / name).write_text(text.replace(start, f"{start}\n{line}", 1), "utf-8")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}"}
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert python("-m", "passviz", "count", "tiny.passviz") == "{'live nodes': 3}\n"
    return python


def test_a_new_tool_is_in_the_help_in_compare_and_in_the_report(python):
    assert "Count the nodes." in python("-m", "passviz", "--help")
    assert "live nodes" in python("-m", "passviz", "compare", "tiny.passviz", "tiny.passviz")
    python("-m", "passviz", "export", "tiny.passviz", "-o", "report.html")
    packed = re.search(r"H4sI[\w+/=]+", python("-c", "print(open('report.html').read())"))
    assert b"Counted 3 nodes" in gzip.decompress(b64decode(packed[0]))


@pytest.mark.parametrize(
    ("key", "result"), [("f6", "Counted 3 nodes"), ("f7", "the tool's key"), ("f8", "another key")]
)
def test_a_new_panel_and_new_keys_work(python, key, result):
    assert result in python("-c", PRESS_KEY, key)


def test_a_new_picture_format_is_written(python):
    python("-m", "passviz", "export", "tiny.passviz", "-o", "picture.txt")
    assert python("-c", "print(open('picture.txt').read())") == "drawn\n"
