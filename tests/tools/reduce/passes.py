"""Passes whose faults depend on control flow, on other passes, or on where they run."""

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


class SinToTanh(PassBase):
    """Leaves no sine for a later pass to rewrite."""

    def call(self, graph_module):
        for node in graph_module.graph.find_nodes(
            op="call_function", target=ops.edge.aten.sin.default
        ):
            node.target = ops.edge.aten.tanh.default
        return PassResult(graph_module, True)


class RefusesAnyCos(PassBase):
    def call(self, graph_module):
        assert all(node.target != ops.edge.aten.cos.default for node in graph_module.graph.nodes), (
            "a cosine"
        )
        return PassResult(graph_module, False)


class RefusesSpecs(PassBase):
    """Fails only late in a lowering, once the nodes have their memory specs."""

    def call(self, graph_module):
        assert not any("spec" in node.meta for node in graph_module.graph.nodes), "a spec"
        return PassResult(graph_module, False)
