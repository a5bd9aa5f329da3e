"""Runs control-flow ops in plain Python. The versions in torch would try to trace the bodies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from passviz.interpret.semantics.base import NotComparable

Body = Callable[..., Any]

MAX_ITERATIONS = 10_000


def _cond(taken: Any, if_true: Body, if_false: Body, operands: Sequence[Any]) -> Any:
    return (if_true if taken else if_false)(*operands)


def _while_loop(test: Body, body: Body, carried: Sequence[Any], fixed: Sequence[Any]) -> Any:
    for _ in range(MAX_ITERATIONS):
        if not pytree.tree_leaves(test(*carried, *fixed))[0]:
            return tuple(carried)
        carried = body(*carried, *fixed)
    raise NotComparable(f"a while_loop has not ended after {MAX_ITERATIONS:,} iterations")


def _map(body: Body, mapped: Sequence[Any], fixed: Sequence[Any]) -> Any:
    rows = [body(*row, *fixed) for row in zip(*mapped, strict=True)]
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def _scan(body: Body, carried: Sequence[Any], scanned: Sequence[Any], fixed: Sequence[Any]) -> Any:
    rows = []
    for row in zip(*scanned, strict=True):
        results = pytree.tree_leaves(body(*carried, *row, *fixed))
        carried, produced = results[: len(carried)], results[len(carried) :]
        rows.append(produced)
    return [*carried, *(torch.stack(column) for column in zip(*rows, strict=True))]


def _call_delegate(delegate: Body, *operands: Any) -> Any:
    return delegate(*operands)


CONTROL_FLOW: dict[str, Body] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "map_impl": _map,
    "scan": _scan,
    "executorch_call_delegate": _call_delegate,
}
