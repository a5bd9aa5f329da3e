"""What the recorder remembers or leaves out for speed never shows in a trace."""

import copy
import importlib
import inspect
import os
import sys
import traceback
import types

import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.backend.partitioner import Partitioner, PartitionResult
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, ProxyValue
from executorch.exir.program._program import _transform
from torch import fx
from torch._subclasses import FakeTensorMode
from torch.fx.passes.infra.pass_base import PassBase, PassResult

import passviz
from passviz.capture.snapshots.calls import CallDescriber
from passviz.capture.snapshots.meta_text import MutationCheck
from passviz.capture.snapshots.values import describe_value
from tests.capture.watching import edge, effect, exported, inside, watch, watching

NAN = float("nan")


@pytest.mark.parametrize("length", [1, 20])
def test_arguments_that_python_finds_equal_stay_apart(length):
    graph, describer = fx.Graph(), CallDescriber(repr)
    numbers = [1, 1.0, True, 0.0, -0.0, NAN, float("inf"), 1]
    nodes = [graph.call_function(sum, ([number] * length,)) for number in numbers]
    texts = ["1", "1.0", "true", "0.0", "-0.0", '{"repr":"nan"}', '{"repr":"inf"}', "1"]
    described = [describer.of(node, []).args for node in nodes]
    assert described == [f"[[{','.join([text] * length)}]]" for text in texts]


def test_a_keyword_and_a_text_may_be_subclasses_of_str():
    name = type("Name", (str,), {})
    node = fx.Graph().call_function(sum, (), {name("start"): torch.int8})
    call = CallDescriber(lambda thing: name("int8")).of(node, [])
    assert call.kwargs == '[["start",{"repr":"int8"}]]'


def test_an_item_that_moves_from_one_list_to_the_next_is_a_change():
    first, second, check = ["a", "b"], ["c"], MutationCheck()
    check.watch(first)
    check.watch(second)
    assert check.holds()
    second.insert(0, first.pop())
    assert not check.holds()


@pytest.mark.parametrize(
    ("make", "strides"),
    [(torch.t, (1, 3)), (torch.Tensor.to_sparse, None), (torch.Tensor.to_sparse_csr, None)],
)
@pytest.mark.filterwarnings("ignore:Sparse")
def test_only_a_dense_value_has_strides(make, strides):
    value = describe_value(FakeTensorMode(static_shapes=True).from_tensor(make(torch.ones(3, 3))))
    assert (value.shape, value.strides) == ((3, 3), strides)


class TwoWays(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op is ops.edge.aten.sin.default:
            return super().call_operator(ops.edge.aten.tanh.default, args, kwargs, meta)
        if op is ops.edge.aten.cos.default:
            return super().call_operator(ops.edge.aten.relu.default, args, kwargs, meta)
        return self.other(op, args, kwargs, meta)

    def other(self, op, args, kwargs, meta):
        return super().call_operator(ops.edge.aten.sigmoid.default, args, kwargs, meta)


def test_each_rewrite_of_a_retrace_has_its_own_line_however_they_alternate():
    module = edge(lambda x: x.sin().cos().exp().cos().sin().exp().sin()).graph_module
    trace, step, _ = watch(TwoWays(), module)
    source, first = inspect.getsourcelines(TwoWays)
    lines = [int(each.at.rpartition(":")[2]) for each in inside(trace, step, "rewrite")]
    made = ["tanh", "relu", "sigmoid", "relu", "tanh", "sigmoid", "tanh"]
    assert lines == [first + next(i for i, s in enumerate(source) if op in s) for op in made]


class TagsAfterFailingToCompile(PassBase):
    def call(self, graph_module):
        graph = graph_module.graph
        with graph.on_generate_code(lambda _: lambda body: 1 / 0), pytest.raises(ZeroDivisionError):
            graph_module.recompile()
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
            node.meta["tag"] = 1
        return PassResult(graph_module, True)


def test_meta_is_heard_again_after_code_generation_has_failed():
    module = exported(lambda x: x.sin().sin()).graph_module
    trace, step, _ = watch(TagsAfterFailingToCompile(), module)
    changed = [effect(trace, each)[2] for each in inside(trace, step, "rewrite")]
    assert changed == [{"sin": {"meta"}}, {"sin_1": {"meta"}}]


class ReplacesTheWeight(ExportPass):
    def __init__(self, program, when):
        super().__init__()
        self.program, self.when = program, when
        self.replace("built")

    def replace(self, now):
        if now == self.when:
            self.program.state_dict["scale"] = torch.nn.Parameter(torch.zeros(4))

    def call(self, graph_module):
        self.replace("run")
        return super().call(graph_module)


@pytest.mark.parametrize(("when", "kind"), [("built", "between"), ("run", "pass")])
def test_a_replaced_weight_is_seen_across_a_retrace(when, kind):
    program = edge(torch.mul, scale=torch.nn.Parameter(torch.ones(4)))
    with watching() as seen:
        program = _transform(program, ExportPass())
        _transform(program, ReplacesTheWeight(program, when))
    trace = seen.trace
    outermost = [step for step in trace.steps if step.parent is None]
    changes = [(step.kind, changed) for step in outermost if (changed := effect(trace, step)[2])]
    assert changes == [(kind, {"p_scale": {"value"}})]


DEFINITION = """
def tidy(module):
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.{}.default):
        node.replace_all_uses_with(node.args[0])
        module.graph.erase_node(node)
"""


def test_a_function_that_is_defined_again_is_a_pass_again(monkeypatch):
    notebook = types.ModuleType("__main__")
    notebook.torch = torch
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    with passviz.record() as recording:
        for op in ("sin", "cos"):
            exec(DEFINITION.format(op), vars(notebook))
            notebook.tidy(exported(lambda x: x.sin().cos()).graph_module)
    trace = recording.trace
    removed = [(s.name, effect(trace, s)[1]) for s in trace.steps if s.kind == "pass"]
    assert removed == [("tidy", ["aten.sin.default"]), ("tidy", ["aten.cos.default"])]


class ImportsItsHelper(Partitioner):
    def partition(self, program):
        helper = importlib.import_module("late_helper")
        copy.deepcopy(program.graph_module)
        helper.tidy(program.graph_module)
        return PartitionResult(program, {})


def test_a_function_that_is_imported_inside_a_stage_is_a_pass(tmp_path, monkeypatch):
    (tmp_path / "late_helper.py").write_text("import torch\n" + DEFINITION.format("cos"))
    monkeypatch.syspath_prepend(tmp_path)
    with passviz.record() as recording:
        to_edge_transform_and_lower(exported(torch.sin), partitioner=[ImportsItsHelper()])
    del sys.modules["late_helper"]
    assert "tidy" in [step.name for step in recording.trace.steps if step.kind == "pass"]


class LooksAtItsCallers(PassBase):
    def call(self, graph_module):
        frames = traceback.extract_stack()
        self.fileless = {frame.filename for frame in frames if not os.path.exists(frame.filename)}


def test_the_hooks_add_no_frame_without_a_file():
    """For each of those, `inspect.stack` searches all modules. XNNPACK's partitioner calls it."""
    plain, recorded = LooksAtItsCallers(), LooksAtItsCallers()
    module = exported(torch.sin).graph_module
    plain(module)
    watch(recorded, module)
    assert recorded.fileless == plain.fileless


class HoldsBareNodes(fx.Interpreter):
    def call_function(self, target, args, kwargs):
        return ProxyValue(None, self.graph.find_nodes(op="placeholder")[0])


def test_an_interpreter_may_give_a_proxy_value_without_a_proxy():
    module = exported(torch.sin).graph_module
    with watching() as seen:
        seen.recorder.follow(module)
        (result,) = HoldsBareNodes(module).run(torch.ones(2, 4))
    assert result.node.op == "placeholder"
