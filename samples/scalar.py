"""Arm's UnsqueezeScalarPlaceholdersPass reshapes a 0-d buffer to (1,), and changes no edges."""

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram, export


class Gain(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Buffer(torch.tensor(0.5))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gain


def program() -> ExportedProgram:
    return export(Gain(), (torch.randn(1, 4, 6, 8),))
