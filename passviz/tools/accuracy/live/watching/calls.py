"""Logs the script's calls of `torch.export.export` and of ExecuTorch's lowering functions.

The log tells which model a graph was exported from, and lets a fix be lowered with the same calls.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from passviz.capture.patches import Patches
from passviz.capture.snapshots.constants import outside_modes
from passviz.diagnostics import log
from passviz.interpret.inputs import model_inputs
from passviz.interpret.text import error_text
from passviz.switches import Switches
from passviz.switches.program import ProgramSwitches
from passviz.tools.accuracy.live.copying import Call, cloned_call, frozen_with_state, shared_copy
from passviz.tools.accuracy.live.watching.exports import ModuleExport
from passviz.tools.accuracy.live.watching.llm import LlmWatcher
from passviz.tools.accuracy.live.watching.swaps import SwapWatcher

_LOWERING = "executorch.exir.program._program"
_STAGES = (
    "to_edge",
    "to_edge_transform_and_lower",
    "EdgeProgramManager.exported_program",
    "EdgeProgramManager.transform",
    "EdgeProgramManager.to_backend",
    "EdgeProgramManager.to_executorch",
)


@dataclass(frozen=True, eq=False)
class LoggedCall:
    """A call of the program's that led from a model towards its .pte."""

    function: Callable[..., Any]
    arguments: Call
    result: Any
    grad_enabled: bool
    switches: Switches | None  # those of the `apply_switches` block around it
    is_pass: bool = False  # the script ran this pass itself, and its arguments are a guess


@dataclass(frozen=True)
class Lineage:
    """What is known about where a graph comes from."""

    example: Call | None = None
    export: ModuleExport | None = None  # set if its model had quantized modules
    wraps: bool = False  # its model has a submodule that `convert_pt2e` returned
    error: str = ""  # why such a model could not be copied


class CallLog:
    """Hooks export and the stages of a lowering. `calls` stays empty unless `keeps_calls`,
    because it keeps every intermediate program alive."""

    def __init__(self, patches: Patches, keeps_calls: bool) -> None:
        self.is_watching = True  # false inside a call, so that only the outermost is logged
        self.calls: list[LoggedCall] = []
        self.exports: list[ModuleExport] = []
        # The results of `convert_pt2e`. They are kept alive, so that their ids stay unique.
        self.converted: set[nn.Module] = set()
        self.swaps, self._llm = SwapWatcher(patches), LlmWatcher(patches)
        self._keeps_calls, self._patches = keeps_calls, patches
        self._lineages: WeakKeyDictionary[fx.GraphModule, Lineage] = WeakKeyDictionary()
        self._hook(torch.export.export, self._exported)
        self._hook(ExportedProgram.run_decompositions, self._derived)
        self._hook(ExportedProgram.module, self._derived)
        self._compiled_call: tuple[nn.Module, Call] | None = None
        patches.after_import("torch._dynamo.eval_frame", self._hook_compile)
        patches.after_import(_LOWERING, self._hook_lowering)

    def lineage_of(self, module: fx.GraphModule) -> Lineage:
        return self._lineages.get(module, Lineage())

    def add_pass(self, subject: Any, before: fx.GraphModule, after: fx.GraphModule) -> None:
        """Log a pass that the script has run on a graph module, outside any logged call."""
        if self.is_watching:
            self._log(subject, ((before,), {}), after, is_pass=True)

    def export_compiled_model(self) -> None:
        """Export the quantized model that the program compiled, if any, with its first inputs."""
        if self._compiled_call:
            model, call = self._compiled_call
            try:
                with torch.no_grad():
                    torch.export.export(model, *call)
            except Exception:  # torch.compile takes much that export does not
                log.exception("exporting the compiled model failed")

    def _hook_compile(self, module: ModuleType) -> None:
        self._patches.intercept(module.OptimizedModule.__call__, self._call_compiled)

    def _call_compiled(self, original: Any, compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_first = not (torch.compiler.is_compiling() or self._compiled_call)
        if is_first and self.swaps.within(compiled._orig_mod):
            self._compiled_call = compiled._orig_mod, cloned_call((args, kwargs))
        return original(compiled, *args, **kwargs)

    def _hook_lowering(self, module: ModuleType) -> None:
        for name in _STAGES:
            self._hook(attrgetter(name)(module), lambda call, result: None)

    def _hook(self, function: Any, after: Callable[[Call, Any], None]) -> None:
        self._patches.intercept(function, partial(self._outermost, function, after))

    def _outermost(
        self, function: Any, after: Any, original: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        if not self.is_watching:
            return original(*args, **kwargs)
        self.is_watching = False
        try:
            result = original(*args, **kwargs)
            after((args, kwargs), result)
        finally:
            self.is_watching = True
        self._log(function, (args, kwargs), result)
        return result

    def _log(self, function: Any, arguments: Call, result: Any, is_pass: bool = False) -> None:
        if self._keeps_calls:
            switches = ProgramSwitches.active.switches if ProgramSwitches.active else None
            grad = torch.is_grad_enabled()
            self.calls.append(LoggedCall(function, arguments, result, grad, switches, is_pass))

    def _derived(self, call: Call, result: Any) -> None:
        program = call[0][0]
        known = self._lineages.get(program.graph_module, Lineage(program.example_inputs))
        self._lineages[getattr(result, "graph_module", result)] = known

    def _exported(self, call: Call, program: ExportedProgram) -> None:
        args, kwargs = call
        model = args[0] if args else kwargs["mod"]
        rest = args[1:], {name: value for name, value in kwargs.items() if name != "mod"}
        known = self._lineages.get(model)
        wraps = any(each is not model and each in self.converted for each in model.modules())
        try:
            export = known.export if known else self._module_export(model, rest, program)
        except Exception as error:  # a failed copy must not stop the user's export
            log.exception("copying the exported model failed")
            lineage = Lineage(error=f"copying the model raised {error_text(error)}")
        else:
            lineage = Lineage(program.example_inputs, export, wraps)
        self._lineages[program.graph_module] = lineage

    def _module_export(
        self, model: nn.Module, rest: Call, program: ExportedProgram
    ) -> ModuleExport | None:
        swaps, llm = self.swaps.within(model), self._llm.sources.get(model)
        if not (swaps or llm):
            return None
        with outside_modes():
            own = shared_copy(model)
            plan, example = frozen_with_state(program), model_inputs(program, None)
        grad = torch.is_grad_enabled()
        self.exports.append(ModuleExport(own, rest, grad, swaps, llm, plan, example, program))
        return self.exports[-1]
