"""Scripts as users write them, for the tests of commands that take one."""

TWO_METHODS = """
import sys
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnn
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class SubToAdd(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == ops.edge.aten.sub.Tensor:
            op = ops.edge.aten.add.Tensor
        return super().call_operator(op, args, kwargs, meta)


class Score(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.offset = nn.Linear(8, 8), nn.Parameter(torch.ones(8))

    def forward(self, x):
        return (self.head(x) - self.offset).cos()


examples = (torch.randn(2, 8),)
quantizer = xnn.XNNPACKQuantizer().set_global(xnn.get_symmetric_quantization_config())
embed = prepare_pt2e(torch.export.export(nn.Linear(8, 8), examples).module(), quantizer)
embed(*examples)
methods = {
    "embed": torch.export.export(convert_pt2e(embed), examples),
    "score": torch.export.export(Score(), examples),
}
edge = to_edge_transform_and_lower(methods, [SubToAdd()], [XnnpackPartitioner()])
Path(sys.argv[1] if sys.argv[1:] else "model.pte").write_bytes(edge.to_executorch().buffer)
"""

# Plain fx, with no ExecuTorch. What follows it may use `module` and `prune`.
PLAIN_FX = """
import torch
from torch import fx


def shift(x):
    y = x * 2
    y.add_(1)
    return y


def prune(module):
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


module = fx.symbolic_trace(shift)
"""
