"""Healthy models on which upstream's passes fire, as seeds for the campaigns of `fuzz`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

TARGETS = {
    "xnnpack": (
        "FuseActivationPass",
        "FuseBatchNormPass",
        "DecomposeBatchNorm",
        "DecomposeConcatenate",
        "Conv1dUnsqueezePass",
        "ChannelsLastTaggedReshapePass",
    ),
    "inductor": (
        "remove_noop_ops",
        "constant_fold_uniform_value",
        "pointless_view_pair",
        "pointless_permute_pair",
        "pointless_cumsum_replacement",
        "splitwithsizes_cat_replace",
        "cat_splitwithsizes_replace",
        "addmm",
        "reciprocal_sqrt_to_rsqrt",
        "_sfdp_pattern_1",
    ),
}


class _Image(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.block = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.tail = nn.Sequential(nn.MaxPool2d(2), nn.BatchNorm2d(4), nn.PReLU(4))

    def forward(self, x: Tensor) -> Tensor:
        y = self.tail(self.block(x))
        return functional.hardtanh(y + y.sigmoid())


class _Sequence(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.linear = nn.Conv1d(3, 4, 3), nn.Linear(6, 5)

    def forward(self, x: Tensor) -> Tensor:
        y = self.linear(self.conv(x)).relu()
        return torch.cat([y, y.sigmoid(), y.abs(), -y, y * y, y.floor()], 1)


class _Function(nn.Module):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor, y: Tensor, z: Tensor) -> object:
        return self.function(x, y, z)


def _rearrange(x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, ...]:
    return (
        x.sin().view(-1).view(4, 6).cos(),
        y.sin().permute(1, 0).permute(1, 0).cos(),
        torch.cat(z.exp().split_with_sizes([2, 4], 1), 1).sin(),
        *(part.sin() for part in torch.cat([x, y], 1).split_with_sizes([6, 6], 1)),
        (y.cos().clone() * torch.ones(4, 6) + torch.zeros(4, 6)).tanh(),
    )


def _compute(x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, ...]:
    return (
        (x @ y.t() + z[0, :4]).tanh(),
        x.abs().sqrt().reciprocal() + y,
        torch.full((4, 6), 2).cumsum(1) * z,
    )


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q @ k.transpose(-2, -1)).div(2.0).softmax(-1) @ v


def saved_models(backend: str, folder: Path) -> list[Path]:
    """Save a backend's models, and return the sources to give to `passviz fuzz`."""
    torch.manual_seed(0)
    matrices, heads = ([torch.randn(shape) for _ in "xyz"] for shape in ((4, 6), (2, 3, 8, 4)))
    by_backend: dict[str, list[tuple[nn.Module, list[Tensor]]]] = {
        "xnnpack": [(_Image(), [torch.randn(2, 3, 8, 8)]), (_Sequence(), [torch.randn(2, 3, 8)])],
        "inductor": [
            (_Function(_rearrange), matrices),
            (_Function(_compute), matrices),
            (_Function(_attend), heads),
        ],
    }
    models = by_backend[backend]
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{backend}_{number}.pt2" for number in range(len(models))]
    for path, (model, inputs) in zip(paths, models, strict=True):
        torch.export.save(torch.export.export(model.eval(), tuple(inputs)), path)
    return paths
