"""Tests `passviz.summarize`, and the shapes and errors that are recorded for a plain fx graph."""

import torch
from torch import fx, nn
from torch.fx.passes.shape_prop import ShapeProp

import passviz
from passviz.analysis.diff import later_values
from passviz.analysis.node_values import node_errors


class Negations(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.rand(8) + 1)

    def forward(self, x):
        return (x * self.scale).neg().neg().sum(dim=0)


def cancel_negations(module):
    changed = True
    while changed:
        changed = False
        for node in module.graph.nodes:
            if node.target == "neg" == node.args[0].target:
                node.replace_all_uses_with(node.args[0].args[0])
                module.graph.erase_node(node)
                changed = True
        module.graph.eliminate_dead_code()
    module.recompile()


def to_roots(module):
    for node in module.graph.nodes:
        if node.name == "neg_1":
            node.target = "sqrt"
    module.recompile()


def double_weights(module):
    for node in module.graph.nodes:
        if node.op == "get_attr":
            module.get_parameter(node.target).data.mul_(2)
    module.graph.lint()


def test_a_summary_has_the_counts_and_a_diff_that_does_not_depend_on_the_weights():
    module = fx.symbolic_trace(Negations())
    ShapeProp(module).propagate(torch.ones(4, 8))
    with passviz.record() as recording:
        cancel_negations(module)
        double_weights(module)
    summary = passviz.summarize(recording.trace, "cancel_negations")
    assert (summary.ops_before["neg"], summary.ops_after["neg"]) == (2, 0)
    assert (summary.iterations, summary.rewrites) == (2, 1)
    assert summary.diff.splitlines() == [
        "forward:",
        "- neg: f32[4,8] = mul.neg()",
        "- neg_1: f32[4,8] = neg.neg()",
        "~ sum_1: f32[8] = mul.sum(dim=0)",
        "    args: (neg_1, dim=0) → (mul, dim=0)",
    ]
    assert passviz.summarize(recording.trace, "double_weights").diff.splitlines()[1:] == [
        "~ scale: f32[8] = parameter scale",
        "    the weight's values changed",
    ]


def test_a_numerics_check_records_shapes_and_each_nodes_error():
    model, x = Negations(), torch.linspace(-1, 2, 32).reshape(4, 8)
    module = fx.symbolic_trace(model)
    with passviz.record(numerics=True) as recording:
        module(x)
        to_roots(module)
    trace = recording.trace
    step = trace.step("to_roots")
    ids = {node.name: node.id for node in trace.after(step)}
    assert later_values(trace, step)[ids["sum_1"]].shape == (8,)
    errors, scaled = node_errors(trace, step), (x * model.scale).detach()
    assert errors[ids["neg"]].largest == ()
    root = errors[ids["neg_1"]]
    assert (root.before.nans, root.after.nans) == (0, int((x > 0).sum()))
    assert (root.before.low, root.before.high) == (f"{scaled.min():.3g}", f"{scaled.max():.3g}")
    assert errors[ids["sum_1"]].before.low == ""  # eight values are too few to give a range of
