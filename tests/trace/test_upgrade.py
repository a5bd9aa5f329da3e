"""Traces of format 1 give the answers that they gave when they were written.

The files, and `answers.json`, are the work of commit 8d246a6. Paths are shortened, and the source
of ExecuTorch's passes is left out.
"""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from passviz import load
from passviz.cli import main
from passviz.trace.coverage import Coverage

FOLDER = Path(__file__).with_name("format-1")
ANSWERS = json.loads((FOLDER / "answers.json").read_text())


def run(command, name, *options):
    return CliRunner().invoke(main, [command, str(FOLDER / f"{name}.passviz"), *options])


@pytest.mark.parametrize("name", ANSWERS)
def test_the_steps_findings_and_verdict_are_the_same(name):
    result = run("check", name, "--json", "--allow-unchecked")
    checked, steps = json.loads(result.stdout), json.loads(run("steps", name, "--json").stdout)
    assert (checked["verdict"] == "inconclusive") == (name == "not-comparable")
    assert not steps["notes"]  # its sentences about coverage have become Coverage records
    assert ANSWERS[name] == {
        "exit": result.exit_code,
        "agrees": "agrees with eager" in run("check", name).stdout,
        "findings": [
            " ".join(str(finding[key]) for key in ("severity", "kind", "step", "pass", "node"))
            for finding in checked["findings"]
        ],
        "unchecked": len(checked["unchecked"]),
        "steps": [
            "{key} {status} +{added} -{removed} ~{changed}".format(**step)
            for step in steps["steps"]
        ],
    }


def test_its_sentences_become_typed_facts():
    assert not load(FOLDER / "unchecked.passviz").coverage
    skipped = load(FOLDER / "not-comparable.passviz")
    assert not skipped.notes
    reason, steps = "rand (aten.rand.default) draws random numbers", ("its start", "SpecPropPass")
    assert Coverage("values", "skipped", reason, "forward", steps) in skipped.coverage
    first, second = (f for f in load(FOLDER / "settled.passviz").findings if f.kind == "runtime")
    assert (first.symptom, first.replaces, second.replaces is not None) == ("differs", None, True)
    wrong = load(FOLDER / "wrong.passviz")
    assert wrong.step("SinForCos").users and not wrong.step("RemoveNoopPass").users
