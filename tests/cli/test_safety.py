"""Commands leave the user's files alone, keep secrets out of what they write, and end cleanly."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import passviz
from passviz import load
from tests.processes import is_gone, wait_until

LOWERS = """
import os, random, shutil, sys, time
import numpy, torch
from torch.fx.passes.infra.pass_base import PassBase, PassResult

API_KEY = "SECRET-in-source"


class Swap(PassBase):
    def call(self, module):
        for node in module.graph.nodes:
            if node.target is torch.relu:
                node.target = torch.tanh
        module.recompile()
        return PassResult(module, True)


module = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(2, 2)))
Swap()(torch.fx.symbolic_trace(lambda x: torch.relu(x)))
"""


@pytest.fixture(autouse=True)
def warm(runner, monkeypatch):
    monkeypatch.setattr("passviz.cli.source.Recording", runner.start)


def script(code=""):
    Path("export.py").write_text(LOWERS + dedent(code))
    return "export.py"


def start(*words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-m", "passviz", *words], text=True, **pipes)


@pytest.mark.parametrize("command", ["record", "check", "size"])
@pytest.mark.parametrize("option", ["--output", "--fusion-result"])
def test_an_output_never_replaces_the_users_file(cli, command, option):
    Path("model.pte").write_text("the user's")
    said = cli(command, script(), option, "model.pte", code=2).stderr
    assert "--force" in said and "after --" in said
    assert Path("model.pte").read_text() == "the user's"


def test_an_output_replaces_its_own_kind_and_anything_under_force(cli):
    outputs = ("-o", "t.out", "--fusion-result", "f.out")
    for _ in range(2):
        cli("record", script(), *outputs)
    assert "is not a passviz trace" in cli("record", "export.py", "-o", "f.out", code=2).stderr
    cli("record", "export.py", "-o", "f.out", "--force")
    assert load("f.out").step("Swap").status == "changed"
    cli("record", "export.py", "-o", "export.py", "--force", code=2)


def test_the_python_api_never_replaces_the_users_file(tmp_path):
    (tmp_path / "notes").write_text("the user's")
    with (
        pytest.raises(passviz.InputError, match="already exists"),
        passviz.record(tmp_path / "notes"),
    ):
        pass
    assert (tmp_path / "notes").read_text() == "the user's"


def test_a_trace_holds_no_secret_and_runs_again_only_on_its_own_machine(cli, tmp_path, monkeypatch):
    code = """
        def upload(token, password):
            raise PermissionError(f"{token} may not write to {os.getcwd()}/private/out")
        print("got", sys.argv[1:])
        upload(sys.argv[2], password="SECRET-in-call")
    """
    cli("record", script(code), "-o", "t.passviz", "--", "--token", "SECRET-arg", code=1)
    cli("export", "t.passviz", "--step", "Swap", "-o", "picture.svg")
    cli("export", "t.passviz", "-o", "report.html")
    for name in ("t.passviz", "picture.svg", "report.html"):
        assert not re.search(f"SECRET|{tmp_path}|{sys.prefix}", Path(name).read_text())
    trace = load("t.passviz")
    assert "node.target = torch.tanh" in trace.sources["export.py"].text
    assert "<argument> may not write to private/out" in trace.outcome.message

    again = ("check", "t.passviz", "--numerics", "--yes")
    assert "got ['--token', 'SECRET-arg']" in cli(*again, code=1).stderr
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    assert "recorded on another machine" in cli(*again, code=2).stderr
    assert "Swap" in cli("steps", "t.passviz").stdout


def test_an_exit_after_a_finished_pass_is_not_blamed_on_it(cli):
    said = cli("steps", script("sys.exit(7)"), code=1).stderr
    assert "sys.exit(7)" in said and "Swap" not in said


def test_run_draws_fresh_numbers_and_a_later_run_repeats_them(cli):
    name = script("print('drew', random.random(), numpy.random.rand(), torch.rand(1).item())")
    runs = [start("run", "-o", f"{each}.passviz", name) for each in "ab"]
    first, second = (each.communicate()[0].split()[1:] for each in runs)
    assert len({*first, *second}) == 6
    again = cli("check", "a.passviz", "--numerics", "--yes", code=3).stderr
    assert f"drew {' '.join(first)}" in again


def test_run_keeps_its_trace_and_the_scripts_file_whatever_the_script_does_there(cli):
    os.mkdir("out")
    name = script("shutil.rmtree('out'); open('counts.json', 'w').write('mine'); os.chdir('/')")
    run = start("run", "-o", "out/t.passviz", "--fusion-result", "counts.json", name)
    assert "counts.json itself" in run.communicate()[1] and run.returncode == 0
    assert load("out/t.passviz").outcome.status == "done"
    assert Path("counts.json").read_text() == "mine"


def test_run_lets_a_script_save_and_load_compiled_code(cli):
    code = """
        from torch._inductor import CompiledArtifact, standalone_compile
        from torch.fx.experimental.proxy_tensor import make_fx
        x, double = torch.ones(2), lambda x: (x * 2,)
        compiled = standalone_compile(make_fx(double)(x), [x], dynamic_shapes="from_example_inputs")
        for format in ("binary", "unpacked"):
            compiled.save(path=format, format=format)
            print(CompiledArtifact.load(path=format, format=format)(x)[0].tolist())
        torch.compile(double)(x)
        print(len(torch.compiler.save_cache_artifacts()[0]) > 0)
        with torch._dynamo.config.patch(enable_aot_compile=True):
            ahead = torch.compile(double, fullgraph=True).aot_compile(((x,), {}))
            ahead.save_compiled_function("f")
            print(torch.compiler.load_compiled_function(open("f", "rb"))(x)[0].tolist())
    """
    output, errors = start("run", script(code)).communicate()
    assert output.splitlines() == ["[2.0, 2.0]", "[2.0, 2.0]", "True", "[2.0, 2.0]"], errors


def waiting_script(shared_folder, before_any_pass=False):
    """Writes a script that goes to sleep, and gives what waits for that and returns its pid."""
    mark = shared_folder / "pid"
    sleep = f"import os, time\nopen('{mark}', 'w').write(str(os.getpid()))\ntime.sleep(600)\n"
    Path("export.py").write_text(sleep if before_any_pass else LOWERS + sleep)

    def asleep():
        wait_until(lambda: mark.exists() and mark.read_text())
        return int(mark.read_text())

    return asleep


@pytest.mark.parametrize("command", ["record", "run"])
def test_sigterm_stops_a_recording_and_keeps_its_steps(cli, shared_folder, command):
    asleep = waiting_script(shared_folder)
    process = start(command, "export.py")
    asleep()
    process.terminate()
    process.communicate()
    trace = load("export.passviz")
    assert (trace.outcome.stopped_by, trace.step("Swap").status) == ("user", "changed")
    assert process.returncode == (143 if command == "run" else 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_early_interruption_keeps_the_earlier_trace(cli, story, shared_folder, number):
    asleep, earlier = waiting_script(shared_folder, before_any_pass=True), Path(story).read_bytes()
    process = start("record", "export.py", "-o", str(story))
    asleep()
    process.send_signal(number)
    process.communicate()
    assert process.returncode != 0 and Path(story).read_bytes() == earlier


def test_killing_run_ends_the_script(cli, shared_folder):
    asleep = waiting_script(shared_folder, before_any_pass=True)
    with start("run", "export.py") as process:
        pid = asleep()
        process.kill()
    wait_until(lambda: is_gone(pid))
