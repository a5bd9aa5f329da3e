"""Hooks on torch.export, which rebuilds a graph without being a pass."""

from __future__ import annotations

from functools import partial
from typing import Any

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.hooks.fx.meta import MetaHook
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.pass_objects import first_argument, handle_of

# torch runs passes of its own inside these, on graphs that are only half made.
_REBUILDS = {
    "torch.export.exported_program:ExportedProgram.run_decompositions": "decompose",
    "torch.export._trace:_export": "export",
}


def install(places: HookInstaller, flow: FlowSteps, meta: MetaHook) -> None:
    for path, name in _REBUILDS.items():
        places.hook(path, f"the step {name} is not recorded", partial(_rebuild, flow, meta, name))


def _rebuild(
    flow: FlowSteps, meta: MetaHook, name: str, original: Any, /, *args: Any, **kwargs: Any
) -> Any:
    with flow.listening() as heard:
        held = handle_of(first_argument(args, kwargs)) if heard else None
        # Exporting a model that no pass has touched yet is not part of its lowering.
        track = flow.locate(held) if held and flow.tracks.descent(held.graph) else None
        proceed = partial(original, *args, **kwargs)
        if track:  # the graph that comes out is read whole
            proceed = partial(meta.unheard, proceed)
        start = flow.guard.clock()
        try:
            with flow.guard.muted():
                result = proceed()
        except Exception as error:
            if track:
                flow.blame(error, name)
            raise
        if track and (rebuilt := handle_of(result)):
            flow.catch_up(track, rebuilt, name, seconds=flow.guard.clock() - start)
        return result
