"""Hooks on delegation: tagging nodes, cutting partitions out, and each backend's work on one."""

from __future__ import annotations

import inspect
import operator
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

from torch import fx

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.guard import guarded
from passviz.capture.hooks.executorch.preprocessing import PreprocessHooks
from passviz.capture.hooks.executorch.stages import first_graph, run_stage
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.pass_objects import GraphHandle, handle_of
from passviz.capture.snapshots.tracked_graph import TrackedGraph

_BACKEND = "executorch.exir.backend.backend_api"


def install(installer: HookInstaller, flow: FlowSteps) -> None:
    hooks, backends = _PartitionHooks(flow), PreprocessHooks(flow)
    loss = "partitions and the backend's passes are not recorded"

    def hook_overloads(dispatcher: Any) -> None:
        for function in dispatcher.registry.values():
            installer.patches.intercept(function, hooks.to_backend)

    def hook_backend(kind: type) -> None:
        # A backend may inherit these methods from a class that is not a backend.
        for base in inspect.getmro(kind):
            installer.hook_methods(base, ("preprocess", "preprocess_multimethod"), backends.run)

    installer.find(f"{_BACKEND}:to_backend", loss, hook_overloads)
    installer.find(
        f"{_BACKEND}:BackendDetails", loss, partial(installer.each_subclass, use=hook_backend)
    )
    installer.hook(f"{_BACKEND}:Partitioner.__call__", "tagging is not recorded", hooks.tag)
    installer.hook(f"{_BACKEND}:create_exported_program_from_submodule", loss, hooks.cut)
    installer.hook(f"{_BACKEND}:_create_partitions", loss, partial(hooks.then_read, "partition"))
    for name in ("lower_all_submodules_to_backend", "_partition_and_lower"):
        installer.hook(f"{_BACKEND}:{name}", loss, hooks.lower)


class _Cut(NamedTuple):
    """A partition that has been split off, and has not been numbered yet."""

    parent: TrackedGraph
    call: fx.Node
    backend: str
    handle: GraphHandle


class _PartitionHooks:
    def __init__(self, flow: FlowSteps) -> None:
        self.guard = flow.guard
        self._flow = flow
        self._backends: dict[str, str] = {}  # the backend of each delegation tag
        self._owners: list[tuple[TrackedGraph, Any]] = []  # the programs being partitioned
        self._cuts: list[_Cut] = []
        # The order in which the backends will lower their partitions.
        self._backend_order: dict[str, int] = {}

    def to_backend(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        whole = bool(args) and isinstance(args[0], str)
        if whole and self._flow.stage == "to_backend":
            self._read_owners("partition")
            return original(*args, **kwargs)
        name = "to_backend" if whole else "partition"
        try:
            return run_stage(self._flow, name, original, *args, **kwargs)
        finally:
            if not self.guard.thread.muted:
                self._owners, self._cuts, self._backend_order = [], [], {}

    def tag(self, original: Any, partitioner: Any, /, *args: Any, **kwargs: Any) -> Any:
        flow = self._flow
        with self._located(args, kwargs) as track:
            start = self.guard.clock()
            result = original(partitioner, *args, **kwargs)
            if track and (tagged := handle_of(result)):
                seconds = self.guard.clock() - start
                flow.catch_up(track, tagged, type(partitioner).__name__, seconds=seconds)
                self._backends = {tag: s.backend_id for tag, s in result.partition_tags.items()}
                self._owners.append((track, result.tagged_exported_program))
            return result

    def cut(
        self, original: Any, /, submodule: Any, owner: Any, tag: str, *rest: Any, **named: Any
    ) -> Any:
        result = original(submodule, owner, tag, *rest, **named)
        with self._flow.recording() as is_recorded:
            if is_recorded and self._owners and not self._flow.journal.passes:
                self._note_cut(result, tag, *rest, *named.values())
        return result

    def then_read(self, label: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not kwargs.get("is_submodule"):
            self._read_owners(label)
        return result

    def lower(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        flow = self._flow
        with flow.recording() as is_recorded:
            if is_recorded and flow.scopes and flow.scopes[-1].step.name == "partition":
                flow.close(len(flow.scopes) - 1)
                flow.open("stage", "to_backend", self._owners[0][0] if self._owners else None)
        return self.then_read("insert delegates", original, *args, **kwargs)

    @guarded
    def _note_cut(self, result: Any, tag: str, call: Any, *_: Any) -> None:
        tracks = self._flow.tracks
        descent, handle = tracks.descent(call.graph), handle_of(result)
        if descent is None or handle is None:
            return
        # Its inputs are new nodes that stand for the values which the call passes in.
        passed = {node.name: node for node in call.all_input_nodes}
        for node in handle.graph.find_nodes(op="placeholder"):
            if node.name in passed:
                tracks.ancestry.created(node, passed[node.name], None)
        results = handle.graph.output_node().args[0]
        tracks.ancestry.stands_for(call, results)
        for user in call.users:
            if user.target is operator.getitem:
                tracks.ancestry.stands_for(user, [results[user.args[1]]])
        backend = self._backends.get(tag, "")
        self._backend_order.setdefault(backend, len(self._backend_order))
        self._cuts.append(_Cut(descent.track, call, backend, handle))

    @guarded
    def _declare_cuts(self) -> None:
        """Write the new partitions to the trace, numbered like the `lowered_module_N` that each
        will become. That is the first free N in its owner, as each backend in turn takes its
        partitions in graph order."""
        cuts, self._cuts = self._cuts, []
        order, tracks = self._backend_order, self._flow.tracks
        earlier: Counter[TrackedGraph] = Counter()
        for cut in sorted(cuts, key=lambda c: (c.parent.info.id, order[c.backend], c.call)):
            owner = cut.call.graph.owning_module
            free = (n for n in count() if not hasattr(owner, f"lowered_module_{n}"))
            number = next(islice(free, earlier[cut.parent], None))
            earlier[cut.parent] += 1
            track = tracks.new_partition(cut.parent, number, cut.backend, cut.handle)
            self._flow.dispatcher.graph_appears(tracks, track)

    def _read_owners(self, label: str) -> None:
        with self._flow.recording() as is_recorded:
            if is_recorded:
                self._declare_cuts()
            for track, program in self._owners if is_recorded else ():
                self._flow.catch_up(
                    track, GraphHandle(program.graph, program.graph_module, (program,)), label
                )

    @contextmanager
    def _located(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Iterator[TrackedGraph | None]:
        with self._flow.recording() as is_recorded:
            yield self._flow.locate(first_graph(args, kwargs)) if is_recorded else None
