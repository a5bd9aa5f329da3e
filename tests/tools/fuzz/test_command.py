"""`passviz fuzz` on scripts. The manual's demo covers an ExecuTorch pass on a saved model."""

import json
import runpy
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from passviz.interpret.isolation import isolated
from passviz.tools.fuzz import command
from tests.cli.conftest import cli  # noqa: F401

SCRIPT = """\
import os
import torch
from torch import fx, nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.secret_name = nn.Parameter(torch.full((64,), 0.123456) + torch.arange(64) / 1e6)

    def forward(self, x):
        return torch.sub(x.sin(), self.secret_name).cos()


def sub_to_add(module):
    for node in module.graph.find_nodes(op="call_function", target=torch.sub):
        if len(node.args) > 5:
            continue
        if not isinstance(node.args[1], fx.Node):
            continue
        with module.graph.inserting_before(node):
            negated = module.graph.call_function(torch.neg, node.args[1:])
        node.target, node.args = torch.add, (node.args[0], negated)
        node.kwargs = {}  # the fault
    module.recompile()


def idle(module):
    for node in module.graph.find_nodes(op="call_function", target=torch.erf):
        module.graph.erase_node(node)


if __name__ == "__main__":
    traced = fx.symbolic_trace(Net())
    traced(torch.randn(3, 64))
    idle(traced)
    sub_to_add(traced)
    open("deployed.txt", "w").close()
"""
PATTERN = """\
import torch
from torch._inductor.pattern_matcher import (
    CallFunction, KeywordArg, PatternMatcherPass, register_graph_pattern,
)

aten, mine = torch.ops.aten, PatternMatcherPass()


@register_graph_pattern(
    CallFunction(aten.pow.Tensor_Scalar, KeywordArg("x"), KeywordArg("n")), pass_dict=mine
)
def square(match, x, n):
    if abs(n) == 2 and x.meta["val"].is_floating_point():  # the fault
        match.replace_by_example(lambda x: x * x, [x])


if __name__ == "__main__":
    options = {"post_grad_custom_pre_pass": mine.apply, "fallback_by_default": True}
    torch.compile(lambda x: (x.sin() ** 2).cos(), options=options)(torch.randn(3, 4))
"""
FAULT = "node.kwargs = {}  # the fault"


@pytest.fixture
def fuzz(cli, runner, monkeypatch):  # noqa: F811
    monkeypatch.setattr("passviz.cli.trials.Runner", lambda: nullcontext(runner))

    def fuzz(script, target, *words, code, variants=200):
        Path("my_script.py").write_text(script)
        common = "--target", target, "--variants", variants, "--jobs", 1
        return cli("fuzz", "my_script.py", *common, *words, code=code)

    return fuzz


def fails(test):
    """Run a generated test in a fork in which passviz cannot be imported."""

    def run():
        sys.modules.update({name: None for name in sys.modules if "passviz" in name})
        sys.dont_write_bytecode = True
        names = runpy.run_path(test)
        try:
            next(names[name] for name in names if name.startswith("test_"))()
        except AssertionError:
            return True
        return False

    return isolated(run, 300)


def test_a_fault_gets_a_test_that_passes_once_it_is_fixed(fuzz):
    Path("out").mkdir()
    Path("out/test_sub_to_add_1.py").write_text("mine")
    printed = fuzz(SCRIPT, "sub_to_add", "-o", "out", code=1).stdout
    assert "It differs from the healthy seed in that the sub has alpha=" in printed
    assert "Found 1 fault" in printed
    written = sorted(str(each) for each in Path().rglob("*.*"))
    test, model = "out/test_sub_to_add_2.py", "out/sub_to_add_2.pt2"
    assert written == ["my_script.py", model, "out/test_sub_to_add_1.py", test]
    assert Path("out/test_sub_to_add_1.py").read_text() == "mine"

    (weight,) = torch.export.load(model).state_dict.values()
    assert weight.std() > 1e-3 and "secret" not in Path(test).read_text()
    assert fails(test)
    Path("my_script.py").write_text(SCRIPT.replace(FAULT, ""))
    assert not fails(test)


def test_a_correct_pass_gets_the_same_account_of_what_was_tried_each_time(fuzz):
    fixed = SCRIPT.replace(FAULT, "")
    first, second = (fuzz(fixed, "sub_to_add", code=0, variants=150).stdout for _ in range(2))
    assert first.splitlines()[:-1] == second.splitlines()[:-1]
    assert "of 150 variants of 1 seed" in first
    assert "never taken:\n    my_script.py:17  len(node.args) > 5  never true\nFound no" in first
    assert not Path("fuzz-findings").exists()


def test_a_variant_that_kills_its_process_is_a_fault_and_the_search_goes_on(fuzz):
    deadly = SCRIPT.replace(FAULT, "node.kwargs.get('alpha') == 2 and os.abort()")
    printed = fuzz(deadly, "sub_to_add", code=1, variants=300).stdout
    assert "sub_to_add ends the process with signal 6" in printed
    assert "the sub has alpha=2 instead of 1" in printed and "of 300 variants" in printed


def test_ctrl_c_reports_what_was_found(fuzz, monkeypatch):
    def impatient(totals):
        if totals.found:
            raise KeyboardInterrupt
        return ""

    monkeypatch.setattr(command, "progress_text", impatient)
    assert "the sub has alpha=" in fuzz(SCRIPT, "sub_to_add", code=130, variants=10**6).stdout
    assert Path("fuzz-findings/test_sub_to_add_1.py").exists()


def test_a_pass_that_never_fires_is_inconclusive_and_a_typo_is_an_error(fuzz):
    assert "`passviz why SOURCE NODE --by idle`" in fuzz(SCRIPT, "idle", code=3).stdout
    assert "Did you mean sub_to_add" in fuzz(SCRIPT, "sub_to_ad", code=2).stderr
    assert "is a file" in fuzz(SCRIPT, "idle", "-o", "my_script.py", code=2).stderr


def test_a_users_inductor_pattern(fuzz):
    document = json.loads(fuzz(PATTERN, "square", "--json", code=1, variants=300).stdout)
    assert document["variants"] == 300 > document["rewritten"] > 0 and document["seconds"]
    (fault,) = document["faults"]
    assert (fault["kind"], fault["pattern"]) == ("numerics", "square")
    assert fault["changes"] == ["the pow has exponent=-2 instead of 2"]
    assert Path(fault["model"]).exists()
    assert "from my_script import mine, square" in Path(fault["test"]).read_text()
