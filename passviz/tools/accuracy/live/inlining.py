"""Inlines the regions that export makes of `torch.no_grad()`, which would hide their layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from operator import getitem
from typing import Any

import torch
from torch import fx

from passviz.interpret.frozen import FrozenGraph, Op


def inlined(plan: FrozenGraph) -> FrozenGraph:
    """Return the graph without grad regions. They mean nothing here, where no gradient is taken."""
    if not any(map(_is_region, plan.ops)):
        return plan
    ops: list[Op] = []
    _add(plan.ops, {}, ops)
    return replace(plan, ops=tuple(ops))


def _is_region(op: Op) -> bool:
    return op.target is torch.ops.higher_order.wrap_with_set_grad_enabled


def _add(source: Sequence[Op], new: dict[Op, Any], ops: list[Op]) -> None:
    """Append copies of some ops. `new` has what stands for each: an op, or a region's results."""
    for op in (each for each in source if each not in new):
        args, kwargs = op.arguments(new.__getitem__)
        if _is_region(op):
            body = op.args[1].held
            inner = dict(zip(body.inputs, args[2:], strict=True))
            _add(body.ops[:-1], inner, ops)
            new[op] = body.ops[-1].arguments(inner.__getitem__)[0][0]
        elif op.target is getitem and _is_region(op.args[0]):
            new[op] = args[0][args[1]]
        else:
            inputs: list[Any] = []
            fx.node.map_aggregate((args, kwargs), inputs.append)
            operands = tuple(each for each in inputs if isinstance(each, Op))
            # An op without operands stays the same object, by which the graph knows its buffers.
            new[op] = replace(op, args=args, kwargs=kwargs, inputs=operands) if operands else op
            ops.append(new[op])
