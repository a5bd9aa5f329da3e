"""Records the Inductor passes that `pass_calls` finds, and the partitioner."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.functions.detected import DetectedFunctions
from passviz.capture.hooks.inductor.compiles import Compiles
from passviz.capture.hooks.inductor.entries import function_name, is_matcher
from passviz.capture.hooks.inductor.pass_calls import (
    SORT,
    InductorPassCalls,
    is_required,
    matcher_name,
)
from passviz.capture.hooks.inductor.patterns import PatternSteps
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.locations import frames_from, is_framework
from passviz.capture.pass_code import PassCode, code_of
from passviz.capture.pass_objects import (
    GraphHandle,
    first_argument,
    handle_of,
)
from passviz.capture.pass_runner import PassFacts
from passviz.capture.pass_steps import PassSteps

# These rewrite only `meta["val"]`, between passes.
REFRESHES = (
    "torch._inductor.compile_fx:fake_tensor_prop",
    "torch._inductor.fx_utils:FakeTensorUpdater.incremental_update",
)
# These passes only move nodes, which reads better as one change than as a rewrite per node.
_UNPROBED = (SORT, "stable_sort", "reorder_for_locality", "fx_graph_cse")


class InductorPasses(InductorPassCalls):
    """Records Inductor's passes, and the partitioner, as steps."""

    def __init__(
        self, flow: FlowSteps, passes: PassSteps, compiles: Compiles, detected: DetectedFunctions
    ) -> None:
        self._detected = detected
        self._flow, self._passes, self._compiles = flow, passes, compiles
        self._patterns = PatternSteps(flow)
        self._partitioner: Any = None  # the partitioner that is running

    def install(self, installer: HookInstaller) -> None:
        super().install(installer)
        for path in REFRESHES:
            installer.hook(path, None, self._refresh)
        for name in ("min_cut_rematerialization_partition", "default_partition"):
            path = f"torch._functorch.partitioners:{name}"
            installer.hook(
                path, "the partitioner is not recorded", partial(self._partitions, False)
            )

        def hook_partitioner(kind: type) -> None:
            installer.hook_methods(kind, ("__call__",), partial(self._partitions, True))

        custom = "torch._inductor.custom_graph_pass:CustomPartitionerFn"
        installer.find(custom, None, partial(installer.each_subclass, use=hook_partitioner))
        self._patterns.install(installer)

    def _partitions(self, is_method: bool, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        subject = args[0] if is_method else inspect.unwrap(original)
        joint = first_argument(args[is_method:], kwargs)
        return self.partition(subject, joint, partial(original, *args, **kwargs))

    def partition(self, subject: Any, joint: Any, proceed: Callable[[], Any]) -> Any:
        """Run a partitioner as a pass on the joint graph. Its two halves are new graphs."""
        track = self._compiles.track_of(joint.graph)
        if track is None or track.compile is None or self._flow.journal.passes:
            return proceed()
        halves = []

        def run() -> None:
            self._partitioner = subject
            try:
                with self._flow.guard.muted():
                    halves.append(proceed())
            finally:
                self._partitioner = None

        facts = PassFacts(function_name(subject), True, code_of(subject))
        with self._flow.guard.unmuted():
            self._passes.run(subject, joint, run, None, facts)
        track.compile.partitioner = self._passes.latest
        return halves[0]

    def _apply(self, original: Any, matcher: Any, /, gm: Any) -> Any:
        def proceed() -> Any:
            handle = handle_of(gm)
            if handle is None or not self._flow.guard.thread.in_pass:
                return original(matcher, gm)
            return self._patterns.apply(matcher, handle.graph, partial(original, matcher, gm))

        self._detected.before_step()
        if self._passes.is_running:
            return proceed()
        return self._run(matcher_name(matcher), matcher, gm, proceed, lambda: 0)

    def _joint_begins(self, module: Any) -> None:
        self._compiles.joint_begins(module)

    def _refresh(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        flow = self._flow
        given = first_argument(args, kwargs)
        handle = handle_of(getattr(given, "gm", given))
        track = (
            self._compiles.track_of(handle.graph) if handle and not flow.journal.passes else None
        )
        result = original(*args, **kwargs)
        if track and handle:
            flow.catch_up(track, GraphHandle(handle.graph, handle.module), original.__name__)
        return result

    def _run(
        self,
        name: str,
        subject: Any,
        given: Any,
        proceed: Callable[[], Any],
        skip: Callable[[], Any] | None,
        nests: bool = False,
    ) -> Any:
        flow, handle = self._flow, handle_of(given)
        if handle is None:
            return proceed()
        if not flow.guard.thread.muted:
            # Scripts, other backends and torchao run these passes outside Inductor.
            self._detected.before_step()
            if not (flow.guard.thread.in_pass or self._detected.is_model(handle.graph)):
                return proceed()
        elif self._compiles.track_of(handle.graph) is None:
            return proceed()
        in_partitioner = self._partitioner is not None and self._passes.current is self._partitioner
        if self._passes.is_running and not (
            in_partitioner or (nests and flow.guard.thread.in_pass)
        ):
            return proceed()
        facts = PassFacts(name, is_required(name, subject), _code(name, subject))
        with flow.guard.unmuted():
            return self._passes.run(subject, given, proceed, skip, facts)


def _code(name: str, subject: Any) -> PassCode | None:
    """Return the code of a pass whose loops are not to be probed, or None for any other pass."""
    if is_matcher(subject):
        # A matcher has no code of its own, so its location is the line that runs it.
        frames = frames_from(sys._getframe())
        caller = next((f for f in frames if not is_framework(f.f_code.co_filename)), None)
        return PassCode((), {}, caller and (caller.f_code.co_filename, caller.f_lineno), None)
    return code_of(subject) if name in _UNPROBED else None
