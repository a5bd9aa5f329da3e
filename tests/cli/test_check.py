import contextlib
import zipfile
from pathlib import Path

import pytest
import torch

from passviz import samples
from passviz.trace import load
from tests.models import Function, exported
from tests.tools.check.test_checks import mine


@pytest.fixture(autouse=True)
def warm(runner, monkeypatch):
    """The command's recordings fork from the tests' warm worker."""
    monkeypatch.setattr("passviz.cli.source.Recording", runner.start)
    monkeypatch.setattr(
        "passviz.tools.check.command.Runner", lambda: contextlib.nullcontext(runner)
    )


def test_a_sample_is_checked_as_it_is_recorded(cli):
    cli("demo", "crash", "-o", "crash.passviz", code=1)
    printed = cli("check", "crash.passviz", code=1).stdout
    assert "error  crash  SubtractByAdding" in printed
    assert "Not checked: values" in printed
    assert "wall time" not in printed
    assert "wall time" in cli("check", "crash.passviz", "--time", code=1).stdout
    assert printed.endswith("At fault: SubtractByAdding.\n")


def test_numerics_on_a_trace_record_it_again(cli, sample_path):
    path = sample_path("wrong-numbers")
    assert "Not checked: graph validity" in cli("check", path, code=3).stdout
    assert cli.json("check", path, "--allow-unchecked")["verdict"] == "inconclusive"
    document = cli.json("check", path, "--numerics", code=1)
    first = document["findings"][0]
    assert list(first) == [
        "kind",
        "severity",
        "step",
        "pass",
        "node",
        "message",
        "method",
        "pattern",
    ]
    assert (first["kind"], first["pass"]) == ("numerics", "FoldNegationIntoAdd")
    assert (document["verdict"], document["unchecked"]) == ("error", [])
    assert cli("check", path, "--atol", "100").stdout.splitlines()[-1].startswith("0 errors")


def test_what_the_reruns_settle_is_kept_in_the_trace(cli, tmp_path):
    model = Function(lambda self, x: x.cos().mean(0))
    torch.export.save(exported(model, 4, 3), tmp_path / "mean.pt2")
    passes = [f"--pass={each}" for each in mine("says_one_row", "MeanBySum", "Retrace")]
    words = ("check", "mean.pt2", "--backend", "none", *passes, "--numerics", "-o", "kept.passviz")
    found = cli.json(*words, code=1)["findings"]
    assert (found[0]["kind"], found[0]["pass"]) == ("numerics", "says_one_row")
    assert cli.json("check", "kept.passviz", "--numerics", code=1)["findings"] == found
    assert load(tmp_path / "kept.passviz").outcome.status == "done"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (("--rtol", "-1"), "not a valid tolerance"),
        (("--inputs", "absent.pt"), "There is no file absent.pt"),
        (("-o", "copy.passviz"), "already a trace"),
    ],
)
def test_bad_options_are_refused(cli, story, words, complaint):
    assert complaint in cli("check", story, *words, code=2).stderr


def test_several_models_get_one_summary(cli):
    passes = f"{Path(samples.__path__[0], 'wrong_numbers.py')}:FoldNegationIntoAdd"
    models = {"right.pt2": lambda _, x: x.sin() + -x, "wrong.pt2": lambda _, x: -x + x.sin()}
    for name, function in models.items():
        torch.export.save(torch.export.export(Function(function), (torch.randn(3),)), name)
    with zipfile.ZipFile("right.pt2") as whole, zipfile.ZipFile("broken.pt2", "w") as broken:
        for name in (name for name in whole.namelist() if not name.endswith("model.json")):
            broken.writestr(name, whole.read(name))
    options = "--backend", "none", "--pass", passes, "--numerics"

    lines = cli("check", *models, *options, code=1).stdout.splitlines()
    assert [each.split() for each in lines[:2]] == [["clean", "right.pt2"], ["error", "wrong.pt2"]]
    assert lines[-1].endswith("1 with errors, 0 inconclusive. At fault: FoldNegationIntoAdd in 1.")

    # A model that cannot be loaded stops no other, and --allow-unchecked does not excuse it.
    document = cli.json("check", "broken.pt2", "right.pt2", *options, "--allow-unchecked", code=2)
    assert [each["verdict"] for each in document["sources"]] == ["inconclusive", "clean"]
    assert document["unchecked"][0].startswith("broken.pt2: ")
    assert "drop -o" in cli("check", *models, "-o", "one.passviz", code=2).stderr
