"""An Ethos-U55 broadcasts one operand at most, so Arm's BroadcastArgsPass repeats the other."""

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram, export


class OuterSum(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b


def program() -> ExportedProgram:
    return export(OuterSum(), (torch.randn(1, 4, 1, 8), torch.randn(1, 1, 6, 8)))
