"""Hooks on the stages of a lowering."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.observer import LiveProgram
from passviz.capture.pass_objects import GraphHandle, handle_of
from passviz.capture.stack_room import with_stack_room

_PROGRAM = "executorch.exir.program._program"

_QUANTIZE = "torchao.quantization.pt2e.quantize_pt2e"
_STAGES = {
    f"{_QUANTIZE}:prepare_pt2e": "quantize",
    f"{_QUANTIZE}:prepare_qat_pt2e": "quantize",
    f"{_QUANTIZE}:convert_pt2e": "quantize",
    f"{_PROGRAM}:to_edge": "to_edge",
    f"{_PROGRAM}:_gen_edge_manager_for_partitioners": "to_edge",
    f"{_PROGRAM}:EdgeProgramManager.transform": "transform",
    f"{_PROGRAM}:EdgeProgramManager.to_executorch": "to_executorch",
}


def install(installer: HookInstaller, flow: FlowSteps) -> None:
    for path, name in _STAGES.items():
        installer.hook(path, f"passes are not grouped under {name}", partial(run_stage, flow, name))
    installer.hook(f"{_PROGRAM}:to_edge_transform_and_lower", None, partial(_lower, flow))


def _lower(flow: FlowSteps, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Mark the code between this function's stages as a part of the lowering."""
    with flow.recording() as is_recorded:
        flow.lowerings += is_recorded
        try:
            return original(*args, **kwargs)
        finally:
            flow.lowerings -= is_recorded


def run_stage(flow: FlowSteps, name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    methods = _first_methods(args, kwargs)
    with flow.recording() as is_recorded, ExitStack() as stack:
        for handle in methods.values() if is_recorded else ():
            flow.before_stage(handle)
        found = [flow.locate(handle, method) for method, handle in methods.items() if is_recorded]
        tracks = [track for track in found if track]
        if tracks:
            named = enumerate(zip(methods, found, strict=True))
            flow.duplicate_methods = [method for i, (method, track) in named if track in found[:i]]
            for method, track in zip(methods, found, strict=True):
                if track and not flow.journal.passes and method not in flow.duplicate_methods:
                    flow.name_method(track, method)
        if not tracks and not flow.guard.fault:
            stack.enter_context(flow.guard.muted())
        elif tracks and flow.stage != name and not flow.journal.passes:
            stack.enter_context(flow.scope("stage", name, tracks[0]))
        result = with_stack_room(partial(original, *args, **kwargs))
        label = f"end of {flow.stage or name}"
        results = _methods(result) if tracks else {}
        ended = {method: flow.locate(handle, label=label) for method, handle in results.items()}
    if (
        name == "to_executorch"
        and is_recorded
        and (tracks or flow.guard.fault)
        and not flow.journal.passes
    ):
        infos = {method: track.info for method, track in ended.items() if track}
        flow.dispatcher.program_finished(LiveProgram(infos, result, result.write_to_file))
    return result


def first_graph(args: tuple[Any, ...], kwargs: dict[str, Any]) -> GraphHandle | None:
    return next(iter(_first_methods(args, kwargs).values()), None)


def _methods(thing: Any) -> dict[str, GraphHandle]:
    """Return the graphs, by method name, in an argument or a result of a stage."""
    fields = getattr(thing, "__dict__", {})
    for name in ("_edge_programs", "_execution_programs", "method_to_edge_program"):
        thing = fields.get(name, thing)
    named = thing if isinstance(thing, dict) else {"forward": thing}
    return {name: handle for name, each in named.items() if (handle := handle_of(each))}


def _first_methods(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, GraphHandle]:
    return next(filter(None, map(_methods, (*args, *kwargs.values()))), {})
