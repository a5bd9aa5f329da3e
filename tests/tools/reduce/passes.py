"""Passes whose faults lie in control flow."""

from executorch.exir.dialects._ops import ops
from torch import fx
from torch.fx.passes.infra.pass_base import PassBase, PassResult


def has_sin(module):
    return any(node.target == ops.edge.aten.sin.default for node in module.graph.nodes)


class RefusesAnySin(PassBase):
    def call(self, graph_module):
        modules = (each for each in graph_module.modules() if isinstance(each, fx.GraphModule))
        assert not any(map(has_sin, modules)), "a sine"
        return PassResult(graph_module, False)


class RefusesSinInABranch(PassBase):
    def call(self, graph_module):
        assert not any(map(has_sin, graph_module.children())), "a sine in a branch"
        return PassResult(graph_module, False)
