"""A NeutronEdgePass makes one change per call, and its base class repeats it until none is left."""

import torch
from executorch.backends.nxp.edge_passes.neutron_edge_pass import NeutronEdgePass
from executorch.exir.dialects._ops import ops
from torch import Tensor, fx, nn
from torch.export import ExportedProgram, export
from torch.fx.passes.infra.pass_base import PassResult

VIEW = ops.edge.aten.view_copy.default


class Reshapes(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        x = x.relu().reshape(2, 12).reshape(6, 4).reshape(24).reshape(3, 8).reshape(4, 6)
        return x.sigmoid()


class MergeReshapes(NeutronEdgePass):
    """Removes the first of two consecutive reshapes."""

    def run(self, graph_module: fx.GraphModule) -> PassResult:
        graph = graph_module.graph
        for second in graph.find_nodes(op="call_function", target=VIEW):
            first = second.args[0]
            if first.target == VIEW and len(first.users) == 1:
                second.replace_input_with(first, first.args[0])
                graph.erase_node(first)
                return PassResult(graph_module, True)
        return PassResult(graph_module, False)


PASSES = [MergeReshapes]


def program() -> ExportedProgram:
    return export(Reshapes(), (torch.randn(2, 3, 4),))
