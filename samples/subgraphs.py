"""An ExportPass visits the branches of a cond as well as the main graph."""

from typing import Any

import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import Tensor, nn
from torch.export import ExportedProgram, export

aten = ops.edge.aten


class Branches(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        energy = (x**2).sum()
        return torch.cond(energy > 4, lambda x: (x**2).sin(), lambda x: x.cos() ** 2, (x,))


class SquareByMultiplying(ExportPass):
    def call_operator(self, op: Any, args: Any, kwargs: Any, meta: Any) -> Any:
        if op == aten.pow.Tensor_Scalar and args[1] == 2:
            return super().call_operator(aten.mul.Tensor, (args[0], args[0]), {}, meta)
        return super().call_operator(op, args, kwargs, meta)


PASSES = [SquareByMultiplying]


def program() -> ExportedProgram:
    return export(Branches(), (torch.randn(2, 4),))
