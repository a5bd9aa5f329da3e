"""A padding mask is added to the attention scores, so one int8 scale has to cover both."""

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram, export


class AttentionPool(nn.Module):
    """Summarizes a sequence by attending to it with a few learned queries."""

    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Linear(16, 4)

    def forward(self, tokens: Tensor, padding: Tensor) -> Tensor:
        scores = self.score(tokens) * 4 + padding
        return scores.softmax(1).transpose(1, 2) @ tokens


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(8, 16)
        self.pool = AttentionPool()
        self.head = nn.Linear(64, 10)

    def forward(self, features: Tensor, padding: Tensor) -> Tensor:
        return self.head(self.pool(self.embed(features).relu(), padding).flatten(1))


def program() -> ExportedProgram:
    padding = torch.zeros(2, 12, 1)
    padding[0, 9:] = padding[1, 6:] = -1e4
    return export(Classifier().eval(), (torch.randn(2, 12, 8) * 3, padding))
