"""A node is known by what it is, however often it is rebuilt, renamed or copied."""

import copy

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.exir.pass_base import ExportPass
from executorch.exir.program._program import _gen_edge_manager_for_partitioners, _transform
from torch import fx
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from passviz.analysis.diff import diff
from tests.capture.watching import (
    Function,
    assert_same_graph,
    edge,
    effect,
    exported,
    watch,
    watching,
)

aten = torch.ops.aten


def twenty_relus(x):
    for _ in range(20):
        x = x.relu()
    return x


def relus(graph):
    return graph.find_nodes(op="call_function", target=aten.relu.default)


def test_a_pass_that_only_retraces_changes_nothing_though_it_claims_to():
    program = edge(lambda fc, x: fc(x).max(1), fc=torch.nn.Linear(4, 4))
    trace, step, _ = watch(ExportPass(), program.graph_module)
    assert (step.name, step.status, step.claimed_modified) == ("ExportPass", "unchanged", True)
    assert not trace.children(step)


class InsertInPlace(ExportPass):
    def call(self, module):
        seventh = relus(module.graph)[6]
        with module.graph.inserting_after(seventh):
            new = module.graph.call_function(aten.relu.default, (seventh,))
        seventh.replace_all_uses_with(new, lambda user: user is not new)
        return super().call(module)


class InsertWhileRetracing(ExportPass):
    seen = 0

    def call_operator(self, op, args, kwargs, meta):
        self.seen += 1
        if self.seen == 8:
            args = (super().call_operator(op, args, kwargs, meta),)
        return super().call_operator(op, args, kwargs, meta)


@pytest.mark.parametrize("kind", [InsertInPlace, InsertWhileRetracing])
def test_one_relu_inserted_among_twenty_is_the_one_that_shows(kind):
    trace, step, result = watch(kind(), exported(twenty_relus).graph_module)
    chain = [node.id for node in trace.before(step) if node.target == "aten.relu.default"]
    found = diff(trace, step)
    (added,), (rewired,) = found.added, found.changed
    assert not found.removed
    assert added.inputs == (chain[6],)
    assert (rewired.after.id, rewired.after.inputs) == (chain[7], (added.id,))
    assert added.origin.made_at.startswith("test_identity.py:")
    assert_same_graph(trace.final(step.graph), result.graph_module.graph)


class Edit(PassBase):
    def __init__(self, edit):
        self.edit = edit

    def call(self, module):
        self.edit(module)
        return PassResult(module, False)


def set_val(module):
    relus(module.graph)[0].meta["val"] = torch.empty(4, 2, dtype=torch.int8, device="meta")


def append_to_meta(module):
    relus(module.graph)[0].meta["marks"].append(2)


def set_keyword(module):
    (add,) = module.graph.find_nodes(op="call_function", target=aten.add.Tensor)
    add.kwargs = {"alpha": 2}


def make_float(module):
    (add,) = module.graph.find_nodes(op="call_function", target=aten.add.Tensor)
    add.update_arg(1, 1.0)


def rename(module):
    relus(module.graph)[0].name = "renamed"


@pytest.mark.parametrize(
    ("edit", "changed"),
    [
        (set_val, {"relu": {"dtype", "shape"}}),
        (append_to_meta, {"relu": {"meta"}}),
        (set_keyword, {"add": {"kwargs"}}),
        (make_float, {"add": {"args"}}),
        (rename, {}),
    ],
)
def test_a_change_shows_even_where_no_edge_moves(edit, changed):
    module = exported(lambda x: x.relu() + 1).graph_module
    relus(module.graph)[0].meta["marks"] = [1]
    trace, step, _ = watch(Edit(edit), module)
    assert effect(trace, step) == ([], [], changed)
    assert step.claimed_modified is False
    assert_same_graph(trace.final(step.graph), module.graph)


@pytest.mark.parametrize("how", ["replace", "in place", "through data"])
def test_a_weight_with_new_values_is_a_change(how):
    program = edge(lambda fc, x: fc(x), fc=torch.nn.Linear(4, 4))

    def double(_):
        weight = program.state_dict["fc.weight"]
        if how == "replace":
            program.state_dict["fc.weight"] = torch.nn.Parameter(weight * 2)
        else:
            (weight.data if how == "through data" else weight.detach()).mul_(2)

    with watching() as seen:
        _transform(program, Edit(double))
    assert effect(seen.trace, seen.trace.steps[0]) == ([], [], {"p_fc_weight": {"value"}})


def test_moving_a_node_is_a_change_of_that_node_alone():
    def hoist(module):
        _, first, _, last, *_ = module.graph.nodes
        first.prepend(last)

    module = exported(lambda x: (x.sin(), x.cos(), x.tanh())).graph_module
    trace, step, _ = watch(Edit(hoist), module)
    assert effect(trace, step) == ([], [], {"tanh": {"position"}})
    assert_same_graph(trace.final(step.graph), module.graph)


class EditACopy(PassBase):
    def call(self, module):
        module = copy.deepcopy(module)
        for node in relus(module.graph):
            node.target = aten.tanh.default
        return PassResult(module, True)


def test_a_pass_that_edits_a_copy_is_followed_there():
    trace, step, _ = watch(EditACopy(), exported(lambda x: x.relu().relu()).graph_module)
    edits = [effect(trace, each)[2] for each in trace.children(step)]
    assert edits == [{"relu": {"target"}}, {"relu_1": {"target"}}]


class TraceAgain(PassBase):
    def call(self, module):
        return PassResult(fx.symbolic_trace(module), True)


def test_a_rebuild_that_shows_no_ancestry_says_that_identity_is_unknown():
    _, step, _ = watch(TraceAgain(), fx.symbolic_trace(lambda x: torch.relu(x) + 1))
    assert "Identity unknown for 2 new nodes" in step.notes[0]


def test_identity_lasts_through_decomposition_and_the_edge_dialect():
    program = exported(lambda fc, x: fc(x).relu(), fc=torch.nn.Linear(4, 4))
    with watching() as seen:
        to_edge(program)
    stage = seen.trace.steps[0]
    before, after = seen.trace.before(stage), seen.trace.after(stage)
    kept = [node.target for node in before if node.id in after.nodes]
    assert kept == ["p_fc_weight", "p_fc_bias", "inputs_0", "aten.relu.default", "output"]
    addmm = next(node for node in after if node.target == "aten.addmm.default")
    assert [before.nodes[parent].target for parent in addmm.parents] == ["aten.linear.default"]
    assert addmm.origin.module == "fc"


def test_identity_lasts_for_a_dynamic_size_and_an_op_that_a_partitioner_preserves():
    model = Function(lambda fc, x: fc(x).view(x.shape[0], 2, 2), fc=torch.nn.Linear(4, 4))
    rows = {"inputs": ({0: torch.export.Dim("rows", max=8)},)}
    program = torch.export.export(model, (torch.ones(3, 4),), dynamic_shapes=rows)
    with watching() as seen:
        _gen_edge_manager_for_partitioners(
            {"forward": [XnnpackPartitioner()]}, {"forward": program}, EdgeCompileConfig(), None
        )
    stage = seen.trace.steps[0]
    before, after = seen.trace.before(stage), seen.trace.after(stage)
    kept = {node.target for node in before if node.id in after.nodes}
    assert {"aten.sym_size.int", "aten.linear.default"} <= kept
    assert not any(step.notes for step in seen.trace.steps)


def test_symbolic_shapes_keep_their_ranges_and_gain_no_guards():
    rows = torch.export.Dim("rows", min=2, max=64)
    module = torch.nn.Sequential(torch.nn.ReLU())
    program = torch.export.export(module, (torch.randn(3, 4),), dynamic_shapes=({0: rows},))
    shapes = relus(program.graph)[0].meta["val"].shape[0].node.shape_env
    guards = len(shapes.guards)
    trace, step, _ = watch(Edit(lambda module: None), program.graph_module)
    value = next(node.val for node in trace.final(step.graph) if node.name == "relu")
    assert (value.shape[1], value.strides, value.ranges) == (4, None, ((value.shape[0], "2..64"),))
    assert len(shapes.guards) == guards


def test_tracing_through_an_interpreter_makes_the_same_graph_as_unrecorded():
    def model(x):
        return x.sin().reshape(x.shape)

    module = torch.fx.symbolic_trace(model)
    first = next(iter(module.graph.nodes))
    with module.graph.inserting_after(first):
        module.graph.call_function(getattr, (first, "dtype"))

    def retraced():
        return torch.fx.symbolic_trace(lambda x: torch.fx.Interpreter(module).run(x)).code

    plain = retraced()
    with watching() as seen:
        seen.recorder.follow(module)
        assert retraced() == plain
