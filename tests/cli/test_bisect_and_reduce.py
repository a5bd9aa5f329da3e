import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.models import saved
from tests.tools.bisect import passes

NEVER_CALLED = """
import torch


def swap(module):
    for node in module.graph.find_nodes(op="call_function", target=torch.sin):
        node.target = torch.cos
    module.recompile()


swap(torch.fx.symbolic_trace(lambda x: torch.sin(x)))
"""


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


def test_reduce_replaces_only_its_own_unedited_files(cli, model):
    words = ("reduce", model, "--no-verify", "--backend", "none")
    words += ("--pass", f"{passes.__file__}:TanhIsSigmoid")
    outputs = ("-o", "small.pt2", "--pytest", "test_it.py")
    shutil.copy(model, "small.pt2")
    assert "add --force" in cli(*words, *outputs, code=2).stderr
    assert Path("small.pt2").read_bytes() == Path(model).read_bytes()
    cli(*words, *outputs, "--force")
    cli(*words, *outputs)
    for name in ("test_it.py", "small_repro.py"):
        with open(name, "a") as file:
            file.write("# a line of the user's\n")
        assert f"{name} already exists" in cli(*words, *outputs, code=2).stderr


def test_bisect_exits_with_3_if_it_finds_no_fault_but_could_not_check(cli):
    Path("no_inputs.py").write_text(NEVER_CALLED)
    assert cli.json("bisect", "no_inputs.py", code=3)["verdict"] == "inconclusive"
    assert "Not checked" in cli("bisect", "no_inputs.py", "--allow-unchecked").stdout


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (("reduce", "-o", "wave.pt2"), "also another of this command's files"),
        (("reduce",), "-o OUT.pt2, --pytest FILE.py"),
        (("reduce", "--pytest", __file__), "add --force"),
        (("reduce", "-o", "small"), "-o small.pt2"),
        (("reduce", "-o", "nowhere/small.pt2"), "no folder"),
        (("bisect", "--test", "true", "--backend", "none"), "makes no .pte"),
        (("bisect", "--rtol", "-1"), "not a valid tolerance"),
    ],
)
def test_what_cannot_work_is_refused_before_any_lowering(cli, model, words, says):
    assert says in cli(*words, model, code=2).stderr
