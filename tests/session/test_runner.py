"""A run that resumes from a checkpoint is the run that a fresh worker would have made."""

import os
import re
import signal
import sys
import time

import pytest
from msgspec.structs import replace
from torch import nn

from passviz import samples
from passviz.protocol.request import Request
from passviz.session.recording import Recording
from passviz.session.runner import Runner
from passviz.session.terminal import Terminal
from passviz.trace import Recipe
from tests.models import exported, saved
from tests.processes import is_gone, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="checkpoints need Linux")

# Each pass works for long enough that a checkpoint is due before the next.
PASSES = """
import os, pathlib, time

def log(name):
    with open(pathlib.Path(__file__).with_name("ran.txt"), "a") as file:
        print(name, file=file)
    print(name, "says hello")
    until = time.process_time() + 0.6
    while time.process_time() < until:
        pass

def first(module): log("first")
def second(module): log("second")
PASSES = [first, second]
"""


def timeless(recording):
    """The trace file, byte for byte, but for how long things took."""
    recording.wait()
    seconds = r'("seconds":|"row":\[\d+,\w+,|"c":")[-\da-f.]+'  # and checksums, which cover them
    return re.sub(seconds, r"\1", recording.path.read_text()).splitlines()


def switched(recipe, **switches):
    return Request(replace(recipe, option_switches=switches))


@pytest.fixture
def runner():
    """Not the shared one, whose budget other tests' checkpoints may have used up."""
    with Runner() as own:
        yield own


@pytest.fixture
def tmp_path(shared_folder):
    """These passes and scripts talk to the test through files, so their writes must be real."""
    return shared_folder


@pytest.fixture
def logged(tmp_path):
    """A recipe whose passes log that they ran."""
    (tmp_path / "logged.py").write_text(PASSES)
    model = saved(exported(nn.ReLU(), 2), tmp_path / "model.pt2")
    return Recipe(model=model, backend="none", passes=(f"{tmp_path}/logged.py:PASSES",))


def passes_run(runner, request, folder):
    (folder / "ran.txt").write_text("")
    with runner.start(request) as recording:
        assert recording.wait().outcome.status == "done"
    return (folder / "ran.txt").read_text().split()


def test_a_resumed_run_equals_a_cold_one_and_on_again_gives_the_first(runner):
    recipe = samples.recipe("convnet")
    off = switched(recipe, FuseBatchNormPass=False)
    with runner.start(Request(recipe)) as recording:
        first = timeless(recording)
    with runner.start(off) as resumed, Recording(off) as cold:
        assert timeless(resumed) == timeless(cold) != first
        assert resumed.resumed and not cold.resumed
    with runner.start(Request(recipe)) as again:
        assert timeless(again) == first


def test_only_the_work_from_the_switched_pass_on_is_done_again(runner, logged, tmp_path):
    assert passes_run(runner, Request(logged), tmp_path) == ["first", "second"]
    with runner.start(switched(logged, second=False)) as recording:
        recording.wait()
        assert (tmp_path / "ran.txt").read_text().split() == ["first", "second"]
        assert recording.log_path.read_text().count("says hello") == 1
    assert passes_run(runner, switched(logged, first=False), tmp_path) == ["second"]


def test_an_edited_pass_or_model_is_never_stale(runner, logged, tmp_path):
    passes_run(runner, Request(logged), tmp_path)
    (tmp_path / "logged.py").write_text(PASSES.replace('log("first")', 'log("fixed")'))
    assert passes_run(runner, Request(logged), tmp_path) == ["fixed", "second"]

    saved(exported(nn.Tanh(), 2), tmp_path / "model.pt2")
    assert passes_run(runner, Request(logged), tmp_path) == ["fixed", "second"]


def test_an_edited_data_file_of_a_pass_is_never_stale(runner, logged, tmp_path):
    reading = PASSES.replace('log("first")', f"log(open('{tmp_path}/name.txt').read())")
    (tmp_path / "logged.py").write_text(reading)
    for name in ("old", "new"):
        (tmp_path / "name.txt").write_text(name)
        assert passes_run(runner, Request(logged), tmp_path) == [name, "second"]


def test_other_probes_start_from_the_beginning(runner, logged, tmp_path):
    passes_run(runner, Request(logged), tmp_path)
    assert passes_run(runner, Request(logged, check=True), tmp_path) == ["first", "second"]


def test_no_checkpoint_is_left_while_a_pass_has_threads(runner, logged, tmp_path):
    thread = "import threading; threading.Thread(target=time.sleep, args=(600,)).start()"
    (tmp_path / "logged.py").write_text(f"{PASSES}\n{thread}")
    passes_run(runner, Request(logged), tmp_path)
    assert passes_run(runner, switched(logged, second=False), tmp_path) == ["first"]


def test_checkpoints_keep_to_their_budget_and_the_dearest_stays(logged, tmp_path):
    with Runner(budget=1 << 40) as runner:
        passes_run(runner, Request(logged), tmp_path)
        checkpoints = runner.checkpoints
        before = checkpoints.parked()
        checkpoints.trim()
        assert checkpoints.parked() == before

        checkpoints.budget = checkpoints.memory() - (1 << 20)
        checkpoints.trim()
        left = checkpoints.parked()
        wait_until(lambda: all(is_gone(before[path].pid) for path in before.keys() - left.keys()))
        assert checkpoints.memory() <= checkpoints.budget
        assert len(left) == len(before) - 1
        assert "executorch" in [each.holds for each in left.values()]


def test_a_full_budget_is_trimmed_however_much_the_last_trim_cost(logged, tmp_path, monkeypatch):
    monkeypatch.setattr("passviz.session.checkpoints._TRIM_SHARE", 1e-9)
    with Runner(budget=1 << 40) as runner:
        passes_run(runner, Request(logged), tmp_path)
        checkpoints = runner.checkpoints
        checkpoints.budget = checkpoints.memory()
        passes_run(runner, Request(logged, check=True), tmp_path)
        wait_until(lambda: checkpoints.memory() <= checkpoints.budget)


GROWS = """
import time, torch

held = []

def grow(module):
    module.recompile()
    held[:] = [*held[-{kept}:], torch.ones(25 << 20)]  # 100 MiB
    until = time.process_time() + 0.25
    while time.process_time() < until:
        pass

module = torch.fx.symbolic_trace(torch.nn.ReLU())
for _ in range(8):
    grow(module)
"""


@pytest.mark.parametrize("kept", [1, 8])
def test_checkpoints_of_a_heavy_run_never_pass_the_budget_and_are_not_all_lost(tmp_path, kept):
    (tmp_path / "grows.py").write_text(GROWS.format(kept=kept))
    request = Request(Recipe(script=(str(tmp_path / "grows.py"),), backend=""))
    with Runner(budget=900 << 20) as runner, runner.start(request) as recording:
        peaks = []
        trace = recording.wait(lambda _: peaks.append(runner.checkpoints.memory()))
        assert max(*peaks, runner.checkpoints.memory()) <= 900 << 20
        runner.checkpoints.trim(room=0.2)
        assert {each.holds for each in runner.checkpoints.parked().values()} == {
            "torch",
            "lowering",
        }
        assert any("900 MiB that checkpoints may" in text for text in trace.notes) == (kept == 8)


def test_a_long_tmpdir_has_checkpoints_too(tmp_path, tmp_path_factory, monkeypatch):
    deep = tmp_path_factory.mktemp("long") / ("d" * 150)
    deep.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(deep))
    (tmp_path / "short.py").write_text(GROWS.format(kept=1).replace("range(8)", "range(1)"))
    request = Request(Recipe(script=(str(tmp_path / "short.py"),), backend=""))
    with Runner() as runner, Terminal():
        for resumed in (False, True):
            with runner.start(request) as recording:
                assert recording.wait().outcome.status == "done"
                assert recording.resumed == resumed


def test_without_forks_a_switch_runs_from_the_start_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSVIZ_NO_FORK", "1")
    (tmp_path / "short.py").write_text(GROWS.format(kept=1).replace("range(8)", "range(1)"))
    request = Request(Recipe(script=(str(tmp_path / "short.py"),), backend=""))
    with Runner() as runner:
        with runner.start(request) as recording:
            assert not recording.wait().notes
        with runner.start(request.without(["grow"])) as recording:
            trace = recording.wait()
        assert trace.step("grow").status == "skipped" and not recording.resumed
        assert "from the start" in trace.notes[0] and runner.checkpoints is None


def test_checkpoints_may_die_and_end_with_the_runner(logged, tmp_path):
    with Runner(budget=1 << 40) as runner:
        passes_run(runner, Request(logged), tmp_path)
        parked = list(runner.checkpoints.parked().values())
        killed = [each.pid for each in parked if each.holds == "lowering"]
        assert 0 < len(killed) < len(parked)
        for pid in killed:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: all(map(is_gone, killed)))
        assert passes_run(runner, switched(logged, second=False), tmp_path) == ["first"]
    wait_until(lambda: all(is_gone(each.pid) for each in parked))


def test_a_runs_exit_is_still_reported_after_its_checkpoint_has_gone(tmp_path):
    script, gate = tmp_path / "dies.py", tmp_path / "gate"
    script.write_text(
        "import os, time, torch\n"
        f"while not os.path.exists({str(gate)!r}): time.sleep(0.01)\n"
        "os.kill(os.getpid(), 11)"
    )
    request = Request(Recipe(script=(str(script),), backend=""))
    with Runner() as runner:
        for resumed in (False, True):
            with runner.start(request) as recording:
                while recording.trace is None or not runner.checkpoints.parked():
                    recording.poll()
                    time.sleep(0.01)
                if resumed:
                    runner.checkpoints.budget = 0
                    runner.checkpoints.trim()
                    gate.touch()
                    assert recording.resumed and not runner.checkpoints.parked()
                    assert "died of signal 11" in recording.wait().outcome.message
