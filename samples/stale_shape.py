"""A pass moves a relu across a permute and leaves its old shape in meta["val"].

The numbers stay right, and the next retrace repairs the shape, so nothing ever raises.
"""

import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import Tensor, fx, nn
from torch.export import ExportedProgram, export
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = ops.edge.aten


class ChannelsLast(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 1)

    def forward(self, image: Tensor) -> Tensor:
        return self.conv(image).permute(0, 2, 3, 1).relu().sigmoid()


class HoistReluAbovePermute(PassBase):
    """Moves the relu next to the convolution, where a backend can fuse it."""

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        modified = False
        for relu in graph_module.graph.find_nodes(op="call_function", target=aten.relu.default):
            permute = relu.args[0]
            if permute.target == aten.permute_copy.default and len(permute.users) == 1:
                relu.replace_all_uses_with(permute)
                # The fault: relu now has the unpermuted shape, but its meta is not updated.
                relu.update_arg(0, permute.args[0])
                permute.update_arg(0, relu)
                permute.prepend(relu)
                modified = True
        return PassResult(graph_module, modified)


class Retrace(ExportPass):
    """Recomputes every node's meta, as most passes do when they end."""


PASSES = [HoistReluAbovePermute, Retrace]


def program() -> ExportedProgram:
    return export(ChannelsLast().eval(), (torch.randn(1, 3, 4, 6),))
