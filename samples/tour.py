"""Three small passes on the graph as exported, then the real XNNPACK lowering."""

import torch
from executorch.backends.nxp.edge_passes.neutron_edge_pass import NeutronEdgePass
from torch import Tensor, fx, nn
from torch.export import ExportedProgram, export
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = torch.ops.aten


class StripPooling(nn.Module):
    """Scores each pixel by the means of its row and its column."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.gain = nn.Buffer(torch.tensor(0.5))

    def forward(self, image: Tensor) -> Tensor:
        # Layout changes pile up like this where models are converted between frameworks.
        x = image.permute(0, 3, 1, 2).permute(0, 1, 3, 2).permute(0, 2, 3, 1).permute(0, 3, 2, 1)
        x = self.norm(self.conv(x)).relu()
        rows, columns = x.mean(3, keepdim=True), x.mean(2, keepdim=True)
        return (rows + columns) * self.gain


class MergePermutes(NeutronEdgePass):
    """Merges one pair of permutes per call. The base class calls it until none is left."""

    def run(self, graph_module: fx.GraphModule) -> PassResult:
        graph = graph_module.graph
        for second in graph.find_nodes(op="call_function", target=aten.permute.default):
            first, order = second.args
            if first.target == aten.permute.default and len(first.users) == 1:
                source, first_order = first.args
                second.args = (source, [first_order[dim] for dim in order])
                graph.erase_node(first)
                return PassResult(graph_module, True)
        return PassResult(graph_module, False)


class MakeBroadcastExplicit(PassBase):
    """Where both operands of an add broadcast, repeats the second to the full shape."""

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        graph, modified = graph_module.graph, False
        for add in graph.find_nodes(op="call_function", target=aten.add.Tensor):
            shape = add.meta["val"].shape
            smaller = [node for node in add.all_input_nodes if node.meta["val"].shape != shape]
            if len(smaller) == 2:
                operand = smaller[1]
                value = operand.meta["val"]
                times = [full // size for full, size in zip(shape, value.shape, strict=True)]
                with graph.inserting_before(add):
                    repeat = graph.call_function(aten.repeat.default, (operand, times))
                repeat.meta["val"] = value.repeat(times)
                add.replace_input_with(operand, repeat)
                modified = True
        return PassResult(graph_module, modified)


class GiveScalarsOneDim(PassBase):
    """Reshapes each 0-d buffer to (1,). Only its shape changes, not the graph's edges."""

    def __init__(self, exported_program: ExportedProgram) -> None:
        self.program = exported_program

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        buffers, modified = self.program.graph_signature.inputs_to_buffers, False
        for node in graph_module.graph.find_nodes(op="placeholder"):
            if node.name in buffers and node.users and node.meta["val"].dim() == 0:
                name = buffers[node.name]
                self.program.state_dict[name] = self.program.state_dict[name].unsqueeze(0)
                node.meta["val"] = node.meta["val"].unsqueeze(0)
                modified = True
        return PassResult(graph_module, modified)


PASSES = [MergePermutes, MakeBroadcastExplicit, GiveScalarsOneDim]


def program() -> ExportedProgram:
    return export(StripPooling().eval(), (torch.randn(1, 6, 8, 3),))
