"""Lowerings in child processes are part of the trace, or the trace says that they are missing."""

import inspect
import multiprocessing
import os
import shlex
import signal
import subprocess
import sys

import pytest
import torch
from torch import fx

import passviz


def relu_to_tanh(module):
    for node in module.graph.nodes:
        if node.target is torch.relu:
            node.target = torch.tanh
    module.recompile()


def lower(_=None):
    module = fx.symbolic_trace(lambda x: torch.relu(x) + 1)
    module(-torch.ones(2))
    relu_to_tanh(module)


def passes(trace):
    return [
        (step.name, step.status, trace.graphs[step.graph].name) for step in trace.children(None)
    ]


def gaps(trace):
    return [each.reason for each in trace.coverage if each.check == "recording"]


def test_a_pools_workers_are_checked_although_the_pool_terminates_them():
    with passviz.record(numerics=True) as recording:
        lower()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(lower, range(2))
    trace = recording.trace
    names = ["forward", "forward (2)", "forward (3)"]
    assert passes(trace) == [("relu_to_tanh", "changed", name) for name in names]
    blamed = [trace.steps[each.step - 1].graph for each in trace.findings if each.culprit]
    assert (sorted(blamed), gaps(trace)) == (sorted(trace.graphs), [])


def test_switches_reach_a_forked_child():
    with passviz.record(switches="relu_to_tanh:off") as recording:
        child = multiprocessing.get_context("fork").Process(target=lower)
        child.start()
        child.join()
    assert passes(recording.trace) == [("relu_to_tanh", "skipped", "forward")]


def test_a_child_that_is_killed_in_a_pass_leaves_a_gap():
    def killed(module):
        for node in module.graph.nodes:
            node.args = node.args
            os.kill(os.getpid(), signal.SIGKILL)

    with passviz.record(check=True) as recording:
        if (child := os.fork()) == 0:
            killed(fx.symbolic_trace(lambda x: x + 1))
        os.waitpid(child, 0)
    assert [step.name for step in recording.trace.steps] == ["killed"]
    assert ["killed" in reason for reason in gaps(recording.trace)] == [True]


def test_a_child_sees_the_environment_and_the_sitecustomize_that_it_would_have(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customized')")
    command = [sys.executable, "-c", "import os, sys; print(sorted(os.environ.items()), sys.path)"]

    def printed():
        own = {"PYTHONPATH": str(tmp_path)}
        return [subprocess.check_output(command, env=env, text=True) for env in (None, {}, own)]

    plain = printed()
    with passviz.record() as recording:
        assert printed() == plain
    assert "customized" in plain[2]
    assert (list(recording.trace.steps), gaps(recording.trace)) == ([], [])


def test_a_child_that_cannot_be_reached_leaves_a_gap():
    with passviz.record() as recording:
        subprocess.run([sys.executable, "-I", "-c", "pass"], check=True)
    assert ["-I" in reason for reason in gaps(recording.trace)] == [True]


@pytest.mark.parametrize(
    "start",
    [
        lambda words: subprocess.run(words, close_fds=False),
        lambda words: os.system(shlex.join(words)),
        lambda words: os.spawnv(os.P_WAIT, words[0], words),
        lambda words: os.waitpid(os.posix_spawn(words[0], words, {}), 0),
    ],
)
def test_every_way_to_start_python_reaches_the_child(start, capfd):
    with passviz.record():
        start([sys.executable, "-c", "import sys; print('passviz' in sys.modules)"])
    assert capfd.readouterr().out == "True\n"


def test_the_tests_that_pytest_runs_in_other_processes_are_checked(tmp_path):
    pytest.importorskip("xdist")
    sources = map(inspect.getsource, (relu_to_tanh, lower))
    (tmp_path / "tuning.py").write_text("\n".join(["import torch; from torch import fx", *sources]))
    (tmp_path / "test_tuning.py").write_text("def test_it():\n import tuning; tuning.lower()")
    with passviz.record(numerics=True) as recording:
        command = [sys.executable, "-m", "pytest", "-n", "1", "-p", "no:cacheprovider"]
        subprocess.run(command, cwd=tmp_path, check=True)
    trace = recording.trace
    assert (passes(trace), gaps(trace)) == ([("relu_to_tanh", "changed", "forward")], [])
    assert [each.culprit for each in trace.findings if each.severity == "error"] == ["relu_to_tanh"]
