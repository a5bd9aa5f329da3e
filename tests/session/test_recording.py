"""However a worker ends, the user is told how, and keeps the trace so far."""

import os
import signal
import subprocess
import sys
from textwrap import dedent, indent

import msgspec
import pytest
from msgspec.structs import replace

from passviz import samples
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.session import recording as recording_module
from passviz.trace import load
from tests.processes import is_gone, wait_until


def doing(folder, body):
    """The fixpoint sample, followed by a pass with this body."""
    imports = "import ctypes, os, resource, signal, subprocess, sys, threading, time\n"
    path = folder / "misbehaving.py"
    path.write_text(f"{imports}def misbehave(module):\n{indent(dedent(body), '    ')}\n")
    recipe = samples.recipe("fixpoint")
    return replace(recipe, passes=(*recipe.passes, f"{path}:misbehave"))


def changed_passes(trace):
    return [step.name for step in trace.steps if step.kind == "pass" and step.status == "changed"]


def test_the_header_names_the_versions(sample_trace):
    assert set(sample_trace("fixpoint").recipe.versions) >= {"torch", "executorch", "python"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ctypes.string_at(0)", "(Segmentation fault) during misbehave"),
        ("os.abort()", "misbehaving.py:3"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed during misbehave"),
        ("os._exit(0)", "exited with code 0 during misbehave"),
        ("sys.exit(2)", "sys.exit(2)"),
        ("input()", "EOFError"),
        ("bytearray(1 << 60)", "MemoryError"),
        (
            # A limit on file size fails a write just as a full disk does.
            "resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))",
            "Cannot write the trace",
        ),
    ],
)
def test_a_pass_that_ends_the_worker_leaves_the_steps_so_far(runner, tmp_path, body, message):
    with runner.start(Request(doing(tmp_path, body))) as recording:
        trace = recording.wait()
        assert load(recording.path).outcome == trace.outcome
    assert trace.outcome.status == "failed"
    assert message in trace.outcome.message
    assert "MergeReshapes" in changed_passes(trace)


def test_threads_and_programs_that_a_pass_leaves_running_are_ended(runner, tmp_path):
    body = """
        threading.Thread(target=time.sleep, args=(600,)).start()
        print("started", subprocess.Popen(["sleep", "600"]).pid)
        """
    with runner.start(Request(doing(tmp_path, body))) as recording:
        assert recording.wait().outcome.status == "done"
        pid = int(recording.log_path.read_text().rpartition("started")[2].split()[0])
    wait_until(lambda: is_gone(pid))


def test_a_pass_that_never_returns_can_be_stopped(runner, tmp_path):
    with runner.start(Request(doing(tmp_path, "print('asleep'); time.sleep(600)"))) as recording:
        wait_until(lambda: "asleep" in recording.log_path.read_text(), recording)
        recording.stop()
        trace = recording.wait()
    assert (trace.outcome.status, trace.outcome.message) == ("stopped", "It was interrupted.")
    assert not recording.died
    assert trace.steps[-1].name == "misbehave"


def test_ctrl_c_while_waiting_stops_the_lowering_and_keeps_its_trace(runner, tmp_path):
    body = f"time.sleep(0.5); os.kill({os.getpid()}, signal.SIGINT); time.sleep(600)"
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with runner.start(Request(doing(tmp_path, body))) as recording:
            assert recording.wait().outcome.status == "stopped"
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_timeout_ends_even_a_pass_that_ignores_it(record, tmp_path, monkeypatch):
    monkeypatch.setattr(recording_module, "_GRACE_SECONDS", 0.5)
    body = "signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)"
    outcome = record(doing(tmp_path, body), timeout=2).outcome
    assert (outcome.status, outcome.message) == (
        "stopped",
        "It ran for longer than --timeout, 2 s.",
    )


def test_endless_printing_does_not_fill_the_disk(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(recording_module, "_MAX_LOG_BYTES", 100_000)
    body = "while True: print('x' * 10_000); time.sleep(0.001)"
    with runner.start(Request(doing(tmp_path, body))) as recording:
        wait_until(lambda: "dropped" in recording.log_path.read_text(), recording)


def test_bad_input_is_a_problem_and_no_trace(runner):
    with runner.start(Request(replace(samples.recipe("fixpoint"), backend="xnpack"))) as recording:
        with pytest.raises(InputError, match="Did you mean xnnpack"):
            recording.wait()
        assert recording.trace is None


def test_a_program_that_cannot_be_saved_costs_no_trace(record, tmp_path):
    trace = record(samples.recipe("wrong-numbers"), program=str(tmp_path / "absent" / "a.pte"))
    assert trace.outcome.status == "failed"
    assert "Cannot write" in trace.outcome.message
    assert "DropClones" in changed_passes(trace)


VIEWER = """
import sys, time, msgspec
sys.path.remove("")
from passviz.session.runner import Runner
from passviz.protocol.request import Request

runner = Runner()
recording = runner.start(msgspec.json.decode(sys.argv[1], type=Request))
while "asleep" not in recording.log_path.read_text() and not recording.done:
    recording.poll()
    time.sleep(0.05)
worker = recording.log_path.read_text().rpartition("asleep")[2].split()[0]
print(worker, *(each.pid for each in runner.checkpoints.parked().values()), flush=True)
time.sleep(600)
"""


def test_nothing_outlives_a_killed_viewer_and_its_folder_shadows_no_import(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    for name in ("torch", "sympy", "runpy"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported by accident')")
    recipe = doing(tmp_path, "print('asleep', os.getpid()); time.sleep(600)")
    request = msgspec.json.encode(Request(replace(recipe, directory=str(tmp_path))))
    with subprocess.Popen(
        [sys.executable, "-c", VIEWER, request],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
    ) as viewer:
        pids = viewer.stdout.readline().split()
        viewer.kill()
    assert pids
    wait_until(lambda: all(is_gone(int(pid)) for pid in pids))
    assert not list(scratch.glob("passviz-*"))
