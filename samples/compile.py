"""Inductor fuses one attention block into a single op. A tanh prevents that in the other."""

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram, export


class TwoAttentions(nn.Module):
    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        scores = query @ key.transpose(-2, -1) / 4.0
        hidden = scores.softmax(-1) @ value
        capped = (hidden @ key.transpose(-2, -1) / 4.0).tanh()
        return capped.softmax(-1) @ value


def program() -> ExportedProgram:
    return export(TwoAttentions(), tuple(torch.randn(1, 2, 6, 16) for _ in range(3)))
