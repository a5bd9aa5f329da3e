"""Gives symbolic sizes concrete values, without adding a guard to the lowering's shapes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree

from passviz.capture.snapshots.values import SYMBOLIC
from passviz.interpret.frozen import FrozenGraph

Sizes = Mapping[Any, int]  # by sympy symbol

_UNBOUNDED = 2**30
_NEAR = 32
# A graph may be run where its tensors hold so many elements, or so many times the example's.
_AFFORDABLE_ELEMENTS, _AFFORDABLE_GROWTH = 4_000_000, 2


def concrete(size: Any, sizes: Sizes) -> Any:
    """Return a size as a plain number, or None if it depends on data."""
    if not isinstance(size, SYMBOLIC):
        return size
    expression = size.node.expr
    if not expression.free_symbols <= sizes.keys():
        return None
    return size.node.pytype(_evaluated(expression, sizes))


def hint_of(value: Any) -> Any:
    """Return a symbolic size's value in the traced call, or None. Other values are unchanged."""
    return value.node.hint if isinstance(value, SYMBOLIC) else value


def trial_sizes(plan: FrozenGraph) -> list[Sizes]:
    """Return the sizes that the model was exported with and, if any is dynamic, a second set.

    The second tells a dynamic size from a fixed one that happens to equal its example.
    """
    hints, environment = _hints(plan)
    other = dict(hints)
    for symbol, hint in hints.items():
        for size in (hint + 1, hint - 1, hint * 2, hint // 2, hint + 2, hint - 2):
            if size >= 2 and _allowed({**other, symbol: size}, environment):
                other[symbol] = size
                break
    return [hints] if other == hints else [hints, other]


def size_range(size: Any) -> tuple[int, float]:
    """Return the current range of a size. Torch treats a lower bound of 0 or 1 as 2."""
    if not isinstance(size, torch.SymInt):
        return size, size
    expression = size.node.expr
    if expression.is_number:
        return int(expression), int(expression)
    bounds = size.node.shape_env.bound_sympy(expression)
    high = math.inf if bounds.upper > _UNBOUNDED else int(bounds.upper)
    return (int(bounds.lower) if bounds.lower > 2 else int(min(2, high))), high


def end_sizes(plan: FrozenGraph, declared: Mapping[Any, Any]) -> list[list[Sizes]]:
    """Return the sets of sizes to try at each end of the dynamic range, the outermost first.

    `declared` is the program's `range_constraints`, which alone tell that 1 is allowed. The upper
    end is capped so that running the graph there is affordable.
    """
    hints, environment = _hints(plan)
    if not hints:
        return []
    least, most = {}, {}
    for symbol, hint in hints.items():
        bounds = environment.var_to_range[symbol]
        takes_one = symbol in declared and declared[symbol].lower == 1
        least[symbol] = 1 if takes_one else min(hint, max(2, int(max(bounds.lower, 0))))
        most[symbol] = 2 * hint + 1 if bounds.upper > _UNBOUNDED else int(bounds.upper)
    shapes = Counter(
        tuple(size.node.expr if isinstance(size, torch.SymInt) else size for size in val.shape)
        for op in plan.walk()
        for val in pytree.tree_leaves(op.meta.get("val") if op.held is None else None)
        if isinstance(val, torch.Tensor)
    )
    budget = max(_AFFORDABLE_GROWTH * _elements(shapes, hints), _AFFORDABLE_ELEMENTS)
    while _elements(shapes, most) > budget:
        most = {symbol: (hints[symbol] + size) // 2 for symbol, size in most.items()}
    ends = []
    for end in (least, most):
        inwards = [{s: n + (n < hints[s]) - (n > hints[s]) for s, n in end.items()}]
        inwards.append({s: (n + hints[s] + (n > hints[s])) // 2 for s, n in end.items()})
        tries = [_nearest_allowed(each, hints, environment) for each in (end, *inwards)]
        ends.append([each for i, each in enumerate(tries) if each not in (hints, *tries[:i])])
    return [tries for tries in ends if tries]


def symbolic_sizes(val: Any) -> list[Any]:
    leaves = pytree.tree_leaves(val)
    sizes = [s for v in leaves for s in (v.shape if isinstance(v, torch.Tensor) else (v,))]
    return [size for size in sizes if isinstance(size, torch.SymInt)]


def memory_format(val: Any) -> torch.memory_format | None:
    """Return the memory format of a tensor, without adding guards as `is_contiguous` would."""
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


def _hints(plan: FrozenGraph) -> tuple[dict[Any, int], Any]:
    hints: dict[Any, int] = {}
    environment = None
    for op in plan.inputs:
        for size in symbolic_sizes(op.meta.get("val")):
            environment = size.node.shape_env
            known = environment.backed_var_to_val
            hints |= {s: int(known[s]) for s in size.node.expr.free_symbols if s in known}
    return hints, environment


def _elements(shapes: Mapping[tuple[Any, ...], int], sizes: Sizes) -> int:
    def length(size: Any) -> int:
        if isinstance(size, int):
            return size
        return int(_evaluated(size, sizes)) if size.free_symbols <= sizes.keys() else 1

    return sum(count * math.prod(map(length, shape)) for shape, count in shapes.items())


def _nearest_allowed(wanted: Sizes, hints: Sizes, environment: Any) -> Sizes:
    if _holds(wanted, environment):
        return wanted
    found = dict(hints)
    for symbol, size in wanted.items():
        towards_hint = range(size, hints[symbol], 1 if size < hints[symbol] else -1)[:_NEAR]
        allowed = (n for n in towards_hint if _holds({**found, symbol: n}, environment))
        found[symbol] = next(allowed, hints[symbol])
    return found


def _hint(number: Any) -> int:
    return (number.node.hint or 2) if isinstance(number, torch.SymInt) else number


def _allowed(sizes: Sizes, environment: Any) -> bool:
    for symbol, size in sizes.items():
        bounds = environment.var_to_range[symbol]
        if not bounds.lower <= size <= bounds.upper:
            return False
    return _holds(sizes, environment)


def _holds(sizes: Sizes, environment: Any) -> bool:
    guards = [guard.expr for guard in environment.guards]
    guards += [a.expr for group in environment.deferred_runtime_asserts.values() for a in group]
    return all(_evaluated(g, sizes) for g in guards if g.free_symbols <= sizes.keys())


def _evaluated(expression: Any, sizes: Sizes) -> Any:
    return expression.xreplace({s: sympy.Integer(sizes[s]) for s in expression.free_symbols})
