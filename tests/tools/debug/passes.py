"""Passes to stop in."""

import torch
from executorch.exir.pass_base import ExportPass
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = torch.ops.aten


class DropNegations(PassBase):
    def call(self, graph_module):
        turns = 0
        while negations := graph_module.graph.find_nodes(
            op="call_function", target=aten.neg.default
        ):
            turns += 1
            for node in negations[:1]:
                node.replace_all_uses_with(node.args[0])
                graph_module.graph.erase_node(node)
        return PassResult(graph_module, turns > 0)


class SineToCosine(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == aten.sin.default:
            return super().call_operator(aten.cos.default, args, kwargs, meta)
        return super().call_operator(op, args, kwargs, meta)


def tag_the_input(graph_module):
    first = next(iter(graph_module.graph.nodes))
    first.meta["tagged"] = True
    return SineToCosine()(graph_module)


def crashing(graph_module):
    for node in graph_module.graph.nodes:
        graph_module.graph.erase_node(node)


def pausing(graph_module):
    secret = len(graph_module.graph.nodes)
    breakpoint()
    return PassResult(graph_module, secret < 0)


def report(frame=None):
    print("another debugger is in", frame.f_code.co_name)


TIDY = [DropNegations, tag_the_input]


def starts_with_a_loop(graph_module):
    for node in graph_module.graph.nodes:
        node.meta["seen"] = True
