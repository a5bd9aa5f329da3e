"""XNNPACK's ConvertToUpsampleBilinear2d matches a decomposed resize and makes it one node again.

Current ExecuTorch releases do not decompose that operator, so the pass has nothing to do. This
sample decomposes its model as older releases did, and registers a matching pattern with the pass.
"""

from functools import cache

import torch
from executorch.backends.xnnpack._passes.convert_to_upsample_bilinear2d import (
    ConvertToUpsampleBilinear2d,
)
from executorch.backends.xnnpack.partition.graphs import bilinear_2d
from executorch.backends.xnnpack.utils.configs import get_xnnpack_edge_compile_config
from executorch.exir import to_edge
from torch import Tensor, nn
from torch._decomp import decompositions
from torch.export import Dim, ExportedProgram, export

PASSES = [ConvertToUpsampleBilinear2d]


class Resize(nn.Module):
    def __init__(self, times: int) -> None:
        super().__init__()
        self.times = times

    def forward(self, image: Tensor) -> Tensor:
        for _ in range(self.times):
            size = (2 * image.shape[2], 2 * image.shape[3])
            image = nn.functional.interpolate(image, size, mode="bilinear", align_corners=True)
        return image


def decomposed(times: int, dynamic: bool) -> ExportedProgram:
    shapes = ({2: Dim.AUTO, 3: Dim.AUTO},) if dynamic else None
    exported = export(Resize(times), (torch.randn(1, 3, 4, 6),), dynamic_shapes=shapes)
    resize = torch.ops.aten.upsample_bilinear2d
    return exported.run_decompositions(
        {
            resize.vec: decompositions._upsample_linear_vec,
            resize.default: decompositions.upsample_bilinear2d,
        }
    )


@cache
def add_pattern(dynamic: bool) -> None:
    edge = to_edge(decomposed(1, dynamic), compile_config=get_xnnpack_edge_compile_config())
    pattern = edge.exported_program().graph_module
    bilinear_2d.get_graphs_dict()[pattern] = True  # the value is align_corners


def program() -> ExportedProgram:
    add_pattern(dynamic=False)
    return decomposed(2, dynamic=False)
