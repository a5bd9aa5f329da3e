"""Every command on a user's own script, which it may run many times and must never harm."""

import json
import os
import sys
import textwrap
from contextlib import nullcontext
from pathlib import Path

import pytest

from passviz import load
from passviz.protocol.request import Request
from passviz.session.recipes import arguments
from passviz.session.recording import DIFFERS
from passviz.session.watch import FileWatch
from passviz.trace import Recipe
from tests.cli.scripts import PLAIN_FX, TWO_METHODS


@pytest.fixture(autouse=True)
def warm(runner, monkeypatch):
    monkeypatch.setattr("passviz.cli.source.Recording", runner.start)
    for module in ("tools.check.command", "cli.trials", "tools.why.command"):
        monkeypatch.setattr(f"passviz.{module}.Runner", lambda: nullcontext(runner))


def script(*parts, name="export.py"):
    Path(name).write_text("".join(map(textwrap.dedent, parts)))
    return name


def errors(document):
    found = (f for f in document["findings"] if f["severity"] == "error")
    return [(f["kind"], f["pass"], f["method"]) for f in found]


def request(*words, **fields):
    return Request(Recipe(script=words, backend="", directory=os.getcwd()), **fields)


def test_check_and_bisect_name_the_pass_and_its_method_and_leave_the_program(cli):
    Path("mine.bin").write_text("the user's own")
    given = (script(TWO_METHODS), "--json", "--", "mine.bin")
    checked = cli.json("check", "--numerics", "-o", "t.passviz", *given[:1], code=1)
    assert errors(checked) == [("numerics", "SubToAdd", "score")]
    assert not checked["unchecked"]
    trace = load("t.passviz")
    assert [g.name for g in trace.graphs.values() if g.kind == "method"] == ["embed", "score"]
    assert trace.outcome.program_size > 1000
    assert errors(cli.json("check", "t.passviz", "--method", "embed")) == []
    assert "Did you mean score" in cli("check", "t.passviz", "--method", "scor", code=2).stderr
    methods = {
        step["method"] for step in cli.json("steps", "t.passviz", "--method", "score")["steps"]
    }
    assert methods == {"score", None}

    found = json.loads(cli("bisect", *given, code=1).stdout)
    assert (found["pass"], found["method"], found["switch"]) == (
        "SubToAdd",
        "score",
        "SubToAdd:off",
    )
    assert sorted(os.listdir()) == ["export.py", "mine.bin", "t.passviz"]
    assert Path("mine.bin").read_text() == "the user's own"


def test_a_switch_resumes_from_a_checkpoint_and_gives_a_fresh_runs_program(
    cli, runner, shared_folder
):
    starts = shared_folder / "starts.txt"
    counted = f"\nopen({str(starts)!r}, 'a').write('x')\nexamples ="
    plain = request(script(TWO_METHODS.replace("\nexamples =", counted)))
    off = plain.without(["FuseActivationPass", "SubToAdd"])
    traces = []
    for each in (plain, off, Request(off.recipe, afresh=True)):
        with runner.start(each) as recording:
            traces.append(recording.wait())
        assert not recording.differs
    assert starts.read_text() == "xx"
    first, resumed, fresh = (trace.outcome.program_sha256 for trace in traces)
    assert first != resumed == fresh


@pytest.mark.parametrize(
    "calls",
    [
        "prune(module)(torch.ones(2))",
        "module(torch.ones(2)); prune(module)",
        "fx.Interpreter(prune(module)).run(torch.ones(2))",
        "prune(module)(x=torch.ones(2))",
    ],
)
def test_a_plain_fx_pass_is_checked_on_the_calls_that_the_script_makes(cli, calls):
    name = script(PLAIN_FX, calls, "\nimport sys; assert 'executorch' not in sys.modules")
    assert errors(cli.json("check", name, "--numerics", code=1)) == [
        ("numerics", "prune", "forward")
    ]


def test_a_graph_that_is_never_called_is_not_checked_unless_it_gets_inputs(cli):
    import torch

    name = script(PLAIN_FX, "prune(module)")
    assert "never called" in cli.json("check", name, "--numerics", code=3)["unchecked"][0]
    torch.save((torch.ones(2),), "good.pt")
    torch.save((torch.ones(2), 3), "bad.pt")
    assert errors(cli.json("check", name, "--inputs", "good.pt", code=1))[0][1] == "prune"
    assert "holds 2 inputs" in cli("check", name, "--inputs", "bad.pt", code=2).stderr


def test_a_test_suite_is_bisected_as_a_module(cli):
    script(PLAIN_FX, name="tidy.py")
    test = """
        import torch, tidy
        def test_shift():
            assert tidy.prune(tidy.module)(torch.ones(1)).item() == 3
        def test_other():
            raise SystemError
    """
    script(test, name="test_tidy.py")
    result = cli("bisect", "-m", "pytest", "--", "test_tidy.py", "-k", "shift", code=1)
    assert "--switch prune:off was tried" in result.stdout


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("import torch\nundefined", "ended before any pass ran. NameError: name 'undefined'"),
        ("import torch, sys\nsys.exit(3)", "called sys.exit(3). (export.py:2)"),
        ("import torch\ninput('Go on?')", "asks for input (export.py:2)"),
        ("import torch\nprint('hello')", "lowered nothing"),
        ("def (", "SyntaxError"),
    ],
)
def test_a_script_that_comes_to_no_pass_gets_a_message(cli, text, said):
    assert said in cli("steps", script(text), code=2).stderr


def test_options_that_are_not_for_a_script_say_where_its_own_go(cli):
    name = script(PLAIN_FX)
    assert "after --" in cli("steps", name, "--size", "3", code=2).stderr
    assert "after --" in cli("steps", name, "--backend", "portable", code=2).stderr
    assert "no module 'nowhere'" in cli("steps", "-m", "nowhere", code=2).stderr
    recipe = Recipe(script=("-m", "pkg", "-k", "x"), option_switches={"A": False})
    assert arguments(recipe) == ["-m", "pkg", "--switch", "A:off", "--", "-k", "x"]


def test_a_scripts_trace_runs_again_only_after_a_yes(cli, monkeypatch, shared_folder):
    ran = shared_folder / "ran.txt"
    name = script(PLAIN_FX, f"prune(module)(torch.ones(2)); open({str(ran)!r}, 'a').write('x')")
    cli("record", name)
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    for words in (["check", "--numerics"], ["bisect"], ["reduce", "-o", "r.pt2"], ["debug"]):
        refusal = cli(*words, "../export.passviz", code=2).stderr
        assert "export.py" in refusal and "--yes" in refusal
    assert ran.read_text() == "x"
    assert errors(cli.json("check", "../export.passviz", "--numerics", "--yes", code=1))


STUBBORN = """
    import time
    def spin(module):
        module.recompile()
        while {in_pass}:
            time.sleep(0.01)
    while True:
        try:
            spin(module)
            time.sleep(60)
        except BaseException:
            print("caught it")
"""


@pytest.mark.parametrize("in_pass", [True, False])
def test_a_script_that_catches_everything_is_still_stopped(cli, runner, in_pass):
    name = script(PLAIN_FX, STUBBORN.format(in_pass=in_pass))
    with runner.start(request(name)) as recording:
        trace = recording.wait(lambda so_far: so_far and so_far.steps and recording.stop())
        assert "caught it" not in recording.log_path.read_text()
    assert (trace.outcome.stopped_by, recording.died) == ("user", False)
    assert trace.step("spin").finished


@pytest.mark.parametrize(("draw", "differs"), [("torch.rand(1).item()", 0), ("time.time()", 1)])
def test_runs_are_seeded_and_one_that_still_differs_says_so(cli, runner, draw, differs):
    text = f"import random, time\nk = {draw} + random.random()\n"
    asked = request(
        script(PLAIN_FX, text, "prune(fx.symbolic_trace(lambda x: x + k))"), afresh=True
    )
    for _ in range(2):
        with runner.start(asked) as recording:
            trace = recording.wait()
    assert trace.notes.count(DIFFERS) == differs


def test_the_environment_that_a_script_sets_comes_before_torch(cli):
    first = "import sys\nassert 'torch' not in sys.modules\n"
    assert (
        cli.json("steps", script(first, PLAIN_FX, "prune(module)"))["steps"][0]["name"] == "prune"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="checkpoints are for Linux")
def test_a_script_that_cannot_be_forked_says_that_it_runs_from_the_start(cli):
    busy = "import time\nlog = open('log.txt', 'w')\nwhile time.process_time() < 0.6: pass\n"
    said = cli("steps", script(PLAIN_FX, busy, "prune(module)")).stderr
    assert "again from the start, since it holds log.txt open" in said


def test_watching_covers_the_modules_that_a_script_loads(cli):
    script(PLAIN_FX, name="helpers.py")
    cli("record", script("import torch, helpers\nhelpers.prune(helpers.module)"))
    trace = load("export.passviz")
    watch = FileWatch(trace.recipe)
    watch.include(trace)
    assert not watch.saved()
    script(PLAIN_FX, "# edited", name="helpers.py")
    assert [watch.saved(), watch.saved()] == [False, True]


def test_an_executor_that_is_left_open_does_its_work_and_holds_nothing_up(cli, record):
    pool = """
    from concurrent.futures import ThreadPoolExecutor
    from torch.fx.passes.infra.pass_base import PassBase
    import time, torch

    class Late(PassBase):
        def call(self, module):
            pass

    pool, traced = ThreadPoolExecutor(), torch.fx.symbolic_trace(lambda x: x + 1)
    pool.submit(lambda: (time.sleep(0.5), Late()(traced)))
    """
    trace = record(request(script(pool)).recipe, timeout=120)
    assert (trace.outcome.status, [step.name for step in trace.steps]) == ("done", ["Late"])
