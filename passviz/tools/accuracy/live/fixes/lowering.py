"""Lowers a model that has a fix applied, by repeating the script's own lowering calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from passviz.apply.hooks import hooked
from passviz.capture.injected import InjectedPass
from passviz.switches import Switches
from passviz.switches.program import ProgramSwitches
from passviz.tools.accuracy.live.copying import shared_copy
from passviz.tools.accuracy.live.watching.calls import CallLog, LoggedCall


class NotLowered(Exception):
    """No logged calls lead from the model to an ExecuTorch program."""


@dataclass(frozen=True)
class PipelineChanges:
    """The passes that the user has switched off, and those added with `@before` or `@after`."""

    switches: Switches
    injected: Sequence[InjectedPass] = ()

    def applied(self) -> AbstractContextManager[None]:
        if not (self.switches or self.injected):
            return nullcontext()
        return hooked(ProgramSwitches(self.switches, hooked), self.injected)

    def skipping(self, name: str) -> PipelineChanges:
        own = self.switches
        return PipelineChanges(Switches(own.file, {**own.option, name: False}), self.injected)


class Relowering:
    """Repeats each logged call that depends on a replaced module or program."""

    def __init__(self, log: CallLog, changes: PipelineChanges, method: str) -> None:
        self.log, self.changes, self.method = log, changes, method
        self.real: Any = None  # the program's own result of the call that `lower` last ended with

    def lower(self, replacements: Mapping[int, Any]) -> Any:
        """Return the ExecutorchProgramManager. Raises NotLowered, or whatever lowering raises."""
        new, edge = dict(replacements), None
        with self.changes.applied():
            for call in self.log.calls:
                result = replacements.get(id(call.result)) if not call.is_pass else None
                result = _repeated(call, new) if result is None else result
                if result is None:
                    continue
                new[id(call.result)] = result
                if isinstance(result, ExportedProgram):
                    new[id(call.result.graph_module)] = result.graph_module
                elif hasattr(result, "write_to_file"):
                    self.real = call.result
                    return result
                elif hasattr(result, "to_executorch"):
                    edge = result
            if edge is not None:
                # The program stopped at the edge dialect, so try to finish in the default way.
                with suppress(Exception):
                    import_module("executorch.kernels.quantized")
                    return edge.to_executorch()
        raise NotLowered


def _repeated(call: LoggedCall, new: Mapping[int, Any]) -> Any:
    """Return a call's result for the new values of its arguments, or None if it has none."""

    def current(value: Any) -> Any:
        if id(value) in new or not isinstance(value, nn.Module):
            return new.get(id(value), value)
        inner = {each: new[id(each)] for each in value.modules() if id(each) in new}
        return shared_copy(value, inner) if inner else value

    leaves, structure = pytree.tree_flatten(call.arguments)
    changed = list(map(current, leaves))
    if all(a is b for a, b in zip(leaves, changed, strict=True)):
        return None
    args, kwargs = pytree.tree_unflatten(changed, structure)
    scripts_switches = PipelineChanges(call.switches or Switches())
    with torch.set_grad_enabled(call.grad_enabled), scripts_switches.applied():
        if not call.is_pass:
            return call.function(*args, **kwargs)
        # A function may need other arguments. Without it the size differs, which is reported.
        with suppress(Exception):
            result = call.function(*args)
            result = getattr(result, "graph_module", result)
            return result if isinstance(result, fx.GraphModule) else args[0]
    return args[0]
