"""Traces of format 2 keep the answers of the tools that wrote them.

The files are samples. Paths are shortened, and the source of installed passes is left out.
"""

import json
from pathlib import Path

from click.testing import CliRunner

from passviz import load
from passviz.cli import main

FOLDER = Path(__file__).with_name("format-2")


def answer(command, name):
    result = CliRunner().invoke(main, [command, str(FOLDER / f"{name}.passviz"), "--json"])
    return json.loads(result.stdout)


def test_findings_and_coverage():
    checked = answer("check", "checked")
    errors = [(f["kind"], f["pass"]) for f in checked["findings"] if f["severity"] == "error"]
    assert (errors, checked["unchecked"]) == ([("numerics", "FoldNegationIntoAdd")], [])


def test_the_partitioners_reasons():
    worst = answer("delegation", "delegation")["undelegated"][0]
    assert (worst["target"], worst["at"]) == ("aten.mm.default", "gemm_configs.py:155")


def test_the_accuracy_of_each_layer():
    worst = answer("accuracy", "accuracy")["layers"][0]
    assert (worst["name"], worst["causes"][0]["kind"], round(worst["gain"])) == ("add", "mask", 31)


def test_the_programs_layout():
    size = answer("size", "size")
    assert sum(part["bytes"] for part in size["parts"]) == size["program_bytes"] == 294_784
    assert [arena["bytes"] for arena in size["arenas"]] == [2_048_064]


def test_stages_and_patterns():
    trace = load(FOLDER / "compile.passviz")
    assert [info.role for info in trace.graphs.values()] == ["pre-grad", "joint", "forward"]
    assert trace.step(15).pattern == "_sfdp_pattern_1"
