"""Measures how each node's value differs between two runs, for the diagram and the inspector."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from passviz.interpret.closeness import Tolerance, gap
from passviz.interpret.comparison import Mismatch, counterparts
from passviz.interpret.frozen import Op
from passviz.interpret.replay import Replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.tensors import is_plain
from passviz.trace.finding import NodeError, Spread

_MOST_NODES = 200  # on either side of the first node that differs
_LARGEST = 3
_FEW_ELEMENTS = 16  # the range of a smaller tensor would give its values away


def node_errors(
    before: Replay, after: Replay, found: Mismatch, tolerance: Tolerance
) -> tuple[NodeError, ...]:
    """Compare the nodes around a mismatch with the nodes that they were, or that they replaced."""
    tolerance = replace(tolerance, precision=before.precision)
    earlier = counterparts(before.plan, after.plan)
    ops = [op for op in after.plan.walk() if op.kind.startswith("call_") and op in earlier]
    first = ops.index(found.op) if found.op in ops else 0
    computed = _computed_from_inputs(after)
    errors = []
    for op in ops[max(first - _MOST_NODES, 0) : first + _MOST_NODES]:
        now = after.values.get(op)
        olds = [was for was in map(before.values.get, earlier[op]) if _are_alike(was, now)]
        if op.id is not None and olds:
            with suppress(NotComparable, RuntimeError):  # packed types have no arithmetic
                errors.append(_node_error(op.id, olds, now, tolerance, op in computed))
    return tuple(errors)


def _computed_from_inputs(run: Replay) -> set[Op]:
    """Return the nodes that depend on an input. The range of any other would describe a weight."""
    computed = set(run.plan.inputs)
    for op in run.plan.ops:
        if not computed.isdisjoint(op.inputs):
            computed.add(op)
    return computed


def _are_alike(was: Any, now: Any) -> bool:
    if not (is_plain(was) and is_plain(now)) or was.is_complex() or now.is_complex():
        return False
    return bool(was.shape == now.shape and now.numel())


def _node_error(
    node: int, olds: list[torch.Tensor], now: torch.Tensor, tolerance: Tolerance, may_range: bool
) -> NodeError:
    agreeing = next((was for was in olds if not gap(was, now.to(was.dtype), tolerance)), None)
    was, now = (olds[0] if agreeing is None else agreeing).double(), now.double()
    may_range = may_range and now.numel() >= _FEW_ELEMENTS
    spreads = _spread(was, may_range), _spread(now, may_range)
    if agreeing is not None:
        return NodeError(node, *spreads)
    same = (was == now) | (was.isnan() & now.isnan())
    errors = (now - was).abs().masked_fill(same, 0.0).nan_to_num(math.inf, math.inf)
    sizes, places = errors.flatten().topk(min(_LARGEST, int((~same).sum())))
    largest = tuple(
        (_index(place, now.shape), f"{size:.3g}")
        for size, place in zip(sizes.tolist(), places.tolist(), strict=True)
    )
    scale = float(was.nan_to_num(0.0, 0.0, 0.0).norm())
    share = min(float(errors.norm()) / scale, 1.0) if scale else 1.0
    return NodeError(node, *spreads, largest, float(f"{share:.2g}"))


def _index(flat: int, shape: torch.Size) -> tuple[int, ...]:
    return tuple(flat // math.prod(shape[dim + 1 :]) % size for dim, size in enumerate(shape))


def _spread(value: torch.Tensor, may_range: bool) -> Spread:
    numbers = value[~value.isnan()]
    nans = value.numel() - numbers.numel()
    if not (may_range and numbers.numel()):
        return Spread(nans=nans)
    return Spread(f"{float(numbers.min()):.3g}", f"{float(numbers.max()):.3g}", nans)
