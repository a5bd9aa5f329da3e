"""`passviz profile` at the command line."""

from contextlib import nullcontext
from pathlib import Path

import pytest

SCRIPT = """\
import torch
from executorch.exir import to_edge
from executorch.exir.pass_base import ExportPass

def dropping(name, op):
    def call_operator(self, target, args, kwargs, meta):
        if op in target.__name__:
            return args[0]
        return ExportPass.call_operator(self, target, args, kwargs, meta)
    return type(name, (ExportPass,), {"call_operator": call_operator})()

class Model(torch.nn.Module):
    def forward(self, x):
        return x.erf().erf().erf().erf() * 2

program = to_edge(torch.export.export(Model(), (torch.randn(128, 128),)))
program.transform([dropping("DropErf", "erf"), dropping("DropTan", "tan")]).to_executorch()
"""


@pytest.fixture
def script(cli, runner, monkeypatch):
    monkeypatch.setattr("passviz.cli.source.Recording", runner.start)
    monkeypatch.setattr("passviz.cli.trials.Runner", lambda: nullcontext(runner))
    Path("export.py").write_text(SCRIPT)
    return "export.py"


def test_a_pass_that_drops_most_of_the_work_is_worth_much_but_changes_the_results(cli, script):
    found = cli.json("profile", script, "--worth", "DropErf", "-o", "run.passviz")
    (worth,) = found["worth"]
    assert worth["pass"] == "DropErf"
    assert 1.5 < worth["low"] <= worth["ratio"] <= worth["high"]
    assert worth["results_differ"]
    assert cli.json("profile", "run.passviz")["methods"] == found["methods"]
    assert "Slowest ops" in cli("profile", "run.passviz").stdout


def test_a_pass_that_changes_nothing_has_no_effect(cli, script):
    output = cli("profile", script, "--worth", "DropTan").stdout
    assert "DropTan  no effect: the program is identical" in output


def test_a_misspelt_pass_gets_the_nearest_name(cli, script):
    assert "DropErf" in cli("profile", script, "--worth", "DropErff", code=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--etdump", "export.py", "--threads", "2"], "--etdump runs nothing here"),
        (["--etdump", "missing.etdump"], "There is no file missing.etdump"),
        (["--tick-rate", "100"], "Give that with --etdump"),
    ],
)
def test_options_that_cannot_apply_are_refused(cli, script, words, message):
    assert message in cli("profile", script, *words, code=2).stderr
