"""Pictures and reports hold nothing private, even when the trace that they come from does."""

import base64
import gzip
import json
import re

import pytest
from msgspec.structs import replace

from passviz.render.export.formats import export
from passviz.render.theme import load_theme
from passviz.trace import Binding, Call, Constant, Error, Finding, Node, Origin, Recipe, Source
from tests.builder import TraceBuilder, call, output, placeholder

TOKEN = "hf_SECRET0123456789abcdefghijklmnopqrstuvwxyz"  # longer than a line of a box
FOLDER = "/home/alice/SECRET_project"
SCRIPT = """\
KEY = "SECRET in a constant"
def fold(graph):
    graph.scale(weights)
    raise ValueError(path)
lower(model, key="SECRET in a call")
"""
TRACEBACK = f"""\
Traceback (most recent call last):
  File "{FOLDER}/export.py", line 5, in <module>
    lower(model, key="SECRET in a call")
ValueError: no access with {TOKEN}
"""
PRIVATE = ["SECRET", "alice", "731.25", "862.5", "5460fed0", "77aa01bc"]


def weight(value, digest):
    binding = Binding("buffer", "gain", Constant(digest, 4, value, value))
    return replace(placeholder(2, "gain"), binding=binding)


@pytest.fixture(scope="module")
def old_trace():
    """A trace as the first release wrote it, with private text wherever that could put some."""
    recipe = Recipe(script=(f"{FOLDER}/export.py", "--token", TOKEN), directory=FOLDER)
    x = placeholder(1, "x")
    mul = replace(call(3, "mul", 1, 2), origin=Origin("net", f"{FOLDER}/net.py:9: return x * gain"))
    built = TraceBuilder([weight("731.25", "5460fed0"), x, mul, output(4, 3)], recipe)
    built.writer.source(Source("export.py", f"{FOLDER}/export.py", SCRIPT))
    built.writer.note(f"Could not read {FOLDER}/a.pt with {TOKEN}.")
    tensor = "float32[1] 862.5..862.5 77aa01bc"
    tagged = replace(mul, meta=(("token", repr(TOKEN)), ("scale", tensor)))
    arguments = json.dumps([{}, f"{FOLDER}/table.bin", {"repr": tensor}])
    lookup = Node(5, "lookup", Call("call_function", "my.lookup.default", args=arguments), (3,))
    error = Error("ValueError", f"no {FOLDER}/w.pt for {TOKEN}", "export.py:4", 3, TRACEBACK)
    with built.inside("stage", "transform", error=replace(error, at="export.py:5")):
        nodes = [weight("862.5", "77aa01bc"), x, tagged, lookup, output(4, 5)]
        step = built.step("pass", "Fold", nodes, at="export.py:3", notes=(f"saw {TOKEN}",))
        built.step("pass", "Load", error=error)
    built.writer.finding(Finding("numerics", "error", f"Differs on {FOLDER}/in.pt", step, "Fold"))
    return built.finish("failed")


def report_text(path):
    page = path.read_text("utf-8")
    packed = re.search(r'octet-stream">(.*?)</script>', page)[1]
    return page.replace(packed, "") + gzip.decompress(base64.b64decode(packed)).decode()


def test_pictures_show_the_change_and_the_error_but_nothing_private(old_trace, tmp_path):
    paths = export(old_trace, tmp_path, None, None, load_theme("dark"), "dot")
    text = "".join(path.read_text("utf-8") for path in paths)
    assert [word for word in PRIVATE if word in text] == []
    for kept in ("export.py · forward", "values changed", "table.bin", "no w.pt for &lt;argument"):
        assert kept in text


def test_a_report_shows_the_lines_of_passes_and_the_model_but_nothing_private(old_trace, tmp_path):
    [path] = export(old_trace, tmp_path / "report.html", None, None, load_theme("dark"))
    text = report_text(path)
    assert [word for word in PRIVATE if word in text] == []
    for kept in ("graph.scale(weights)", "raise ValueError(path)", "net.py:9: return x * gain"):
        assert kept in text
