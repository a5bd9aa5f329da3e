"""Detects changes to the weights that a frozen graph shares with the live one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from passviz.capture.snapshots.constants import version_of
from passviz.interpret.closeness import RTOL, Tolerance, gap
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.kernels import training_flag
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.tensors import is_plain, storage_of


class WeightWatch:
    """Tells whether the weights or the submodules of a graph have changed since it was frozen."""

    def __init__(self, plan: FrozenGraph, module: torch.nn.Module) -> None:
        self._module = module
        # Calibration changes observers, which a replay does not run.
        ops = [op for op in plan.walk() if not hasattr(op.held, "calculate_qparams")]
        self._weights = [op.held for op in ops if isinstance(op.held, torch.Tensor)]
        self._submodules = [op.target for op in plan.ops if _calls_a_layer(op)]
        # Batch norm and writes through `.data` do not raise a tensor's version. That happens when
        # a script trains a module, so the values are read wherever a script could do that.
        trained = plan.buffers if any(map(training_flag, ops)) else ()
        self._trainable = [op.held for op in ops if op.kind == "get_attr" or op in trained]
        self._stamp = self._read()

    @property
    def has_changed(self) -> bool:
        return self._read() != self._stamp

    def _read(self) -> object:
        named = dict(self._module.named_modules(remove_duplicate=False)) if self._submodules else {}
        layers = [named[name] for name in self._submodules if name in named]
        tensors = (tensor for held in (*self._trainable, *layers) for tensor in _tensors(held))
        return (
            list(map(version_of, self._weights)),
            [
                (id(each), each.training, each.extra_repr())
                for layer in layers
                for each in layer.modules()
            ],
            [
                (storage_of(each), repr(each.sum().item()))
                for each in tensors
                if is_plain(each) and each.dtype in RTOL
            ],
        )


def _calls_a_layer(op: Op) -> bool:
    is_guard = op.name.startswith("_guards_fn")
    return op.kind == "call_module" and not (is_guard or hasattr(op.held, "calculate_qparams"))


def replaces_weights(before: FrozenGraph, after: FrozenGraph) -> bool:
    """Return whether a weight or submodule that both graphs read under one name differs."""
    old = {(op.id, op.target): op.held for op in before.walk() if op.kind != "call_function"}
    for op in after.walk():
        was = old.get((op.id, op.target)) if op.kind != "call_function" else None
        if isinstance(was, torch.Tensor | torch.nn.Module) and was is not op.held:
            with suppress(NotComparable):
                old_tensors, tensors = ([*_tensors(held)] for held in (was, op.held))
                is_alike = isinstance(was, torch.Tensor) or repr(was) == repr(op.held)
                if is_alike and not gap(old_tensors, tensors, Tolerance(0.0, 0.0)):
                    continue
            return True
    return False


def _tensors(held: Any) -> Iterator[torch.Tensor]:
    if isinstance(held, torch.Tensor):
        yield held
    elif isinstance(held, torch.nn.Module):
        yield from held.parameters()
        yield from held.buffers()
