"""XNNPACK's FuseActivationPass fuses the first relu, but the second's input has another user."""

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram, export


class PreActivationSkip(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, 4, 3, padding=1)
        self.second = nn.Conv2d(4, 4, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        x = self.second(self.first(image).relu())
        return x.relu() + x


def program() -> ExportedProgram:
    return export(PreActivationSkip().eval(), (torch.randn(1, 3, 8, 8),))
