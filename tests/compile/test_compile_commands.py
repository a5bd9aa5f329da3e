"""The commands, on a script that calls `torch.compile` and under `--backend inductor`."""

import json
import os
import subprocess
import sys

import pytest
import torch
from click.testing import CliRunner

from passviz.cli import main
from passviz.errors import InputError
from passviz.tools.why.lookup import find_cases
from passviz.trace import Recipe

SCRIPT = """
import torch
from torch._inductor import pattern_matcher as pm

aten, mine = torch.ops.aten, pm.PatternMatcherPass("mine")

@pm.register_graph_pattern(pm.CallFunctionVarArgs(aten.exp.default), pass_dict=mine)
def fast_exp(match, x):
    match.output_node().target = aten.exp2.default

@pm.register_graph_pattern(pm.CallFunctionVarArgs(aten.exp.default), pass_dict=mine)
def faster_exp(match, x):
    if match.output_node().target is aten.exp.default:
        match.output_node().target = aten.expm1.default

def model(x):
    return x.sin().exp()

options = {"post_grad_custom_post_pass": mine.apply, "fallback_by_default": True}
torch.compile(model, options=options)(torch.ones(3))
"""


def passviz(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("compile") / "serve.py"
    path.write_text(SCRIPT)
    return path


def test_check_names_the_pattern_and_the_other_commands_read_its_trace(script, tmp_path):
    trace = tmp_path / "serve.passviz"
    checked = passviz("check", script, "--numerics", "--json", "-o", trace)
    (found,) = json.loads(checked.stdout)["findings"]
    assert (checked.exit_code, found["pass"], found["pattern"]) == (1, "mine", "fast_exp")
    assert found["method"] == "0/0 forward"
    blamed = passviz("blame", trace, "exp", "--step", "mine").output
    assert "serve.py:9" in blamed
    assert "return x.sin().exp()" in blamed
    assert passviz("export", trace, "-o", tmp_path / "report.html").exit_code == 0


def test_bisect_switches_off_the_pattern_and_the_sibling_that_steps_in(script):
    found = json.loads(passviz("bisect", script, "--json").stdout)
    assert (found["pass"], found["pattern"], found["rewrite"]) == ("mine", "fast_exp", True)
    assert found["switch"] == "fast_exp:off;faster_exp:off"


class Scale(torch.nn.Module):
    def forward(self, x):
        return x.t().t()[1:]


def test_a_saved_model_is_compiled_with_its_dynamic_sizes_and_its_lines(record, tmp_path):
    path, rows = tmp_path / "scale.pt2", torch.export.Dim("rows", min=3, max=9)
    program = torch.export.export(Scale(), (torch.ones(4, 2),), dynamic_shapes=({0: rows},))
    torch.export.save(program, path)
    trace = record(Recipe(model=str(path), backend="inductor"))
    assert trace.outcome.status == "done"
    assert [info.role for info in trace.graphs.values()] == ["pre-grad", "joint", "forward"]
    (result,) = [node for node in trace.final(3) if "slice" in node.target]
    assert isinstance(result.val.shape[0], str)
    assert result.origin.source.endswith("return x.t().t()[1:]")
    with pytest.raises(InputError, match="post_grad_custom_post_pass"):
        record(Recipe(model=str(path), backend="inductor", passes=("my.py:Pass",)))


def test_a_saved_model_is_compiled_and_checked_without_executorch(tmp_path):
    torch.export.save(torch.export.export(Scale(), (torch.randn(4, 2),)), tmp_path / "scale.pt2")
    (tmp_path / "executorch.py").write_text("raise ImportError('not installed')")
    paths = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    words = ["check", "scale.pt2", "--backend", "inductor", "--numerics", "--json"]
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": paths}, "capture_output": True}
    result = subprocess.run([sys.executable, "-m", "passviz", *words], **options)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["verdict"] == "clean"


def test_the_sample_fuses_one_attention_of_two(sample_trace):
    trace = sample_trace("compile")
    assert [step.pattern for step in trace.steps if "sfdp" in step.pattern] == ["_sfdp_pattern_1"]
    assert [node.target for node in trace.final(3)].count("aten.bmm.default") == 2


def test_why_prefers_the_attention_that_was_left_alone(sample_trace):
    cases = find_cases(sample_trace("compile"), "op:softmax", None)
    assert [case.node.name for case in cases] == ["softmax_1", "softmax"]
