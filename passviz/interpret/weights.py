"""Detects changes to the weights that a frozen graph shares with the live one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from passviz.capture.snapshots.constants import version_of
from passviz.interpret.closeness import Tolerance, gap
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.kernels import training_flag
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.tensors import is_plain, storage_of


class WeightWatch:
    """Tells whether a graph's weights, or the modes of its submodules, have changed in place."""

    def __init__(self, plan: FrozenGraph) -> None:
        # Calibration changes observers, which a replay does not run.
        ops = [op for op in plan.walk() if not hasattr(op.held, "calculate_qparams")]
        self._held = [op.held for op in ops if isinstance(op.held, torch.Tensor | torch.nn.Module)]
        self._modules = [each for each in self._held if isinstance(each, torch.nn.Module)]
        # Batch norm updates its statistics without raising their version, so those are read.
        buffers = [op.held for op in plan.buffers] if any(map(training_flag, ops)) else []
        buffers += [buffer for module in self._modules for buffer in module.buffers()]
        self._statistics = [each for each in buffers if is_plain(each) and each.dim() == 1]
        self._stamp = self._read()

    @property
    def has_changed(self) -> bool:
        return self._read() != self._stamp

    def _read(self) -> object:
        tensors = (tensor for held in self._held for tensor in _tensors(held))
        return (
            [(storage_of(tensor), version_of(tensor)) for tensor in tensors],
            [inner.training for module in self._modules for inner in module.modules()],
            [repr(each.sum().item()) for each in self._statistics],
        )


def replaces_weights(before: FrozenGraph, after: FrozenGraph) -> bool:
    """Return whether a weight or submodule that both graphs read under one name differs."""
    old = {(op.id, op.target): op.held for op in before.walk() if op.kind != "call_function"}
    for op in after.walk():
        was = old.get((op.id, op.target)) if op.kind != "call_function" else None
        if isinstance(was, torch.Tensor | torch.nn.Module) and was is not op.held:
            with suppress(NotComparable):
                tensors = ([*_tensors(held)] for held in (was, op.held))
                is_alike = isinstance(was, torch.Tensor) or repr(was) == repr(op.held)
                if is_alike and not gap(*tensors, Tolerance(0.0, 0.0)):  # type: ignore[call-arg]
                    continue
            return True
    return False


def _tensors(held: Any) -> Iterator[torch.Tensor]:
    if isinstance(held, torch.Tensor):
        yield held
    elif isinstance(held, torch.nn.Module):
        yield from held.parameters()
        yield from held.buffers()
