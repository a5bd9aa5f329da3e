"""A tied weight is stored twice: for the embedding on the CPU, and for XNNPACK's linear layer."""

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, export


class TiedLanguageModel(nn.Module):
    def __init__(self, tokens: int = 1000, width: int = 32) -> None:
        super().__init__()
        self.embed = nn.Embedding(tokens, width)
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)
        self.head = nn.Linear(width, tokens, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        x = x + self.down(self.up(self.norm(x)).relu())
        return self.head(x).log_softmax(-1)


def program() -> ExportedProgram:
    tokens, length = torch.randint(1000, (1, 8)), Dim("length", max=256)
    return export(TiedLanguageModel().eval(), (tokens,), dynamic_shapes=({1: length},))
