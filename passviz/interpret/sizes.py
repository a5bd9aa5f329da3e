"""Gives symbolic sizes concrete values, without adding a guard to the lowering's shapes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree

from passviz.capture.snapshots.values import SYMBOLIC
from passviz.interpret.frozen import FrozenGraph

Sizes = Mapping[Any, int]  # by sympy symbol


def concrete(size: Any, sizes: Sizes) -> Any:
    """A plain number, or None where it depends on data."""
    if not isinstance(size, SYMBOLIC):
        return size
    expression = size.node.expr
    if not expression.free_symbols <= sizes.keys():
        return None
    return size.node.pytype(_evaluated(expression, sizes))


def trial_sizes(plan: FrozenGraph) -> list[Sizes]:
    """The sizes that the model was exported with; if any is dynamic, then another allowed set.

    The second tells a dynamic size from a fixed one that happens to equal its example.
    """
    hints: dict[Any, int] = {}
    environment = None
    for op in plan.inputs:
        for size in symbolic_sizes(op.meta.get("val")):
            environment = size.node.shape_env
            known = environment.backed_var_to_val
            hints |= {s: int(known[s]) for s in size.node.expr.free_symbols if s in known}
    other = dict(hints)
    for symbol, hint in hints.items():
        for size in (hint + 1, hint - 1, hint * 2, hint // 2, hint + 2, hint - 2):
            if size >= 2 and _allowed({**other, symbol: size}, environment):
                other[symbol] = size
                break
    return [hints] if other == hints else [hints, other]


def symbolic_sizes(val: Any) -> list[Any]:
    leaves = pytree.tree_leaves(val)
    sizes = [s for v in leaves for s in (v.shape if isinstance(v, torch.Tensor) else (v,))]
    return [size for size in sizes if isinstance(size, torch.SymInt)]


def memory_format(val: Any) -> torch.memory_format | None:
    """Contiguous, channels-last or neither, as `is_contiguous` would tell but for its guards."""
    if not isinstance(val, torch.Tensor):
        return None
    sizes, strides = ([_hint(n) for n in numbers] for numbers in (val.shape, val.stride()))
    orders = {torch.contiguous_format: range(val.dim()), torch.channels_last: (0, 2, 3, 1)}
    for name, order in orders.items():
        if len(order) == val.dim():
            steps = [strides[axis] for axis in order if sizes[axis] > 1 and strides[axis]]
            if steps == sorted(steps, reverse=True):
                return name
    return None


def _hint(number: Any) -> int:
    return (number.node.hint or 2) if isinstance(number, torch.SymInt) else number


def _allowed(sizes: Sizes, environment: Any) -> bool:
    for symbol, size in sizes.items():
        bounds = environment.var_to_range[symbol]
        if not bounds.lower <= size <= bounds.upper:
            return False
    guards = [guard.expr for guard in environment.guards]
    guards += [a.expr for group in environment.deferred_runtime_asserts.values() for a in group]
    return all(_evaluated(g, sizes) for g in guards if g.free_symbols <= sizes.keys())


def _evaluated(expression: Any, sizes: Sizes) -> Any:
    return expression.xreplace({s: sympy.Integer(sizes[s]) for s in expression.free_symbols})
