"""`passviz.record` and `passviz.load`, and the names that programs may rely on."""

import inspect
import os
from importlib.metadata import version

import pytest
import torch
from executorch.exir import to_edge
from torch.fx.passes.infra.pass_base import PassBase
from torch.fx.passes.infra.pass_manager import PassManager

import passviz
import passviz.trace
from passviz.backends import Backend, SdkMissing
from tests.capture.watching import exported


def relu_to_tanh(module):
    for node in module.graph.nodes:
        if node.target is torch.relu:
            node.target = torch.tanh
    module.recompile()
    return module


def traced():
    return torch.fx.symbolic_trace(lambda x: torch.relu(x))


def test_a_block_is_recorded_and_opens_again(tmp_path):
    with passviz.record(tmp_path / "x.passviz"):
        to_edge(exported(lambda x: x.relu())).to_executorch()
    trace = passviz.load(tmp_path / "x.passviz")
    assert [step.name for step in trace.children(None)] == ["to_edge", "to_executorch"]
    assert (trace.outcome.status, trace.recipe.versions["torch"]) == ("done", version("torch"))


def test_a_plain_function_is_a_pass_that_can_be_switched_off(tmp_path):
    switches = tmp_path / "fusion.cfg"
    switches.write_text("relu_to_tanh:off\n")
    x = torch.tensor([-1.0])
    with passviz.record(tmp_path / "x.passviz", switches="relu_to_tanh#2:on", switch_file=switches):
        results = [relu_to_tanh(traced())(x) for _ in range(2)]
    assert results == [x.relu(), x.tanh()]
    steps = passviz.load(tmp_path / "x.passviz").children(None)
    assert [(step.status, step.rule) for step in steps] == [
        ("skipped", "file"),
        ("changed", "option"),
    ]


def test_an_exception_is_recorded_and_raised_again(tmp_path):
    code = relu_to_tanh.__code__
    with pytest.raises(KeyError), passviz.record(tmp_path / "x.passviz"):
        relu_to_tanh(traced()).meta["absent"]
    assert relu_to_tanh.__code__ is code
    assert passviz.load(tmp_path / "x.passviz").outcome.message == "KeyError: 'absent'"


def test_bad_switches_leave_an_earlier_trace_alone(tmp_path):
    path = tmp_path / "x.passviz"
    path.write_text("earlier")
    with pytest.raises(passviz.InputError, match="maybe"), passviz.record(path, switches="A:maybe"):
        pass
    assert path.read_text() == "earlier"


def test_a_forked_child_has_steps_of_its_own_in_the_trace(tmp_path):
    with passviz.record(tmp_path / "x.passviz"):
        module = traced()
        if (child := os.fork()) == 0:
            relu_to_tanh(module)
            os._exit(0)
        os.waitpid(child, 0)
        relu_to_tanh(module)
    assert len(passviz.load(tmp_path / "x.passviz").children(None)) == 2


def test_the_public_names_stay():
    assert set(passviz.__all__) >= {"InputError", "load", "record"}
    assert list(inspect.signature(passviz.record).parameters)[:3] == [
        "path",
        "switches",
        "switch_file",
    ]
    members = {
        "Trace": "recipe steps graphs sources findings notes outcome step children ancestors "
        "descendants before after final",
        "Step": "id parent key graph kind name status seconds at error claimed_modified "
        "skip_reason match matches loop_end discarded notes",
        "Graph": "info nodes users",
        "GraphInfo": "id name kind parent backend",
        "Node": "id name op target inputs arguments val meta origin parents subgraph",
        "Value": "dtype shape strides items text ranges",
        "Origin": "module source made_at",
        "Match": "nodes inputs outputs pattern applied",
        "Error": "type message at node traceback",
        "Outcome": "status seconds message",
    }
    for name, wanted in members.items():
        kind = getattr(passviz.trace, name)
        assert set(wanted.split()) <= {*dir(kind), *kind.__annotations__}, name


def test_what_a_backend_of_another_package_builds_on_stays():
    fields = ["lower", "quantizer", "needs_quantized", "warm_up", "forks"]
    assert list(inspect.signature(Backend).parameters)[:5] == fields
    assert issubclass(SdkMissing, Exception)


def test_a_crash_under_a_manager_is_told_by_its_real_cause(tmp_path):
    def refuses(module):
        raise KeyError("absent")

    with pytest.raises(Exception, match="refuses"), passviz.record(tmp_path / "x.passviz"):
        PassManager([refuses])(traced())
    assert passviz.load(tmp_path / "x.passviz").outcome.message == "KeyError: 'absent'"


def swap_by_keyword(module, original, stand, is_method):
    module.recompile()
    return original, stand, is_method


class TakesKeywords(PassBase):
    def call(self, module, original=None, subject=None):
        return original, subject


def test_a_pass_may_name_its_parameters_as_the_hooks_name_theirs(tmp_path):
    with passviz.record(tmp_path / "x.passviz"):
        assert swap_by_keyword(traced(), original=1, stand=2, is_method=3) == (1, 2, 3)
        assert TakesKeywords().call(traced(), original=1, subject=2) == (1, 2)
    steps = passviz.load(tmp_path / "x.passviz").children(None)
    assert [step.name for step in steps] == ["swap_by_keyword", "TakesKeywords"]


def test_what_a_test_builds_on_stays():
    assert list(inspect.signature(passviz.record).parameters)[3:] == ["check", "numerics"]
    assert list(inspect.signature(passviz.assert_clean).parameters) == ["trace", "allow_unchecked"]
    assert list(inspect.signature(passviz.trace.Trace.step).parameters) == ["self", "step_id"]
