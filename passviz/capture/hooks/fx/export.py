"""Hooks on torch.export and on decomposition, which rebuild a whole graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.functions.detected import DetectedFunctions
from passviz.capture.hooks.fx.meta import MetaHook
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.locations import definition
from passviz.capture.pass_code import PassCode
from passviz.capture.pass_objects import first_argument, handle_of
from passviz.capture.pass_runner import PassFacts
from passviz.capture.pass_steps import PassSteps

_DECOMPOSE = "torch.export.exported_program:ExportedProgram.run_decompositions"


def install(
    installer: HookInstaller,
    flow: FlowSteps,
    meta: MetaHook,
    passes: PassSteps,
    detected: DetectedFunctions,
) -> None:
    def decompose(original: Any, program: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Record a script's call as a pass, and a lowering's call as a change between passes."""
        with flow.recording() as is_recorded:
            is_own = is_recorded and not (flow.in_lowering or flow.journal.passes)
            if not (is_own and detected.is_model(program.graph)):
                return _rebuild(flow, meta, "decompose", original, program, *args, **kwargs)
            subject = inspect.unwrap(original)
            at = definition(subject)
            facts = PassFacts(subject.__name__, True, PassCode((), {}, at, at))
            proceed = partial(meta.without_hook, original, program, *args, **kwargs)
            return passes.run(subject, program, partial(_retraced, flow, proceed), None, facts)

    installer.hook(_DECOMPOSE, "decompositions are not recorded", decompose)
    export = partial(_rebuild, flow, meta, "export")
    installer.hook("torch.export._trace:_export", "the step export is not recorded", export)


def _retraced(flow: FlowSteps, proceed: Callable[[], Any]) -> Any:
    """Note what each node becomes, but leave out the passes that torch runs on the way."""
    thread, journal = flow.guard.thread, flow.journal
    was_muted, thread.muted = thread.muted, True
    journal.rebuilding += 1
    try:
        return proceed()
    finally:
        journal.rebuilding -= 1
        thread.muted = was_muted


def _rebuild(
    flow: FlowSteps, meta: MetaHook, name: str, original: Any, /, *args: Any, **kwargs: Any
) -> Any:
    with flow.recording() as is_recorded:
        handle = handle_of(first_argument(args, kwargs)) if is_recorded else None
        # Exporting a model that no pass has touched yet is not part of its lowering.
        track = flow.locate(handle) if handle and flow.tracks.descent(handle.graph) else None
        proceed = partial(original, *args, **kwargs)
        if track:  # the resulting graph is read in full anyway
            proceed = partial(meta.without_hook, proceed)
        start = flow.guard.clock()
        try:
            # torch runs passes of its own in here, on graphs that are only half made.
            with flow.guard.muted():
                result = proceed()
        except Exception as error:
            if track:
                flow.blame(error, name)
            raise
        if track and (rebuilt := handle_of(result)):
            flow.catch_up(track, rebuilt, name, seconds=flow.guard.clock() - start)
        return result
