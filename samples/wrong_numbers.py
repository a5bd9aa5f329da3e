"""Every graph is valid and every shape is right, but one rewrite changes the result."""

import torch
from executorch.exir.dialects._ops import ops
from torch import Tensor, fx, nn
from torch.export import ExportedProgram, export
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = ops.edge.aten


class Gate(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        kept = x.clone().relu() + (-y)
        gate = (-x) + y.tanh()
        return kept * gate**3


class DropClones(PassBase):
    def call(self, graph_module: fx.GraphModule) -> PassResult:
        graph = graph_module.graph
        clones = [node for node in graph.nodes if "clone" in getattr(node.target, "__name__", "")]
        for clone in clones:
            clone.replace_all_uses_with(clone.args[0])
            graph.erase_node(clone)
        return PassResult(graph_module, bool(clones))


class FoldNegationIntoAdd(PassBase):
    """Rewrites a + -b as a - b."""

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        graph, modified = graph_module.graph, False
        for neg in graph.find_nodes(op="call_function", target=aten.neg.default):
            add, *others = neg.users
            if add.target == aten.add.Tensor and not others:
                # The fault: -a + b becomes a - b too.
                operands = tuple(neg.args[0] if arg is neg else arg for arg in add.args)
                with graph.inserting_before(add):
                    sub = graph.call_function(aten.sub.Tensor, operands)
                add.replace_all_uses_with(sub, propagate_meta=True)
                graph.erase_node(add)
                graph.erase_node(neg)
                modified = True
        return PassResult(graph_module, modified)


class CubeByMultiplying(PassBase):
    def call(self, graph_module: fx.GraphModule) -> PassResult:
        graph, modified = graph_module.graph, False
        for power in graph.find_nodes(op="call_function", target=aten.pow.Tensor_Scalar):
            base, exponent = power.args
            if exponent == 3:
                with graph.inserting_before(power):
                    square = graph.call_function(aten.mul.Tensor, (base, base))
                    cube = graph.call_function(aten.mul.Tensor, (square, base))
                square.meta["val"] = torch.empty_like(power.meta["val"])
                power.replace_all_uses_with(cube, propagate_meta=True)
                graph.erase_node(power)
                modified = True
        return PassResult(graph_module, modified)


PASSES = [DropClones, FoldNegationIntoAdd, CubeByMultiplying]


def program() -> ExportedProgram:
    return export(Gate(), (torch.randn(2, 4), torch.randn(2, 4)))
