"""TagElementwiseAdds raises, on a node that SubtractByAdding made two passes earlier."""

import torch
from executorch.exir.dialects._ops import ops
from torch import Tensor, fx, nn
from torch.export import ExportedProgram, export
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = ops.edge.aten


class Difference(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return (x.relu().relu() - y.tanh()).sigmoid()


class SubtractByAdding(PassBase):
    """Rewrites a - b as a + -b."""

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        graph = graph_module.graph
        found = graph.find_nodes(op="call_function", target=aten.sub.Tensor)
        for sub in found:
            left, right = sub.args
            with graph.inserting_before(sub):
                # The fault: this node gets no meta["val"].
                negated = graph.call_function(aten.neg.default, (right,))
                add = graph.call_function(aten.add.Tensor, (left, negated))
            sub.replace_all_uses_with(add, propagate_meta=True)
            graph.erase_node(sub)
        return PassResult(graph_module, bool(found))


class DropRepeatedRelu(PassBase):
    def call(self, graph_module: fx.GraphModule) -> PassResult:
        graph, modified = graph_module.graph, False
        for relu in graph.find_nodes(op="call_function", target=aten.relu.default):
            if relu.args[0].target == aten.relu.default:
                relu.replace_all_uses_with(relu.args[0])
                graph.erase_node(relu)
                modified = True
        return PassResult(graph_module, modified)


class TagElementwiseAdds(PassBase):
    """Marks the adds whose operands have the same shape, and so need no broadcast."""

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        adds = graph_module.graph.find_nodes(op="call_function", target=aten.add.Tensor)
        for node in adds:
            left, right = node.args
            node.meta["elementwise"] = left.meta["val"].shape == right.meta["val"].shape
        return PassResult(graph_module, bool(adds))


PASSES = [SubtractByAdding, DropRepeatedRelu, TagElementwiseAdds]


def program() -> ExportedProgram:
    return export(Difference(), (torch.randn(2, 4), torch.randn(2, 4)))
