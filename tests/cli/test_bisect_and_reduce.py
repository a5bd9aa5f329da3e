import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.models import saved
from tests.tools.bisect import passes


@pytest.fixture(autouse=True)
def warm(runner, monkeypatch):
    monkeypatch.setattr("passviz.cli.trials.Runner", lambda: nullcontext(runner))


@pytest.fixture
def model(cli):
    return saved(passes.wave(), "wave.pt2")


def test_bisect_takes_a_samples_trace_and_keeps_progress_off_stdout(cli, sample_path):
    result = cli("bisect", sample_path("wrong-numbers"), code=1)
    assert "FoldNegationIntoAdd#1/rewrite 2" in result.stdout
    assert "without FoldNegationIntoAdd: the fault is gone" in result.stderr
    assert "the fault is gone" not in result.stdout


def test_reduce_writes_a_script_that_fails_alike_in_a_fresh_process(cli, model):
    shutil.copy(passes.__file__, "my passes.py")
    given = ("--backend", "none", "--pass", "my passes.py:GivesUpAtSin")
    reduced = cli.json("reduce", model, "-o", "small.pt2", *given, code=1)
    assert (reduced["nodes_after"], reduced["verified"]) == (3, True)
    assert reduced["pass"] == "GivesUpAtSin"
    script = Path(reduced["script"]).read_text()
    assert f"executorch {reduced['versions']['executorch']}" in script
    assert "import passviz" not in script and "from passviz" not in script
    assert len(script.splitlines()) < 50


def test_the_test_of_a_pass_that_kills_the_process_fails_by_assertion(cli, model):
    shutil.copy(passes.__file__, "own_passes.py")
    given = ("--backend", "none", "--pass", "own_passes.py:Aborts")
    reduced = cli.json("reduce", model, "--pytest", "test_it.py", *given, code=1)
    assert (reduced["model"], reduced["test"], reduced["test_verified"]) == (
        None,
        "test_it.py",
        True,
    )


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (("reduce", "-o", "wave.pt2"), "also another of this command's files"),
        (("reduce",), "-o OUT.pt2, --pytest FILE.py"),
        (("reduce", "--pytest", __file__), "would be lost"),
        (("reduce", "-o", "small"), "-o small.pt2"),
        (("reduce", "-o", "nowhere/small.pt2"), "no folder"),
        (("bisect", "--test", "true", "--backend", "none"), "makes no .pte"),
        (("bisect", "--rtol", "-1"), "no tolerance"),
    ],
)
def test_what_cannot_work_is_refused_before_any_lowering(cli, model, words, says):
    assert says in cli(*words, model, code=2).stderr
