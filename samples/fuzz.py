"""A pass that is right on this model, and wrong on two that are one small step away from it."""

import torch
from executorch.exir.dialects._ops import ops
from torch import Tensor, fx, nn
from torch.export import ExportedProgram, export
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = ops.edge.aten


class Bounded(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return (x + y).clamp(-1.0, 1.5).clamp(-0.5, 3.0) * y


class FuseClamps(PassBase):
    """Merges a clamp into the clamp before it."""

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        graph, modified = graph_module.graph, False
        for second in graph.find_nodes(op="call_function", target=aten.clamp.default):
            first = second.args[0]
            if (
                first.target != aten.clamp.default
                or first.meta["val"].dtype != second.meta["val"].dtype
            ):
                continue
            # One fault: a clamp need not have both bounds.
            (source, low, high), (_, floor, ceiling) = first.args, second.args
            if not all(isinstance(bound, int | float) for bound in (low, high, floor, ceiling)):
                continue
            # The other: `first` may have more readers, which then get the narrower bounds too.
            first.args = (source, *(min(max(bound, floor), ceiling) for bound in (low, high)))
            second.replace_all_uses_with(first)
            graph.erase_node(second)
            modified = True
        return PassResult(graph_module, modified)


PASSES = [FuseClamps]


def program() -> ExportedProgram:
    return export(Bounded(), (torch.randn(2, 4), torch.randn(2, 4)))
