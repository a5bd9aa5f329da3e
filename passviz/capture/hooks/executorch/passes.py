"""Hooks on the passes of ExecuTorch and torchao: their classes, managers and plain functions."""

from __future__ import annotations

from functools import partial
from types import MethodType
from typing import Any

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.hooks.executorch.functions import (
    FUNCTIONS,
    NEWER_FUNCTIONS,
    PROGRAM_MANAGER,
    PROGRAM_PASS,
    PT2E,
)
from passviz.capture.hooks.fx.managers import manage
from passviz.capture.hooks.fx.passes import hook_pass_classes, run_function
from passviz.capture.hooks.fx.rewriting import NO_RETRACES, RewritingHooks
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.pass_objects import first_argument, handle_of
from passviz.capture.pass_steps import PassSteps

_EXIR = "executorch.exir"
_PROGRAM_MANAGER = "ExportedProgramPassManager"


def install(
    installer: HookInstaller, flow: FlowSteps, passes: PassSteps, rewriting: RewritingHooks
) -> None:
    hook_pass_classes(installer, passes, PROGRAM_PASS, None)
    for base in ("_ExportPassBase", "ExportPass"):
        installer.hook(f"{_EXIR}.pass_base:{base}.call_submodule", NO_RETRACES, rewriting.retrace)
    installer.hook(PROGRAM_MANAGER, None, partial(manage, flow, passes))
    transform = f"{_EXIR}.program._program:_transform_with_pass_manager"
    installer.hook(transform, "weights may lag behind their passes", partial(_transform, flow))
    for path, idle_result in (FUNCTIONS | NEWER_FUNCTIONS).items():
        loss = "its changes show as made between passes" if path in FUNCTIONS else None
        installer.hook(path, loss, partial(run_function, passes, idle_result))

    def hook_quantizer(kind: type) -> None:
        installer.hook_methods(kind, ("annotate",), partial(_annotate, passes))

    installer.find(
        f"{PT2E}.quantizer.quantizer:Quantizer",
        "annotations show as made between passes",
        partial(installer.each_subclass, use=hook_quantizer),
    )


def _annotate(
    passes: PassSteps, original: Any, quantizer: Any, /, *args: Any, **kwargs: Any
) -> Any:
    method = MethodType(original, quantizer)
    return passes.run(method, first_argument(args, kwargs), partial(method, *args, **kwargs), None)


def _transform(
    flow: FlowSteps, original: Any, program: Any, /, pass_manager: Any, *args: Any, **kwargs: Any
) -> Any:
    """Locate the graph through its exported program, which is the only way to see its weights."""
    proceed = partial(original, program, pass_manager, *args, **kwargs)
    if type(pass_manager).__name__ == _PROGRAM_MANAGER:  # that manager's own hook gets the program
        return proceed()
    with flow.recording() as is_recorded:
        track = flow.locate(handle_of(program)) if is_recorded else None
        result = proceed()
        if track:
            flow.locate(handle_of(result))
        return result
