"""Replaces a model's weights and inputs with random values of a similar kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from passviz.tools.reduce.jobs import Cut, ModelTensors


def randomize(weights: Mapping[str, Any], inputs: Any, cut: Cut) -> tuple[Any, ModelTensors]:
    """Apply the cut's choice of values. Return the new inputs, and the names of all tensors.

    Weights are changed in place. A tensor that stays real is copied, because saving a view would
    write all of the tensor that it is a view of.
    """

    def new_values(name: str, old: torch.Tensor, place: int) -> torch.Tensor:
        if cut.seed is None or name in cut.real:
            return old.detach().clone()
        return random_like(old, torch.Generator().manual_seed(1000 * cut.seed + place))

    # Tied weights are one tensor, and so stay tied.
    by_id = {id(each): (name, each) for name, each in weights.items() if torch.is_tensor(each)}
    for place, (name, weight) in enumerate(by_id.values()):
        weight.data = new_values(name, weight, place)
    leaves, spec = pytree.tree_flatten(inputs)
    names = {at: f"input {at}" for at, each in enumerate(leaves) if torch.is_tensor(each)}
    for at, name in names.items():
        values = new_values(name, leaves[at], len(by_id) + at)
        leaves[at] = values.requires_grad_(leaves[at].requires_grad)
    tensors = ModelTensors(tuple(name for name, _ in by_id.values()), tuple(names.values()))
    return pytree.tree_unflatten(leaves, spec), tensors


def random_like(old: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Return a random tensor that shares only its magnitude and its signs with `old`.

    So variances and scales stay positive, a tensor of zeros stays zero, and indices stay in range.
    """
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
