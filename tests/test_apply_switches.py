"""Tests `passviz.apply_switches`, and that a mistyped switch is an error in the Python API."""

import subprocess
import sys
import uuid
from collections import Counter

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn

import passviz
from passviz.switches.program import ProgramSwitches
from tests import models

X = torch.tensor([-1.0])


def relu_to_tanh(module):
    for node in module.graph.nodes:
        if node.target is torch.relu:
            node.target = torch.tanh
    module.recompile()
    return module


def count_relus(module):
    module.graph.lint()
    return sum(node.target is torch.relu for node in module.graph.nodes)


def traced():
    return torch.fx.symbolic_trace(lambda x: torch.relu(x))


def lowered():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 2, 1), nn.ReLU6(), nn.ReLU(), nn.Upsample(None, 2, "bilinear")
    )
    program = models.exported(model, 1, 1, 4, 4)
    edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    return edge.to_executorch().buffer


def runs_in(trace):
    return Counter(step.name for step in trace.steps if step.kind == "pass" and step.switchable)


def test_the_program_and_the_run_numbers_are_those_of_a_recording():
    switches = "FuseActivationPass:off;RemoveNoopPass#1:off"
    with passviz.apply_switches(switches):
        program, runs = lowered(), ProgramSwitches.active.runs
    with passviz.record(switches=switches) as recording:
        recorded = lowered()
    assert program == recorded != lowered()
    assert runs == runs_in(recording.trace)


def test_one_run_of_a_plain_function_is_skipped_and_no_patch_remains():
    code = relu_to_tanh.__code__
    with passviz.apply_switches("relu_to_tanh#2:off"):
        results = [relu_to_tanh(traced())(X) for _ in range(3)]
    assert results == [X.tanh(), X.relu(), X.tanh()]
    assert relu_to_tanh.__code__ is code


@pytest.mark.parametrize(
    "block", [passviz.apply_switches, lambda switches: passviz.record(switches=switches)]
)
def test_a_mistyped_name_is_an_error_unless_the_block_failed_first(block):
    mistyped = pytest.raises(passviz.InputError, match=r"relu_to_tan .* Did you mean relu_to_tanh")
    with mistyped, block("relu_to_tan:off"):
        relu_to_tanh(traced())
    with pytest.raises(passviz.InputError, match="relu_to_tanh#2 "), block("relu_to_tanh#2:off"):
        relu_to_tanh(traced())
    with pytest.raises(KeyError), block("relu_to_tanh:off"):
        raise KeyError


def test_an_unknown_name_in_a_switch_file_is_only_a_warning(tmp_path):
    (file := tmp_path / "f.cfg").write_text("relu_to_tanh:off\nOtherPass:off\n")
    with pytest.warns(UserWarning, match="OtherPass"), passviz.apply_switches(switch_file=file):
        assert relu_to_tanh(traced())(X) == X.relu()


def test_a_pass_that_cannot_be_skipped_is_an_error():
    refused = pytest.raises(passviz.InputError, match="count_relus ran although")
    with refused, passviz.apply_switches("count_relus:off"):
        assert count_relus(traced()) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_recording_shows_the_programs_own_switches(order):
    code = relu_to_tanh.__code__
    outer, inner = [passviz.record(), passviz.apply_switches("relu_to_tanh:off")][::order]
    with outer as first, inner as second:
        assert relu_to_tanh(traced())(X) == X.relu()
    step = (first or second).trace.step("relu_to_tanh")
    assert (step.rule, step.skip_reason) == ("program", "relu_to_tanh:off in apply_switches")
    assert relu_to_tanh.__code__ is code


def test_an_inductor_pattern_is_off_and_passes_are_numbered_as_in_a_recording():
    def attention(q, k, v):
        return (q @ k.transpose(-2, -1)).div(8**0.5).softmax(-1) @ v

    def compile_it():
        torch._dynamo.reset()
        inputs = [torch.randn(1, 2, 4, 8, requires_grad=True) for _ in range(3)]
        torch.compile(attention, options={"fallback_by_default": True})(*inputs).sum().backward()

    with passviz.record() as recording:
        compile_it()
    fused = torch._dynamo.utils.counters["inductor"]["fuse_attention"]
    with passviz.apply_switches("_sfdp_pattern_1:off;_sfdp_pattern_3:off"):
        compile_it()
        runs = +ProgramSwitches.active.runs
    assert torch._dynamo.utils.counters["inductor"]["fuse_attention"] == fused > 0
    assert runs == runs_in(recording.trace)


SCRIPT = """
import sys, uuid, contextlib, torch, passviz
from torch._dynamo.utils import counters

class Swap(torch._inductor.custom_graph_pass.CustomGraphPass):
    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
            node.target = torch.ops.aten.cos.default

    def uuid(self):
        return sys.argv[1]

def run(block):
    torch._dynamo.reset()
    options = {"fallback_by_default": True, "post_grad_custom_post_pass": Swap()}
    with block:
        y = torch.compile(lambda x: x.sin(), options=options)(torch.zeros(1, requires_grad=True))
    y.backward()  # This saves the cache entry, after the block.
    print(y.item(), counters["aot_autograd"]["autograd_cache_hit"])

for _ in range(2):
    run(passviz.apply_switches("Swap:off"))
    run(contextlib.nullcontext())
heavy = ("capture.recorder", "capture.snapshots", "worker", "tui", "render", "cli")
print([name for name in heavy if f"passviz.{name}" in sys.modules], "executorch" in sys.modules)
"""


def test_inductors_caches_stay_correct_and_no_recorder_is_loaded(tmp_path):
    (script := tmp_path / "swap.py").write_text(SCRIPT)
    command = [sys.executable, script, uuid.uuid4().hex]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["0.0 0", "1.0 0", "0.0 0", "1.0 1", "[] False"]
