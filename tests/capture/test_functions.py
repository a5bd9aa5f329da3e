"""Every edit to a graph belongs to a step that is named after the function that made it."""

import bdb
import copy
import operator
import runpy
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import fx, nn
from torch.fx.experimental.const_fold import split_const_subgraphs
from torch.fx.experimental.optimization import fuse
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torch.fx.passes.operator_support import create_op_support
from torch.fx.passes.pass_manager import PassManager
from torch.fx.passes.shape_prop import ShapeProp
from torch.fx.passes.split_module import split_module

import passviz
from passviz.capture.observer import Observer
from passviz.ownership import is_upstream, is_users_pass
from tests.capture.watching import assert_same_graph, children, inside, watching


def traced():
    neg = operator.neg
    return fx.symbolic_trace(lambda x: torch.relu(torch.relu(neg(neg(neg(neg(x)))))) + x)


def outline(trace):
    """Each top-level step's name, with the names of its rewrites."""
    return [
        (step.name, [each.name for each in inside(trace, step, "rewrite")])
        for step in trace.children(None)
    ]


def recorded(work, **options):
    with passviz.record(**options) as recording:
        result = work()
    return recording.trace, result


RELUS = ["relu", "relu_1"]


def _to_tanh(module):
    for node in module.graph.nodes:
        if node.target is torch.relu:
            node.target = torch.tanh


class Tuner:
    def __init__(self, module):
        self.module = module

    def use_tanh(self):
        for node in self.module.graph.nodes:
            if node.target is torch.relu:
                node.target = torch.tanh
        return self

    @staticmethod
    def use_sine(label, module):
        for node in module.graph.find_nodes(op="call_function", target=torch.relu):
            node.target = torch.sin


@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("_to_tanh", _to_tanh),
        ("use_tanh", lambda module: Tuner(module).use_tanh().module),
        ("use_sine", lambda module: Tuner.use_sine("sine", module)),
    ],
)
def test_private_functions_and_methods_are_passes_that_can_be_switched_off(name, run):
    trace, _ = recorded(lambda: run(traced()))
    assert outline(trace) == [(name, RELUS)]
    module = traced()
    trace, _ = recorded(lambda: run(module), switches=f"{name}:off")
    assert trace.step(name).status == "skipped"
    assert [node.target for node in module.graph.nodes].count(torch.relu) == 2


def test_a_closure_has_iterations_and_rewrites():
    module = traced()

    def cancel_negations():
        changed = True
        while changed:
            changed = False
            for node in module.graph.nodes:
                if node.target is operator.neg and node.args[0].target is operator.neg:
                    inner = node.args[0]
                    node.replace_all_uses_with(inner.args[0])
                    module.graph.erase_node(node)
                    module.graph.erase_node(inner)
                    changed = True
                    break

    trace, _ = recorded(cancel_negations)
    (step,) = trace.children(None)
    iterations = children(trace, step, "iteration")
    assert (step.name, step.kind, step.users) == ("cancel_negations", "pass", True)
    assert [len(children(trace, each, "rewrite")) for each in iterations] == [1, 1, 0]
    assert iterations[-1].loop_end == "converged"
    assert_same_graph(trace.final(1), module.graph)
    assert sys.gettrace() is None


def test_a_helper_that_is_given_a_node_is_part_of_the_loop_that_calls_it():
    class Swapper:
        def swap(self, node):
            node.target = torch.tanh

    def swap_all(modules, swapper):
        for module in modules:
            for node in module.graph.nodes:
                if node.target is torch.relu:
                    swapper.swap(node)

    trace, _ = recorded(lambda: swap_all([traced(), traced()], Swapper()))
    assert outline(trace) == [("swap_all", RELUS)] * 2
    assert [step.graph for step in trace.children(None)] == [1, 2]


def test_a_closure_that_builds_a_new_graph_has_a_rewrite_for_each_changed_node():
    module = traced()

    def rebuild():
        graph, new = fx.Graph(), {}
        for node in module.graph.nodes:
            if node.target is torch.relu:
                new[node] = graph.call_function(torch.tanh, (new[node.args[0]],))
            else:
                new[node] = graph.node_copy(node, new.get)
        return fx.GraphModule(module, graph)

    trace, result = recorded(rebuild)
    assert outline(trace) == [("rebuild", RELUS)]
    assert_same_graph(trace.final(1), result.graph)


def test_the_graph_is_seen_before_a_closure_changes_its_weights():
    class Weights(Observer):
        def graph_appears(self, graph):
            self.seen = graph.module.get_submodule("0").weight.clone()

    module, observer = fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2), nn.ReLU())), Weights()
    weight = module.get_submodule("0").weight
    before = weight.clone()

    def fold(node):
        weight.data *= 2
        node.replace_all_uses_with(node.args[0])

    def fold_all():
        for node in module.graph.nodes:
            if node.target == "1":
                fold(node)

    with watching(observers=[observer]) as seen:
        fold_all()
    assert torch.equal(observer.seen, before)
    assert [step.name for step in seen.trace.children(None)] == ["fold_all"]


def test_replacing_only_a_submodule_is_a_change():
    module = fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2), nn.ReLU()))

    def use_gelu():
        for node in module.graph.nodes:
            if node.target == "1":
                setattr(module, node.target, nn.GELU())

    trace, _ = recorded(use_gelu)
    assert [(step.name, step.status) for step in trace.children(None)] == [("use_gelu", "changed")]


def test_a_method_is_one_step_however_often_its_module_is_searched():
    def script():
        for count in range(3):
            globals()[f"UNRELATED_{count}"] = traced()
        Tuner(traced()).use_tanh()

    trace, _ = recorded(script)
    assert [step.name for step in trace.steps if step.kind == "pass"] == ["use_tanh"]


SCRIPT = """\
import torch
from torch import fx
gm = fx.symbolic_trace(lambda x: torch.relu(torch.relu(x)) + 1)
print([node.name for node in gm.graph.nodes])
for node in gm.graph.nodes:
    if node.target is torch.relu:
        node.target = torch.tanh
gm.recompile()
gm(torch.ones(2))
graph, new = fx.Graph(), {}
for node in gm.graph.nodes:
    new[node] = new[node.args[0]] if node.name == "add" else graph.node_copy(node, new.get)
last = fx.GraphModule(gm, graph)
print(last.code)
"""


def test_edits_at_the_top_level_of_a_script_are_named_after_their_line(tmp_path):
    (tmp_path / "tune.py").write_text(SCRIPT)
    trace, names = recorded(lambda: runpy.run_path(str(tmp_path / "tune.py")))
    assert outline(trace) == [("tune.line_5", RELUS), ("tune.line_11", ["add"])]
    assert_same_graph(trace.final(1), names["last"].graph)


def test_code_without_source_still_has_a_step():
    names = {"torch": torch}
    exec("def hidden(nodes):\n for n in nodes: n.args = n.args[::-1]", names)
    trace, _ = recorded(lambda: names["hidden"](traced().graph.nodes))
    (step,) = trace.children(None)
    assert (step.name, step.status, "loops" in step.notes[0]) == ("hidden", "changed", True)


def test_under_a_debugger_a_closure_still_has_a_step_and_the_debugger_stays():
    module = traced()

    def use_tanh():
        for node in module.graph.nodes:
            if node.target is torch.relu:
                node.target = torch.tanh

    def debugger(frame, event, argument):
        return None

    with watching() as seen:
        sys.settrace(debugger)
        try:
            use_tanh()
            assert (sys.gettrace(), sys.getprofile()) == (debugger, None)
        finally:
            sys.settrace(None)
    assert [(s.name, s.status) for s in seen.trace.children(None)] == [("use_tanh", "changed")]


class Idle(PassBase):
    def call(self, graph_module):
        return PassResult(graph_module, False)


def test_a_function_that_edits_and_then_runs_passes_does_not_contain_them():
    def main():
        module = traced()
        for node in module.graph.nodes:
            if node.target is torch.relu:
                node.target = torch.tanh
        Idle()(module)
        Tuner.use_sine("", module)

    trace, _ = recorded(main)
    assert outline(trace) == [("main", RELUS), ("Idle", []), ("use_sine", [])]


def test_a_closure_that_raises_is_a_failed_step_although_the_script_goes_on():
    module = traced()

    def use_tanh():
        for node in module.graph.nodes:
            if node.name == "relu_1":
                raise KeyError(node.name)
            if node.target is torch.relu:
                node.target = torch.tanh

    def script():
        with pytest.raises(KeyError):
            use_tanh()
        Idle()(module)

    trace, _ = recorded(script)
    failed, after = trace.children(None)
    assert (failed.name, failed.status, failed.error.type) == ("use_tanh", "failed", "KeyError")
    assert (after.name, after.status) == ("Idle", "unchanged")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return torch.relu(self.norm(self.conv(x))) * torch.exp(self.scale) + x


def _partitioned(module):
    support = create_op_support(lambda _, node: node.op == "call_function")
    return CapabilityBasedPartitioner(module, support).partition_and_fuse()


UTILITIES = {
    "optimization.fuse": fuse,
    "split_module": lambda m: split_module(m, m, lambda node: int(node.op == "call_function")),
    "partition_and_fuse": _partitioned,
    "split_const_subgraphs": split_const_subgraphs,
}


@pytest.mark.parametrize("name", UTILITIES)
def test_each_of_torchs_utilities_is_one_step(name):
    model, x = Block().eval(), torch.randn(1, 2, 3, 3)
    plain = UTILITIES[name](fx.symbolic_trace(copy.deepcopy(model)))
    trace, result = recorded(lambda: UTILITIES[name](fx.symbolic_trace(model)))
    (step,) = trace.children(None)
    assert (step.name, step.kind, step.status, step.users) == (name, "pass", "changed", False)
    assert_same_graph(trace.final(1), result.graph)
    assert [node.name for node in trace.histories[1].first][:3] == ["x", "conv", "norm"]
    assert result.code == plain.code
    torch.testing.assert_close(result(x), plain(x))


def test_tracing_copying_reading_and_running_a_graph_make_no_step():
    def script():
        model, x = Block().eval(), torch.randn(1, 2, 3, 3)
        module = copy.deepcopy(fx.symbolic_trace(model))
        ShapeProp(module).propagate(x)
        names = [str(module.graph), *(node.name for node in module.graph.nodes)]
        torch.export.export(model, (x,)).module()(x)
        return names, fx.experimental.proxy_tensor.make_fx(model)(x)

    trace, _ = recorded(script)
    assert (list(trace.steps), list(trace.graphs)) == ([], [])


def test_a_scripts_own_decomposition_is_a_pass_with_rewrites():
    program = torch.export.export(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), (torch.ones(1, 2),))
    trace, result = recorded(program.run_decompositions)
    assert outline(trace) == [("run_decompositions", ["linear"])]
    assert_same_graph(trace.final(1), result.graph)


def test_torchaos_lowering_has_a_step_for_each_pass():
    from torchao.quantization.pt2e.lowering import lower_pt2e_quantized_to_x86

    inputs = (torch.ones(1, 2),)
    module = torch.export.export(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), inputs).module()

    def script():
        Idle()(module)
        return lower_pt2e_quantized_to_x86(module, inputs)

    trace, result = recorded(script)
    names = {step.name for step in trace.steps if step.kind == "pass"}
    assert {"run_decompositions", "_node_replace", "constant_fold", "freezing_pattern_0"} <= names
    assert len(trace.graphs) == 1
    assert_same_graph(trace.final(1), result.graph)


def _lower_after_tuning(program, lower):
    for node in program.graph.nodes:
        if node.target is torch.ops.aten.relu.default:
            node.target = torch.ops.aten.tanh.default
    return lower(program)


def test_a_function_that_goes_on_to_lower_its_graph_does_not_hide_the_stages():
    from executorch.exir import to_edge

    program = torch.export.export(nn.ReLU(), (torch.ones(2),))
    trace, _ = recorded(lambda: _lower_after_tuning(program, to_edge))
    found = [(step.kind, step.name) for step in trace.children(None)]
    assert found == [("pass", "_lower_after_tuning"), ("stage", "to_edge")]


def test_passes_in_two_threads_take_turns():
    started = threading.Event()

    class Slow(PassBase):
        def call(self, graph_module):
            started.set()
            time.sleep(0.3)
            return PassResult(graph_module, False)

    def script():
        with ThreadPoolExecutor(2) as pool:
            first, second = traced(), traced()
            pool.submit(Slow(), first)
            started.wait()
            pool.submit(_to_tanh, second)

    trace, _ = recorded(script)
    assert (outline(trace), trace.coverage) == ([("Slow", []), ("_to_tanh", RELUS)], ())


def test_a_pass_from_an_installed_library_is_not_the_users():
    assert (is_users_pass(pytest.approx), is_upstream(pytest.approx)) == (False, False)
    assert (is_users_pass(fuse), is_upstream(fuse)) == (False, True)
    assert is_users_pass(Idle())


def test_a_debugger_that_quits_at_the_head_of_a_loop_raises_only_its_own_exception():
    def quit_at_first_line(frame, event, argument):
        if frame.f_code.co_name == "_to_tanh" and frame.f_code.co_filename == __file__:
            if event == "line":
                raise bdb.BdbQuit
            return quit_at_first_line
        return None

    with watching(), pytest.raises(bdb.BdbQuit) as raised:
        run = PassManager([_to_tanh])
        module = traced()
        sys.settrace(quit_at_first_line)
        try:
            run(module)
        finally:
            sys.settrace(None)
    assert raised.value.__context__ is None
