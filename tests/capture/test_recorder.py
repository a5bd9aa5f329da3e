"""The recorder changes nothing, misses nothing, and says so where it cannot go on."""

import sys
import threading

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.pass_base import ExportPass
from executorch.exir.pass_manager import ExportedProgramPassManager
from executorch.exir.program import _program
from executorch.exir.program._program import _transform
from torch import fx
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torch.fx.passes.infra.pass_manager import PassManager
from torch.fx.passes.pass_manager import PassManager as LegacyPassManager

from passviz.capture.injected import InjectedPass
from passviz.capture.snapshots.recorded_graph import RecordedGraph
from passviz.errors import InputError
from tests.capture.watching import assert_same_graph, effect, exported, watch, watching

aten = torch.ops.aten


class ReluToTanh(ExportPass):
    claims = True

    def call(self, module):
        return PassResult(super().call(module).graph_module, self.claims)

    def call_operator(self, op, args, kwargs, meta):
        op = aten.tanh.default if op == aten.relu.default else op
        return super().call_operator(op, args, kwargs, meta)


def tanh_to_sin(module):
    for node in module.graph.nodes:
        if node.target == aten.tanh.default:
            node.target = aten.sin.default
    return module


def targets(program):
    return [node.target for node in program.graph.nodes if node.op == "call_function"]


def everything_patchable():
    classes = [fx.Graph, fx.Node, fx.Interpreter, PassBase, ExportPass, ReluToTanh, PassManager]
    members = [member for kind in classes for member in vars(kind).items()]
    members += vars(_program).items()
    functions = [member for _, member in members if hasattr(member, "__code__")]
    return members, [(each.__code__, dict(vars(each))) for each in functions], list(sys.meta_path)


def test_every_patch_is_gone_afterwards_also_after_an_exception():
    program = exported(lambda x: x.relu())
    to_edge(program)  # for what it imports on first use
    before = everything_patchable()
    with pytest.raises(ZeroDivisionError), watching():
        to_edge(_transform(program, ReluToTanh()))
        assert everything_patchable() != before
        raise ZeroDivisionError
    assert everything_patchable() == before


def test_a_second_recording_at_once_is_refused():
    with watching(), pytest.raises(InputError, match="already under way"), watching():
        pass


def test_functions_in_managers_run_under_their_own_names():
    program = exported(lambda x: x.relu())
    with watching() as seen:
        result = _transform(program, ReluToTanh(), tanh_to_sin)
        LegacyPassManager([tanh_to_sin])(result.graph_module)
    steps = [(s.key, s.status, s.claimed_modified) for s in seen.trace.children(None)]
    assert steps == [
        ("ReluToTanh#1", "changed", True),
        ("tanh_to_sin#1", "changed", None),
        ("tanh_to_sin#2", "unchanged", None),
    ]


def test_a_result_that_the_manager_throws_away_is_marked_and_undone():
    shy = ReluToTanh()
    shy.claims = False
    with watching() as seen:
        result = _transform(exported(lambda x: x.relu()), shy, tanh_to_sin)
    step, undoing, _ = seen.trace.children(None)
    assert (step.status, step.claimed_modified, step.discarded) == ("changed", False, True)
    assert undoing.reverts == step.id
    assert_same_graph(seen.trace.final(step.graph), result.graph)


class BreaksAtTheSecondRelu(PassBase):
    def call(self, module):
        for index, node in enumerate(module.graph.nodes):
            if node.target == aten.relu.default:
                node.target = aten.tanh.default
                node.meta["share"] = 1 / (index - 2)


def test_a_pass_that_raises_leaves_its_edits_its_line_and_its_node():
    program = exported(lambda x: x.relu().relu().relu())
    with pytest.raises(Exception, match="An error occurred"), watching() as seen:
        _transform(program, BreaksAtTheSecondRelu())
    (step,) = seen.trace.children(None)
    label, _, line = step.error.at.partition(":")
    assert (step.status, step.error.type) == ("failed", "ZeroDivisionError")
    assert "1 / (index - 2)" in seen.trace.sources[label].text.splitlines()[int(line) - 1]
    assert seen.trace.after(step).nodes[step.error.node].name == "relu_1"
    assert list(effect(seen.trace, step)[2]) == ["relu", "relu_1"]
    assert "passviz/capture" not in step.error.traceback


def test_a_pass_that_fails_in_its_constructor_is_named():
    def read_settings():
        raise KeyError("bits")

    class Configured(ExportPass):
        def __init__(self):
            self.settings = read_settings()

    with pytest.raises(KeyError), watching() as seen:
        _transform(_transform(exported(lambda x: x.relu()), ReluToTanh()), Configured())
    assert (seen.trace.steps[-1].name, seen.trace.steps[-1].status) == ("Configured", "failed")


def test_a_retrace_that_raises_names_the_node_being_run():
    class Misfit(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            return super().call_operator(aten.view.default, (args[0], [3]), {}, meta)

    with pytest.raises(RuntimeError), watching() as seen:
        Misfit()(exported(lambda x: x.relu()).graph_module)
    step = seen.trace.steps[0]
    assert seen.trace.after(step).nodes[step.error.node].name == "relu"
    assert "While executing" not in step.error.message


def test_a_pass_that_is_off_does_not_run_and_one_run_can_be_picked():
    program = exported(lambda x: x.relu())
    with watching({"ReluToTanh#1": False, "tanh_to_sin": False}) as seen:
        result = _transform(program, ReluToTanh(), ReluToTanh(), tanh_to_sin)
    statuses = [step.status for step in seen.trace.children(None)]
    assert (statuses, targets(result)) == (["skipped", "changed", "skipped"], [aten.tanh.default])


def test_switching_off_what_another_pass_requires_warns_and_names_both():
    class Needy(ExportPass):
        _passes_required_after = frozenset({ReluToTanh})

    with watching({"ReluToTanh": False}) as seen:
        ExportedProgramPassManager([Needy(), ReluToTanh()])(exported(lambda x: x.relu()))
    assert seen.trace.notes == (
        "ReluToTanh is switched off, although Needy requires it to run afterwards.",
    )


@pytest.mark.parametrize(("where", "anchor"), [("after", "ReluToTanh"), ("before", "ExportPass")])
def test_a_placed_pass_runs_beside_its_anchor(where, anchor):
    with watching(extras=[InjectedPass(lambda program: [tanh_to_sin], where, anchor)]) as seen:
        result = _transform(exported(lambda x: x.relu()), ReluToTanh(), ExportPass())
    names = [step.name for step in seen.trace.children(None)]
    assert names == ["ReluToTanh", "tanh_to_sin", "ExportPass"]
    assert targets(result) == [aten.sin.default]


def test_a_fault_in_the_recorder_ends_the_trace_but_not_the_lowering_or_its_switches(monkeypatch):
    monkeypatch.delenv("PASSVIZ_STRICT", raising=False)
    monkeypatch.setattr(RecordedGraph, "commit", None)
    with watching({"tanh_to_sin": False}) as seen:
        result = _transform(exported(lambda x: x.relu()), ReluToTanh(), tanh_to_sin)
        again = _transform(result, tanh_to_sin)
    assert targets(result) == targets(again) == [aten.tanh.default]
    assert "incomplete from here on" in seen.trace.coverage[0].reason
    assert not any(step.finished for step in seen.trace.steps)


@pytest.mark.parametrize(("count", "name"), [(1, "tag"), (2, "tag, mark")])
def test_edits_between_passes_are_not_all_laid_to_the_first_function(count, name):
    def tag(node):
        node.meta["tag"] = 1

    def mark(node):
        node.meta["mark"] = 1

    module = exported(lambda x: x.tanh()).graph_module
    with watching() as seen:
        module = ExportPass()(module).graph_module
        for edit, node in zip([tag, mark][:count], module.graph.nodes, strict=False):
            edit(node)
        ExportPass()(module)
    assert [step.name for step in seen.trace.children(None) if step.kind == "between"] == [name]


def test_a_hooked_function_that_has_moved_is_reported(monkeypatch):
    monkeypatch.delattr(_program, "_gen_edge_manager_for_partitioners")
    with watching() as seen:
        pass
    (note,) = seen.trace.notes
    assert "no executorch.exir.program._program._gen_edge_manager_for_partitioners" in note


def test_a_thread_that_a_pass_waits_for_runs_unrecorded_and_the_trace_says_so():
    other = exported(lambda x: x.tanh())

    class StartsAThread(PassBase):
        def call(self, module):
            thread = threading.Thread(target=_transform, args=(other, tanh_to_sin))
            thread.start()
            thread.join()

    trace, _, _ = watch(StartsAThread(), exported(lambda x: x.relu()).graph_module)
    assert targets(other) == [aten.sin.default]
    (gap,) = trace.coverage
    assert (len(trace.steps), gap.check, gap.state) == (1, "recording", "skipped")
