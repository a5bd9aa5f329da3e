"""A small classifier, of which XNNPACK leaves four ops on the CPU, for three different reasons."""

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram, export


class TiedClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(200, 16)
        self.hidden = nn.Linear(16, 16)
        self.norm = nn.LayerNorm(16)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens + 1)
        x = self.norm(self.hidden(x).relu())
        scores = x @ self.embed.weight.t()
        return scores.softmax(-1)


def program() -> ExportedProgram:
    return export(TiedClassifier().eval(), (torch.arange(8),))
