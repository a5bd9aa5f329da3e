"""How a standalone script holds a compiled module against eager. It needs only torch."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree


def effects(run: Any, module: Any, args: Any, compiled: bool) -> dict[str, Any]:
    """All that a caller sees of one call: results, writes, shared memory and gradients."""
    module, args = copy.deepcopy((module, args))
    torch.manual_seed(0)
    results = pytree.tree_leaves(run(module, args, compiled))
    outputs = {f"output {i}": each for i, each in enumerate(results) if torch.is_tensor(each)}
    given = {f"input {i}": each for i, each in enumerate(args)} | module.state_dict(keep_vars=True)
    seen = {name: each.detach().clone() for name, each in (outputs | given).items()}
    for name, output in outputs.items():
        shared = (key for key, each in given.items() if torch._C._is_alias_of(output, each))
        seen[f"the memory of {name}"] = next(shared, "its own")
    ends = [each for each in outputs.values() if each.requires_grad]
    leaves = {name: each for name, each in given.items() if each.requires_grad}
    if ends and leaves:
        torch.manual_seed(1)
        tangents = [torch.randn(each.shape, dtype=each.dtype) for each in ends]
        found = torch.autograd.grad(ends, [*leaves.values()], tangents, materialize_grads=True)
        seen |= {f"the gradient of {name}": each for name, each in zip(leaves, found, strict=True)}
    return seen


def check_compiled(run: Any, module: Any, args: Any, check: Callable[..., None]) -> None:
    expected = effects(run, module, args, compiled=False)
    actual = effects(run, module, args, compiled=True)
    for name, wanted in expected.items():
        got, said = actual[name], f"The results differ in {name}"
        if isinstance(wanted, str):
            assert got == wanted, f"{said}: it is {got}, and in eager {wanted}."
        else:
            check([got], [wanted], said=said)
