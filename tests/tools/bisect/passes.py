"""A model, and passes that each go wrong in a way of their own."""

import math
import os
from functools import cache

import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = ops.edge.aten


class Wave(torch.nn.Module):
    def forward(self, x):
        return x.relu().tanh().relu().sin().relu()


def wave():
    return torch.export.export(Wave(), (torch.randn(2, 3),))


def calls(graph_module, target):
    return graph_module.graph.find_nodes(op="call_function", target=target)


def replace(node, *chain):
    """By a chain of (operator, further arguments) that starts from the node's operand."""
    value = node.args[0]
    with node.graph.inserting_before(node):
        for target, *more in chain:
            value = node.graph.call_function(target, (value, *more))
            value.meta = dict(node.meta)
    node.replace_all_uses_with(value)
    node.graph.erase_node(node)


class Harmless(PassBase):
    """Changes the graph, and not its result."""

    def call(self, graph_module):
        (last,) = graph_module.graph.output_node().all_input_nodes
        with graph_module.graph.inserting_after(last):
            again = graph_module.graph.call_function(aten.abs.default, (last,))
        again.meta = dict(last.meta)
        graph_module.graph.output_node().replace_input_with(last, again)
        return PassResult(graph_module, True)


@cache
def __getattr__(name):
    """Harmless0, Harmless1 and so on."""
    if not name.startswith("Harmless"):
        raise AttributeError(name)
    return type(name, (Harmless,), {"__module__": __name__})


class ByIdentities(PassBase):
    """Every rewrite is right, but the third needs a cos, which a device may lack."""

    def call(self, graph_module):
        for node in graph_module.graph.nodes:
            if node.target == aten.relu.default:
                replace(node, (aten.clamp.default, 0.0))
            elif node.target == aten.sin.default:
                replace(node, (aten.sub.Scalar, math.pi / 2), (aten.cos.default,))
        return PassResult(graph_module, True)


class ByIdentitiesInARetrace(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == aten.relu.default:
            return super().call_operator(aten.clamp.default, (*args, 0.0), {}, meta)
        if op == aten.sin.default:
            args = (super().call_operator(aten.sub.Scalar, (*args, math.pi / 2), {}, meta),)
            op = aten.cos.default
        return super().call_operator(op, args, kwargs, meta)


class GivesUpAtSin(PassBase):
    """Its rewrites are sound, and it raises after two of them."""

    def call(self, graph_module):
        for node in graph_module.graph.nodes:
            if node.target == aten.relu.default:
                replace(node, (aten.clamp.default, 0.0))
            elif node.target == aten.sin.default:
                raise NotImplementedError(f"no rule for {node.name}")
        return PassResult(graph_module, True)


class TanhIsSigmoid(PassBase):
    def call(self, graph_module):
        for node in calls(graph_module, aten.tanh.default):
            replace(node, (aten.sigmoid.default,))
        return PassResult(graph_module, True)


class RefusesTanh(PassBase):
    def call(self, graph_module):
        assert not calls(graph_module, aten.tanh.default), "tanh must be gone by now"
        return PassResult(graph_module, False)


class RefusesShortChains(PassBase):
    """Tempts a reducer to drift: a model that is cut too far fails at another line."""

    def call(self, graph_module):
        for node in calls(graph_module, aten.sin.default):
            if node.args[0].op == "placeholder":
                raise ValueError("a sine of an input")
            raise ValueError("a sine")
        return PassResult(graph_module, False)


class RefusesSinAfterTanh(PassBase):
    """However far apart they are. It names no node."""

    def call(self, graph_module):
        if aten.tanh.default in self.targets_before_sin(graph_module.graph):
            raise ValueError("a sine that comes from a tanh")
        return PassResult(graph_module, False)

    def targets_before_sin(self, graph):
        pending = list(graph.find_nodes(op="call_function", target=aten.sin.default))
        for each in pending:
            pending += each.all_input_nodes
        return [each.target for each in pending]


class RefusesDynamicSin(PassBase):
    def call(self, graph_module):
        for node in calls(graph_module, aten.sin.default):
            assert isinstance(node.meta["val"].shape[0], int), "a dynamic size"
        return PassResult(graph_module, False)


class RefusesTheAnswer(PassBase):
    """Trips on the value of a weight."""

    def __init__(self, exported_program):
        self.weights = exported_program.state_dict.values()

    def call(self, graph_module):
        assert not any((weight == 42).any() for weight in self.weights), "a weight is 42"
        return PassResult(graph_module, False)


class WidensVal(PassBase):
    """Harmless, as the next retrace works every meta["val"] out again."""

    def call(self, graph_module):
        node = next(node for node in graph_module.graph.nodes if node.op == "call_function")
        node.meta["val"] = node.meta["val"].unsqueeze(0)
        return PassResult(graph_module, True)


class Aborts(PassBase):
    def call(self, graph_module):
        if calls(graph_module, aten.sin.default):
            os.abort()
        return PassResult(graph_module, False)


class RightThenWrong(PassBase):
    """Its first rewrite is right, and its second is wrong."""

    def call(self, graph_module):
        for node in list(graph_module.graph.nodes):
            if node.target == aten.tanh.default:
                replace(node, (aten.neg.default,), (aten.tanh.default,), (aten.neg.default,))
            elif node.target == aten.sin.default:
                replace(node, (aten.cos.default,))
        return PassResult(graph_module, True)
