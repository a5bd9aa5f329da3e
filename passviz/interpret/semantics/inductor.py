"""The meaning of the graphs of `torch.compile`, which have their own strides and random ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.semantics.base import BackendSemantics, OpCall, ValueOf
from passviz.interpret.sizes import hint_of

INDUCTOR = "Inductor"
KERNEL_SEED = 104729  # what the global generator is seeded with before generated code runs

_LOW_BITS = 0xFFFFFFFF
_SEED_OPS = ("prims::inductor_seed", "prims::inductor_seeds")
_DROPOUTS = (torch.nn.functional.dropout, torch.dropout, torch.ops.aten.dropout.default)


class InductorSemantics(BackendSemantics):
    """Runs Inductor's graphs so that each version of a graph draws the same random numbers."""

    def run(self, op: Op, value_of: ValueOf, call: OpCall) -> Any:
        args, kwargs = fx.node.map_aggregate(op.arguments(value_of), hint_of)
        if op.target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
            # Inductor chooses the strides, and turns every view into a reshape.
            return args[0].reshape(args[1])
        if op.target in _DROPOUTS:
            return _dropout(*args, **kwargs)
        if op.operator == "aten::native_dropout" and args[2] and 0 < args[1] < 1:
            kept = _kept(*args[:2])
            return kept * args[0] * (1 / (1 - args[1])), kept
        if op.operator in _SEED_OPS:
            return _kernel_seeds(op)[0].to(args[-1])
        # When called as ops, these two draw twice, and so would not match the ops they replace.
        if op.operator == "prims::inductor_random":
            if self.options.kernel_random and args[2] == "rand" and args[1].is_cpu:
                return _kernel_rand(*args[:2])
            return getattr(torch, args[2])(args[0], dtype=torch.float32, device=args[1].device)
        if op.operator == "prims::inductor_randint":
            return torch.randint(*args[:3], device=args[3].device)
        return call(args, kwargs)


def drew_only_seeds(plan: FrozenGraph, state: torch.Tensor) -> bool:
    """Return whether generated code that left the generator in this state drew only its seeds."""
    ops = [op for op in plan.walk() if op.operator in _SEED_OPS]
    return len(ops) == 1 and torch.equal(_kernel_seeds(ops[0])[1], state)


def _dropout(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, **named: bool
) -> torch.Tensor:
    """Apply dropout with the random numbers that Inductor's decomposition of it would draw."""
    training = named.get("train", training)
    if not (training and 0 < p < 1):
        return torch.nn.functional.dropout(input, p, training, inplace)
    result = _kept(input, p) * input * (1 / (1 - p))
    return input.copy_(result) if inplace else result


def _kept(input: torch.Tensor, p: float) -> torch.Tensor:
    return torch.rand(input.shape, device=input.device) > p


def _kernel_seeds(op: Op) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the seeds that generated code draws for an op, and the generator's state after."""
    generator, limits = torch.Generator().manual_seed(KERNEL_SEED), torch.iinfo(torch.int64)
    count = op.args[0] if len(op.args) > 1 else None
    seeds = torch.randint(limits.min, limits.max, [count or 1], generator=generator)
    return seeds if count else seeds[0], generator.get_state()


def _kernel_rand(size: Sequence[int], seed: torch.Tensor) -> torch.Tensor:
    """Return the numbers that `rand` gives in a CPU kernel: Philox 4x32-10 of each index."""
    a = torch.arange(math.prod(size))
    b = c = d = torch.zeros_like(a)
    key = int(seed) & _LOW_BITS, 0
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        mixed = ((second >> 32) ^ b ^ key[0], second, (first >> 32) ^ d ^ key[1], first)
        a, b, c, d = (each & _LOW_BITS for each in mixed)
        key = key[0] + 0x9E3779B9, key[1] + 0xBB67AE85
    return ((a & 0x7FFFFFFF).float() * 4.6566127342e-10).reshape(tuple(size))
