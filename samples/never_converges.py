"""Two rules in a fixpoint loop undo each other, so it ends only at NeutronEdgePass's limit."""

import torch
from executorch.backends.nxp.edge_passes.neutron_edge_pass import NeutronEdgePass
from executorch.exir.dialects._ops import ops
from torch import Tensor, fx, nn
from torch.export import ExportedProgram, export
from torch.fx.passes.infra.pass_base import PassResult

aten = ops.edge.aten


class Scale(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4))

    def forward(self, x: Tensor) -> Tensor:
        return (self.weight * x.relu()).tanh()


class OrderOperands(NeutronEdgePass):
    """Puts each product's operands in a canonical order, so later patterns need only one form."""

    def run(self, graph_module: fx.GraphModule) -> PassResult:
        for mul in graph_module.graph.find_nodes(op="call_function", target=aten.mul.Tensor):
            left, right = mul.args
            # The fault: a small weight and a large activation satisfy neither order.
            weight_is_first = left.op == "placeholder" and right.op != "placeholder"
            larger_is_first = left.meta["val"].numel() > right.meta["val"].numel()
            if weight_is_first or larger_is_first:
                mul.args = (right, left)
                return PassResult(graph_module, True)
        return PassResult(graph_module, False)


PASSES = [OrderOperands]


def program() -> ExportedProgram:
    return export(Scale(), (torch.randn(2, 4),))
