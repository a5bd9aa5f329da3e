"""Follows each compile through its stages: pre-grad, joint, forward and backward.

Each stage has a graph of its own. A compile also traces many helper graphs, so the recorder is
muted throughout, and `passes` unmutes it only for passes that run on the stage's graph.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import fx

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.guard import guarded
from passviz.capture.hooks.inductor import lineage
from passviz.capture.hooks.inductor.entries import lowering_pattern_in
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.observer import INDUCTOR, LiveCompile
from passviz.capture.pass_objects import GraphHandle, first_argument, handle_of
from passviz.capture.snapshots.tracked_graph import TrackedGraph
from passviz.capture.snapshots.tracker import CompilePlace
from passviz.trace.graph import GraphRole
from passviz.trace.step import CODE_GENERATION

DEFERS_INTERRUPTS = True  # read by `guard`

_COMPILE_FX = "torch._inductor.compile_fx"
_NO_COMPILES = "torch.compile is not recorded"


@dataclass
class _Stage:
    track: TrackedGraph
    depth: int  # how many scopes were open before it


@dataclass
class _Compile:
    live: LiveCompile
    stage: _Stage | None = None
    staged: bool = False  # some stage of it has begun
    # How many of Inductor's pass runners are active; they recurse for subgraphs.
    pass_runners: int = 0
    in_region: bool = False  # a nested compile region is being partitioned before its outer graph


class _Current(threading.local):
    compile: _Compile | None = None


class Compiles:
    """Opens and closes the stages of the compile that is under way."""

    def __init__(self, flow: FlowSteps) -> None:
        self.guard = flow.guard
        self._flow = flow
        self._current = _Current()
        self._unnamed = 0

    def install(self, installer: HookInstaller) -> None:
        hooks: dict[str, Callable[..., Any]] = {
            "compile_fx": self._compile,
            "_recursive_pre_grad_passes": self._pre_grad,
            "_recursive_joint_graph_passes": self._joint,
            "partition_fn": self._partition,
            "fx_codegen_and_compile": self._lower,
            "_recursive_post_grad_passes": self._post_grad,
        }
        for name, hook in hooks.items():
            installer.hook(f"{_COMPILE_FX}:{name}", _NO_COMPILES, hook)
        regions = "torch._functorch._aot_autograd.graph_compile:run_joint_graph_passes_on_hops"
        installer.hook(regions, None, self._regions)
        # A program registers its own patterns outside any compile.
        for tracer in ("fwd_only", "joint_fwd_bwd"):
            loss = "the graphs of patterns may be taken for models"
            installer.hook(f"torch._inductor.pattern_matcher:{tracer}", loss, self._muted)
        lineage.install(installer, self._flow.tracks.ancestry)

    def track_of(self, graph: fx.Graph) -> TrackedGraph | None:
        """Return the tracked graph if `graph` is the current stage's or a subgraph of it, else
        None."""
        current = self._current.compile
        if current is None or current.stage is None or self.guard.fault:
            return None
        top = current.stage.track
        if graph is top.module.graph:
            return top
        track = root = self._flow.tracks.watched.get(graph)
        while root and root.parent:
            root = root.parent
        return track if root is top else None

    def joint_begins(self, module: fx.GraphModule) -> None:
        """Begin the joint stage, unless it has begun already."""
        current = self._current.compile
        if current and not (current.stage and current.stage.track.info.role == "joint"):
            self._begin(current, "joint", module)

    def end_stage(self) -> None:
        if current := self._current.compile:
            self._end(current)

    @property
    def backend_stage(self) -> TrackedGraph | None:
        """The graph that a backend other than Inductor is at work on, if one is."""
        current = self._current.compile
        if not (current and current.stage) or current.live.backend == INDUCTOR:
            return None
        return None if self.guard.thread.muted else current.stage.track

    def run_backend(
        self,
        live: Callable[[], LiveCompile],
        role: GraphRole,
        module: Any,
        proceed: Callable[[], Any],
    ) -> Any:
        """Call a backend other than Inductor, or one of its compilers, as a stage."""
        current = self._current.compile
        if current and role != "pre-grad" and current.live is live():
            return self._backend_stage(current, role, module, proceed)
        with self._compiling(live) as current:
            if current is None:
                return proceed()
            try:
                if role == "pre-grad":
                    self._flow.dispatcher.compile_begins(current.live)
                return self._backend_stage(current, role, module, proceed)
            finally:
                current.live.inputs = ()

    def leave_backend(self, module: Any) -> bool:
        """End a backend's stage as it gives `module` to AOTAutograd or Inductor. Return False if
        that happens inside a pass, which then contains all that follows."""
        flow, handle = self._flow, handle_of(module)
        flow.before_step()
        if handle:
            flow.before_stage(handle)
        if flow.journal.passes:
            return False
        if handle and flow.tracks.is_whole(handle.graph):
            flow.locate(handle)
        self.end_stage()
        return True

    def _backend_stage(
        self, current: _Compile, role: GraphRole, module: Any, proceed: Callable[[], Any]
    ) -> Any:
        self._begin(current, role, module)
        stage = current.stage
        if stage:
            self._flow.scopes[-1].runs_users_code = True
        with self.guard.unmuted():
            compiled = proceed()
            self._flow.before_step()
        if stage and current.stage is stage:
            self._end(current)
            if not self.guard.fault:
                self._flow.dispatcher.backend_returned(self._flow.tracks, stage.track, compiled)
        return compiled

    def _compile(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer = self._current.compile
        if handle := handle_of(first_argument(args, kwargs)):
            self._flow.before_stage(handle)
        if self.backend_stage and self.leave_backend(first_argument(args, kwargs)):
            return self._outside_compile(partial(self._compile, original, *args, **kwargs))
        if outer and not outer.staged:  # `compile_fx` calls itself after applying its options
            return original(*args, **kwargs)
        inputs = args[1] if len(args) > 1 else kwargs.get("example_inputs_", ())
        with self._compiling(partial(self.new_compile, inputs)) as current:
            if current is None:
                return original(*args, **kwargs)
            try:
                self._flow.dispatcher.compile_begins(current.live)
                return original(*args, **kwargs)
            finally:
                current.live.inputs = ()  # the recorder must not keep the program's tensors alive

    def new_compile(self, inputs: Any, backend: str = INDUCTOR) -> LiveCompile:
        state = sys.modules.get("torch._inductor.virtualized")
        ahead = state is not None and state.V.aot_compilation is True
        known = torch._guards.CompileContext.current_compile_id()
        if known is None or ahead:
            # Dynamo gives a compile id only to graphs that it passes to a compiler itself.
            name = f"{'aot' if ahead else 'fx'}/{self._unnamed}"
            self._unnamed += 1
        else:
            name = str(known)
        return LiveCompile(name, tuple(inputs), ahead, backend)

    @contextmanager
    def _compiling(self, live: Callable[[], LiveCompile]) -> Iterator[_Compile | None]:
        """Make a new compile current for a block. Yield None if it is not recorded, because a pass,
        a monitor or another compile started it."""
        flow, outer = self._flow, self._current.compile
        with flow.recording() as is_recorded:
            is_own = is_recorded and outer is None and not flow.journal.passes
            current = self._current.compile = _Compile(live()) if is_own else None
            try:
                with self.guard.muted():
                    yield current
            except BaseException as error:
                if current:
                    self._end(current, error)
                raise
            else:
                if current:
                    self._end(current)
            finally:
                self._current.compile = outer

    def _pre_grad(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        current = self._current.compile
        if current is None or current.pass_runners:
            return original(*args, **kwargs)
        self._begin(current, "pre-grad", first_argument(args, kwargs))
        result = self._run_passes(current, partial(original, *args, **kwargs))
        self._end(current)
        return result

    def _joint(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run the joint passes. The stage stays open afterwards, for the partitioner or
        freezing."""
        current = self._current.compile
        if current is None or current.pass_runners:
            return original(*args, **kwargs)
        self.joint_begins(first_argument(args, kwargs))
        return self._run_passes(current, partial(original, *args, **kwargs))

    def _partition(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        halves = original(*args, **kwargs)
        if current := self._current.compile:
            self._end(current, label="partitioning")
        return halves

    def _regions(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        current = self._current.compile
        if current is None or current.in_region:
            return original(*args, **kwargs)
        current.in_region = True
        try:
            return original(*args, **kwargs)
        finally:
            current.in_region = False

    def _lower(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Record the post-grad passes, and any failure in lowering or code generation."""
        module, proceed = first_argument(args, kwargs), partial(original, *args, **kwargs)
        role: GraphRole = "backward" if kwargs.get("is_backward") else "forward"
        if self.backend_stage and self.leave_backend(module):
            return self._outside_compile(partial(self._lower, original, *args, **kwargs))
        current = self._current.compile
        if current:
            nested = current.stage and current.stage.track.info.role != "joint"
            return (
                self._outside_compile(proceed)
                if nested
                else self._lowered(current, role, module, proceed)
            )
        # A backward graph is compiled later, at the first `backward()`.
        descent = self._flow.tracks.descent(module.graph)
        known = descent.track.compile if descent else None
        with self._compiling(lambda: known or self.new_compile(())) as late:
            return self._lowered(late, role, module, proceed) if late else proceed()

    def _lowered(
        self, current: _Compile, role: GraphRole, module: Any, proceed: Callable[[], Any]
    ) -> Any:
        flow = self._flow
        self._begin(current, role, module)
        stage = current.stage
        try:
            compiled = proceed()
        except Exception as error:
            if stage and flow.tracks.watched.get(stage.track.graph) is None:
                flow.blame(error, CODE_GENERATION, lowering_pattern_in(error))
            self._end(current, error)
            raise
        self._end(current)
        if stage and not self.guard.fault:
            flow.dispatcher.graph_compiled(flow.tracks, stage.track, compiled)
        return compiled

    def _post_grad(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        current = self._current.compile
        if current is None or current.pass_runners:
            return original(*args, **kwargs)
        result = self._run_passes(current, partial(original, *args, **kwargs))
        if current.stage:
            self._finish_graph(current.stage.track, "after the passes")
        return result

    def _run_passes(self, current: _Compile, proceed: Callable[[], Any]) -> Any:
        current.pass_runners += 1
        try:
            return proceed()
        except BaseException as error:
            self._end(current, error)
            raise
        finally:
            current.pass_runners -= 1

    def _outside_compile(self, proceed: Callable[[], Any]) -> Any:
        """Run `proceed` as though no compile were under way. This is for a graph that is not the
        current stage's, such as a candidate in autotuning."""
        outer, self._current.compile = self._current.compile, None
        try:
            return proceed()
        finally:
            self._current.compile = outer

    def _muted(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self.guard.muted():
            return original(*args, **kwargs)

    @guarded
    def _begin(self, current: _Compile, role: GraphRole, module: fx.GraphModule) -> None:
        flow, live = self._flow, current.live
        self._end(current)
        current.staged = True
        descent = flow.tracks.descent(module.graph)
        source = descent.track if descent and descent.track.compile is live else None
        while source and source.parent:  # Its last node may come from a subgraph.
            source = source.parent
        if source and role == "joint":
            lineage.link_joint(module.graph, source, flow.tracks.ancestry)
        name = f"{live.name} {role}{' region' if current.in_region else ''}"
        track = flow.adopt(
            name, GraphHandle(module.graph, module), CompilePlace(live, role, source)
        )
        assert track
        current.stage = _Stage(track, len(flow.scopes))
        flow.open("stage", track.info.name, track)

    @guarded
    def _end(
        self, current: _Compile, error: BaseException | None = None, label: str = "after the passes"
    ) -> None:
        stage, current.stage = current.stage, None
        if stage is None:
            return
        if error is None:
            self._finish_graph(stage.track, label)
        self._flow.close(stage.depth, error)
        self._flow.tracks.stop_watching(stage.track)

    @guarded
    def _finish_graph(self, track: TrackedGraph, label: str) -> None:
        flow = self._flow
        if flow.tracks.watched.get(track.graph) is track:
            flow.catch_up(track, GraphHandle(track.module.graph, track.module), label)
            flow.tracks.stop_watching(track)
            flow.dispatcher.graph_finished(flow.tracks, track)
