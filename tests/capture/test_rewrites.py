"""Each edit is a step, with what matched and the line that did it."""

from pathlib import Path

import torch
from executorch.exir import to_edge
from executorch.exir.pass_base import ExportPass
from torch import fx
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torch.fx.passes.utils.matcher_utils import SubgraphMatcher
from torch.fx.passes.utils.source_matcher_utils import get_source_partitions

from passviz.trace.step import split_location
from tests.capture.watching import assert_same_graph, edge, effect, exported, watch, watching

aten = torch.ops.aten


def names(graph, ids):
    return [graph.nodes[node_id].name for node_id in ids]


def line_of(trace, at):
    label, number = split_location(at)
    return trace.sources[label].text.splitlines()[number - 1].strip()


class NegateByMultiplying(PassBase):
    def call(self, module):
        graph = module.graph
        for node in graph.nodes:
            if node.target == aten.neg.default:
                with graph.inserting_before(node):
                    product = graph.call_function(aten.mul.Scalar, (node.args[0], -1))
                for user in list(node.users):
                    user.replace_input_with(node, product)
        graph.eliminate_dead_code()
        return PassResult(module, True)


def test_edits_in_a_loop_over_nodes_then_dead_code():
    module = exported(lambda x: (-x).sin() + (-x).cos()).graph_module
    trace, step, _ = watch(NegateByMultiplying(), module)
    first, second, sweep = trace.children(step)
    assert effect(trace, first) == (["aten.mul.Scalar"], [], {"sin": {"inputs", "args"}})
    assert names(trace.before(second), second.match.nodes) == ["neg_1", "cos"]
    assert line_of(trace, first.at).startswith("product = graph.call_function")
    assert (sweep.kind, sweep.name) == ("between", "dead code")
    assert effect(trace, sweep)[1] == ["aten.neg.default"] * 2


class SubtractByAdding(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == aten.clone.default:
            return args[0]
        if op != aten.sub.Tensor:
            return super().call_operator(op, args, kwargs, meta)
        negated = super().call_operator(aten.neg.default, args[1:], {}, meta)
        return super().call_operator(aten.add.Tensor, (args[0], negated), {}, meta)


def test_a_retrace_is_told_node_by_node_and_every_state_is_a_whole_graph():
    module = exported(lambda x: (x - x.sin()) * (x.clone() - x)).graph_module
    trace, step, result = watch(SubtractByAdding(), module)
    rewrites = trace.children(step)
    assert [each.name for each in rewrites] == ["sub", "clone", "sub_1"]
    added = ["aten.neg.default", "aten.add.Tensor"]
    assert effect(trace, rewrites[0]) == (added, ["aten.sub.Tensor"], {"mul": {"inputs", "args"}})
    assert line_of(trace, rewrites[0].at).startswith("negated = ")
    for rewrite in rewrites:
        defined = set()
        for node in trace.after(rewrite):
            assert defined.issuperset(node.inputs)
            defined.add(node.id)
    assert_same_graph(trace.final(step.graph), result.graph_module.graph)


class RebuildByHand(PassBase):
    def call(self, module):
        graph, made = fx.Graph(), {}
        for node in module.graph.nodes:
            if node.target == aten.sin.default:
                made[node] = graph.call_function(aten.cos.default, (made[node.args[0]],))
            else:
                made[node] = graph.node_copy(node, made.get)
        return PassResult(fx.GraphModule(module, graph), True)


def test_a_graph_that_is_rebuilt_by_hand():
    trace, step, _ = watch(RebuildByHand(), exported(lambda x: x.relu().sin().tanh()).graph_module)
    (rewrite,) = trace.children(step)
    assert effect(trace, rewrite)[:2] == (["aten.cos.default"], ["aten.sin.default"])


def double_negation(x):
    return torch.neg(torch.neg(x))


def two_double_negations():
    return fx.symbolic_trace(lambda x: double_negation(torch.relu(double_negation(x))))


class ReplaceAllButTheFirst(PassBase):
    def call(self, module):
        def not_on_the_input(match, *_):
            return match.placeholder_nodes[0].op != "placeholder"

        fx.subgraph_rewriter.replace_pattern_with_filters(
            module, double_negation, lambda x: torch.clone(x), [not_on_the_input]
        )
        return PassResult(module, True)


def test_a_match_shows_whole_and_one_left_alone_shows_too():
    trace, step, _ = watch(ReplaceAllButTheFirst(), two_double_negations())
    (rewrite,) = trace.children(step)
    before, match = trace.before(rewrite), rewrite.match
    assert match.pattern == "neg → neg"
    assert names(before, match.nodes) == ["neg_2", "neg_3"]
    assert (names(before, match.inputs), names(before, match.outputs)) == (["relu"], ["neg_3"])
    assert [(names(before, m.nodes), m.applied) for m in step.matches] == [
        (["neg", "neg_1"], False),
        (["neg_2", "neg_3"], True),
    ]
    assert "replace_pattern_with_filters" in line_of(trace, rewrite.at)


class OnlyLook(PassBase):
    def call(self, module):
        SubgraphMatcher(fx.symbolic_trace(double_negation).graph).match(module.graph)


def test_matches_without_a_rewrite_change_nothing():
    _, step, _ = watch(OnlyLook(), two_double_negations())
    assert (step.status, [match.applied for match in step.matches]) == ("unchanged", [False] * 2)


class TagLinears(PassBase):
    def call(self, module):
        for partitions in get_source_partitions(module.graph, [torch.nn.Linear]).values():
            for partition in partitions:
                partition.output_nodes[0].meta["ends a layer"] = True


def test_source_partitions_are_matches():
    program = edge(lambda a, b, x: b(a(x)), a=torch.nn.Linear(4, 4), b=torch.nn.Linear(4, 4))
    trace, step, _ = watch(TagLinears(), program.graph_module)
    rewrites = trace.children(step)
    assert [each.match.pattern for each in rewrites] == ["source Linear"] * 2
    assert "aten_permute_copy_default" in names(trace.before(step), rewrites[0].match.nodes)
    assert line_of(trace, rewrites[0].at).endswith('meta["ends a layer"] = True')


class LowersItsOwnPattern(ExportPass):
    def call(self, module):
        edge(lambda x: x.relu())
        return PassResult(module, False)


def test_passes_run_on_a_pattern_are_no_steps_of_the_model():
    trace, _, _ = watch(LowersItsOwnPattern(), exported(lambda x: x.relu()).graph_module)
    assert [step.name for step in trace.steps] == ["LowersItsOwnPattern"]
    assert len(trace.graphs) == 1


def test_of_a_long_installed_file_only_the_definitions_named_are_embedded():
    with watching() as seen:
        to_edge(exported(lambda x: x + 1)).to_executorch()
    source = seen.trace.sources["_program.py"]
    real = Path(source.path).read_text().splitlines()
    lines = source.text.splitlines()
    assert all(line in ("", true) for line, true in zip(lines, real, strict=False))
    assert "def lift_constant_tensor_pass(" in source.text
    assert "class EdgeProgramManager" not in source.text
