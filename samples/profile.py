"""An attention block is slow because its guard against fully masked rows stays on the CPU."""

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram, export
from torch.nn.functional import scaled_dot_product_attention


class Attention(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        mixed = scaled_dot_product_attention(self.query(x), self.key(x), self.value(x))
        return self.out(mixed)


def program() -> ExportedProgram:
    return export(Attention().eval(), (torch.randn(1, 256, 64),))
