"""XNNPACK folds each batch norm into its convolution, then fuses the activations."""

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram, export


def _conv_and_norm(inputs: int, outputs: int) -> nn.Sequential:
    norm = nn.BatchNorm2d(outputs)
    # A fresh batch norm does nothing, and folding it would change no weight.
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 1.5)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), norm)


class ConvNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = _conv_and_norm(3, 8)
        self.block = _conv_and_norm(8, 8)
        self.head = nn.Linear(8, 10)

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image).relu()
        x = (x + self.block(x)).relu()
        return self.head(x.mean((2, 3), keepdim=True).flatten(1))


def program() -> ExportedProgram:
    return export(ConvNet().eval(), (torch.randn(1, 3, 16, 16),))
