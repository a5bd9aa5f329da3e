"""Swaps a program's weights for random ones, so that it can be shown to others."""

from __future__ import annotations

from functools import partial

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

_SEED = 20  # not 0, from which a user's untrained weights and inputs tend to come


def scramble(program: ExportedProgram, inputs_too: bool) -> None:
    like = partial(_like, generator=torch.Generator().manual_seed(_SEED))
    drawn: dict[int, torch.Tensor] = {}  # tied weights stay tied
    for store in (program.state_dict, program.constants):
        for key, old in list(store.items()):
            if isinstance(old, torch.Tensor):
                new = drawn.setdefault(id(old), like(old))
                is_parameter = isinstance(old, nn.Parameter)
                store[key] = nn.Parameter(new, old.requires_grad) if is_parameter else new
    if inputs_too:
        program.example_inputs = pytree.tree_map_only(torch.Tensor, like, program.example_inputs)


def _like(old: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Only its magnitude, and whether it has negative values, carry over. So variances and
    scales stay positive, zeros stay zeros, and indices stay in range."""
    new = torch.empty_like(old, requires_grad=False)
    if old.numel() == 0:
        return new
    if old.dtype == torch.bool:
        return new.copy_(torch.rand(old.shape, generator=generator) < 0.5)
    if not (old.is_floating_point() or old.is_complex()):
        low, high = int(old.min()), int(old.max())
        bounds = (min(low, 0), max(high, 0) + 1)
        return new.copy_(torch.randint(*bounds, old.shape, generator=generator))
    values = (old.real if old.is_complex() else old).detach().double().nan_to_num(0.0, 0.0, 0.0)
    scale = values.abs().max().log2().ceil().exp2()
    draws = torch.rand(old.shape, generator=generator, dtype=torch.float64)
    return new.copy_(scale * (2 * draws - 1 if (values < 0).any() else (1 + draws) / 2))
