"""A rewrite is blamed only if the graph was run before and after it."""

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import passviz
from passviz.tools.check import findings

aten = torch.ops.aten


def checked(graph_pass, function, *shapes):
    """Run a pass on a function's ATen graph, and return the trace with its errors."""
    module = make_fx(function)(*(torch.randn(shape) for shape in shapes))
    with passviz.record(numerics=True) as recording:
        graph_pass(module)
    trace = recording.trace
    return trace, [finding for finding in findings(trace) if finding.severity == "error"]


def step_names(trace, errors):
    return [trace.step(error.step).key.rpartition("/")[2] for error in errors]


def wrap(node, target, *args):
    with node.graph.inserting_after(node):
        new = node.graph.call_function(target, (node, *args))
    node.replace_all_uses_with(new, delete_user_cb=lambda user: user is not new)
    new.meta = dict(node.meta)


def sink_negations(module):
    """Moving a neg below sin is right, and changes the value of every node that it touches."""
    for node in list(module.graph.nodes):
        if node.target in (aten.sin.default, aten.cos.default):
            negation = node.args[0]
            node.args = negation.args
            module.graph.erase_node(negation)
            wrap(node, aten.neg.default)
    module.recompile()


def test_a_correct_rewrite_that_changes_intermediate_values_is_not_blamed():
    trace, errors = checked(sink_negations, lambda x: (-x).sin().sin().cos().exp(), 5)
    assert step_names(trace, errors) == ["rewrite 3"]
    assert errors[0].proven and errors[0].first_step is None


def simplify(module):
    for node in list(module.graph.nodes):
        if node.target is aten.relu.default:
            node.target, node.args = aten.clamp_min.default, (node.args[0], 0)
        elif node.target is aten.exp.default:
            node.target = aten.exp2.default
        elif node.target is aten._softmax.default:
            node.args = (node.args[0], 0, False)
    module.recompile()


def test_each_independent_bug_is_reported_once():
    def model(x):
        return (x.relu().exp().relu().tanh().exp().relu() * x).softmax(1).relu()

    trace, errors = checked(simplify, model, (3, 4))
    assert step_names(trace, errors) == ["rewrite 2", "rewrite 6"]
    assert "dim was 1 and is now 0" in errors[1].message


def halve_then_double(module):
    for node in module.graph.find_nodes(op="call_function", target=aten.sin.default):
        wrap(node, aten.mul.Scalar, 0.5)
    for node in module.graph.find_nodes(op="call_function", target=aten.relu.default):
        wrap(node, aten.mul.Scalar, 2.0)
    for node in module.graph.find_nodes(op="call_function", target=aten.cos.default):
        node.target = aten.cosh.default
    module.recompile()


def test_a_change_that_a_later_rewrite_takes_back_is_not_blamed():
    trace, errors = checked(halve_then_double, lambda x: x.sin().relu().cos(), 6)
    assert step_names(trace, errors) == ["rewrite 3"]


def transpose_operands(module):
    for node in list(module.graph.nodes):
        if node.target is aten.tanh.default:
            wrap(node, aten.alias.default)
        elif node.target is aten.sin.default:
            wrap(node, aten.t.default)
        elif node.target is aten.mm.default:
            with module.graph.inserting_before(node):
                flipped = module.graph.call_function(aten.flip.default, (node.args[0], [0]))
                restored = module.graph.call_function(aten.t.default, (flipped,))
            node.args = (restored, node.args[1])
    module.recompile()


def test_a_range_is_named_where_the_graph_cannot_run_between_rewrites():
    trace, errors = checked(transpose_operands, lambda x, w: x.tanh().sin() @ w, (2, 3), (3, 4))
    (error,) = (each for each in errors if each.kind == "numerics")
    assert trace.step(error.first_step).key.endswith("rewrite 2")
    assert trace.step(error.step).key.endswith("rewrite 3")


def fold_scales(module):
    """The second fold forgets the bias."""
    for node in module.graph.find_nodes(op="call_function", target=torch.mul):
        linear = module.get_submodule(node.args[0].target)
        linear.weight.data *= node.args[1]
        node.replace_all_uses_with(node.args[0])
        module.graph.erase_node(node)
    module.recompile()


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3, bias=False), nn.Linear(3, 3)

    def forward(self, x):
        return torch.mul(self.second(torch.mul(self.first(x), 2.0)), 3.0)


def test_no_rewrite_is_guessed_in_a_pass_that_edits_weights():
    with passviz.record(numerics=True) as recording:
        module = torch.fx.symbolic_trace(Scaled())
        module(torch.randn(2, 3))
        fold_scales(module)
    (error,) = findings(recording.trace)
    assert (error.culprit, error.proven) == ("fold_scales", False)
    assert recording.trace.step(error.step).kind == "pass"


def drop_copies(module):
    for node in module.graph.find_nodes(op="call_function", target=aten.clone.default):
        node.replace_all_uses_with(node.args[0])
        module.graph.erase_node(node)
    module.recompile()


def test_only_the_dropped_copy_that_a_caller_can_notice_is_an_error():
    trace, errors = checked(drop_copies, lambda x: (x.clone().sin(), x[1:].clone()), 4)
    assert step_names(trace, errors) == ["rewrite 2"]
    assert errors[0].symptom == "alias" and "output 1 alias input 0" in errors[0].message


def skip_zeroing(module):
    for node in module.graph.find_nodes(op="call_function", target=aten.zeros_like.default):
        node.target = aten.empty_like.default
    module.recompile()


def test_memory_may_be_left_uninitialized_only_if_it_is_overwritten():
    def model(x):
        return torch.zeros_like(x).copy_(x.sin()) + torch.zeros_like(x)

    trace, errors = checked(skip_zeroing, model, 4)
    assert step_names(trace, errors) == ["rewrite 2"]
    assert errors[0].symptom == "uninitialized"
