"""On random graphs, with random edits in each style, the trace reports exactly those edits."""

import random
from collections import Counter

import pytest
import torch
from executorch.exir.pass_base import ExportPass
from torch import fx
from torch._subclasses import FakeTensorMode
from torch.fx.passes.infra.pass_base import PassResult

from passviz.analysis.diff import diff
from tests.capture.watching import assert_same_graph, inside, watch

aten = torch.ops.aten
UNARY = [aten.relu.default, aten.sin.default, aten.cos.default]
EDITS = ["insert", "replace", "bypass", "mark"]


def random_module(rng):
    """Each node is labelled, in a part of `meta` that the recorder does not go by."""
    graph = fx.Graph()
    nodes = [graph.placeholder("x"), graph.placeholder("y")]
    for _ in range(rng.randint(5, 30)):
        recent = nodes[-6:]
        if rng.random() < 0.3:
            nodes.append(graph.call_function(aten.add.Tensor, tuple(rng.choices(recent, k=2))))
        else:
            nodes.append(graph.call_function(rng.choice(UNARY), (rng.choice(recent),)))
    graph.output([node for node in nodes if not node.users])
    with FakeTensorMode():
        for node in nodes:
            node.meta.update(val=torch.empty(3), torch_fn=node.name)
    return fx.GraphModule(torch.nn.Module(), graph)


class InPlace(ExportPass):
    def __init__(self, plan, retrace):
        super().__init__()
        self.plan, self.retrace = plan, retrace

    def call(self, module):
        graph = module.graph
        for node in list(graph.nodes):
            edit = self.plan.get(node.name)
            if edit == "mark":
                node.meta["marked"] = True
            elif edit == "bypass":
                node.replace_all_uses_with(node.args[0])
                graph.erase_node(node)
            elif edit:
                source = node if edit == "insert" else node.args[0]
                with graph.inserting_after(node):
                    new = graph.call_function(aten.tanh.default, (source,))
                new.meta["val"] = node.meta["val"]
                node.replace_all_uses_with(new, lambda user, new=new: user is not new)
                if edit == "replace":
                    graph.erase_node(node)
        return super().call(module) if self.retrace else PassResult(module, True)


class Overriding(ExportPass):
    def __init__(self, plan, retrace):
        super().__init__()
        self.plan, self.retrace = plan, retrace

    def call(self, module):
        result = super().call(module)
        self.plan = {}
        return super().call(result.graph_module) if self.retrace else result

    def call_operator(self, op, args, kwargs, meta):
        edit = self.plan.get(meta["torch_fn"])
        if edit == "bypass":
            return args[0]
        if edit == "mark":
            meta = meta.copy()
            meta["marked"] = True
        source = args[0] if edit == "replace" else super().call_operator(op, args, kwargs, meta)
        if edit in ("insert", "replace"):
            return super().call_operator(aten.tanh.default, (source,), {}, meta)
        return source


def summary(trace, step):
    found = diff(trace, step)
    marked = [change.before.id for change in found.changed if "meta" in change.fields]
    return [node.target for node in found.added], [node.id for node in found.removed], marked


@pytest.mark.parametrize("retrace", [False, True])
@pytest.mark.parametrize("style", [InPlace, Overriding])
@pytest.mark.parametrize("seed", range(8))
def test_edits_by_node(seed, style, retrace):
    rng = random.Random(seed)
    module = random_module(rng)
    unary = [node.name for node in module.graph.nodes if node.target in UNARY]
    plan = {name: rng.choice(EDITS) for name in unary if rng.random() < 0.4}
    trace, step, result = watch(style(plan, retrace), module)

    ids = {node.name: node.id for node in trace.before(step)}
    tanh = ["aten.tanh.default"]
    expected = {
        "insert": lambda node: (tanh, [], []),
        "replace": lambda node: (tanh, [node], []),
        "bypass": lambda node: ([], [node], []),
        "mark": lambda node: ([], [], [node]),
    }
    assert [
        (each.kind, each.current_node, summary(trace, each)) for each in trace.children(step)
    ] == [("rewrite", ids[name], expected[edit](ids[name])) for name, edit in plan.items()]
    assert_same_graph(trace.final(step.graph), result.graph_module.graph)


class ByPattern(ExportPass):
    def __init__(self, op, retrace):
        super().__init__()
        self.op, self.retrace = op, retrace

    def call(self, module):
        def one_call(op):
            graph = fx.Graph()
            graph.output(graph.call_function(op, (graph.placeholder("x"),)))
            return graph

        fx.subgraph_rewriter.replace_pattern(module, one_call(self.op), one_call(aten.tanh.default))
        return super().call(module) if self.retrace else PassResult(module, True)


@pytest.mark.parametrize("retrace", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_edits_by_pattern(seed, retrace):
    rng = random.Random(seed)
    module = random_module(rng)
    op = Counter(n.target for n in module.graph.nodes if n.target in UNARY).most_common(1)[0][0]
    trace, step, result = watch(ByPattern(op, retrace), module)

    targets = [node.id for node in trace.before(step) if node.target == str(op)]
    assert [
        (each.match.nodes, summary(trace, each)) for each in inside(trace, step, "rewrite")
    ] == [((node,), (["aten.tanh.default"], [node], [])) for node in targets]
    assert_same_graph(trace.final(step.graph), result.graph_module.graph)
