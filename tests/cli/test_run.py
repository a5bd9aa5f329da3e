"""`passviz run` records a program that knows nothing of it, and leaves the program as it was."""

import subprocess
import sys

from passviz.trace import load

EXPORT = """
import os, sys
os.environ["OMP_NUM_THREADS"] = "1"
import torch
from executorch.exir import to_edge

module = torch.fx.symbolic_trace(lambda x: torch.relu(x))

def relu_to_tanh(gm):
    for node in gm.graph.nodes:
        if node.target is torch.relu:
            node.target = torch.tanh
    gm.recompile()

relu_to_tanh(module)
program = to_edge(torch.export.export(module, (torch.ones(2),))).to_executorch()
with open(sys.argv[1], "wb") as file:
    file.write(program.buffer)
print(module.code, sys.argv[2:], __name__, torch.get_num_threads(), input())
sys.exit(7)
"""
TESTS = """
import torch
from torch.fx.passes.infra.pass_base import PassBase

class Checks(PassBase):
    def call(self, gm):
        for node in gm.graph.nodes:
            assert node.op
            node.meta["seen"] = True

def test_one():
    Checks()(torch.fx.symbolic_trace(lambda x: x + 1))
"""


def start(folder, *words):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, *words], cwd=folder, text=True, **pipes)


def finish(process):
    output, errors = process.communicate("typed\n")
    return process.returncode, output, errors


def passviz_run(folder, *words):
    return finish(start(folder, "-m", "passviz", "run", *words))


def test_a_script_gives_the_same_output_code_and_files(tmp_path):
    (tmp_path / "export.py").write_text(EXPORT)
    plain = start(tmp_path, "export.py", "plain.pte", "-o", "--help")
    code, output, _ = passviz_run(tmp_path, "export.py", "recorded.pte", "-o", "--help")
    assert (code, output) == finish(plain)[:2]
    assert code == 7
    assert (tmp_path / "recorded.pte").read_bytes() == (tmp_path / "plain.pte").read_bytes()
    trace = load(tmp_path / "export.passviz")
    names = [step.name for step in trace.children(None)]
    assert (names, len(trace.graphs)) == (["relu_to_tanh", "export", "to_edge", "to_executorch"], 1)


def test_pytest_runs_and_a_pass_that_it_rewrote_keeps_its_edits(tmp_path):
    (tmp_path / "test_mine.py").write_text(TESTS)
    code, output, _ = passviz_run(tmp_path, "-o", "t.passviz", "-m", "pytest", "-q")
    assert (code, "1 passed" in output) == (0, True)
    step = load(tmp_path / "t.passviz").steps[0]
    assert (step.name, step.status) == ("Checks", "changed")
    assert "unknown" in step.notes[0]


def test_a_traceback_is_the_scripts_own_and_an_earlier_trace_survives(tmp_path):
    (tmp_path / "bad.py").write_text("def fail():\n    raise ValueError('no')\nfail()\n")
    (tmp_path / "bad.passviz").write_text('{"passviz":2}')
    code, _, errors = passviz_run(tmp_path, "bad.py")
    plain_code, _, traceback = finish(start(tmp_path, "bad.py"))
    assert (code, errors[: len(traceback)]) == (plain_code, traceback)
    assert "No pass ran" in errors
    assert (tmp_path / "bad.passviz").read_text() == '{"passviz":2}'


def test_a_missing_program_is_bad_input(tmp_path):
    for words in ["absent.py"], ["-m", "absent"]:
        code, _, errors = passviz_run(tmp_path, *words)
        assert (code, "There is no" in errors) == (2, True)


def test_a_mistyped_switch_is_an_error_and_the_trace_is_kept(tmp_path):
    (tmp_path / "passes.py").write_text(TESTS + "test_one()")
    code, _, errors = passviz_run(tmp_path, "--switch", "Check:off", "passes.py")
    assert code == 2
    assert "Did you mean Checks?" in errors
    assert load(tmp_path / "passes.passviz").step("Checks").status == "changed"
