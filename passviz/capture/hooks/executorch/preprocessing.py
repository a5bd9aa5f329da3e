"""Hooks a backend's `preprocess` and `preprocess_multimethod`, making a step of each partition.

A backend that is given all its partitions at once need not say when it moves on to the next, so a
partition's step begins when the backend is first seen to use it.
"""

from __future__ import annotations

from typing import Any

from torch.utils._pytree import tree_leaves

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.pass_objects import GRAPHS, GraphHandle, handle_of
from passviz.capture.snapshots.tracked_graph import TrackedGraph


class PreprocessHooks:
    """Groups a backend's work under the partition that it works on."""

    def __init__(self, flow: FlowSteps) -> None:
        self._flow = flow
        self._given: dict[TrackedGraph, GraphHandle] = {}
        self._done: set[TrackedGraph] = set()
        self._current: TrackedGraph | None = None
        self._depth = 0  # how many scopes were open before the partition's own

    def run(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        flow = self._flow
        with flow.recording() as is_recorded:
            given = self._graphs_in([args, kwargs]) if is_recorded else {}
            only = next(iter(given.values())) if len(given) == 1 else None
            if not given or self._given:
                flow.locate(only)
                return original(*args, **kwargs)
            self._given, self._depth, flow.on_use = given, len(flow.scopes), self._switch_to
            try:
                flow.locate(only)
                result = original(*args, **kwargs)
                for track, handle in given.items():
                    if track not in self._done and track is not self._current:
                        flow.locate(handle)
                self._end_current()
                return result
            except BaseException as error:
                flow.close(self._depth, error)
                raise
            finally:
                self._given, self._done, self._current, flow.on_use = {}, set(), None, None

    def _graphs_in(self, arguments: Any) -> dict[TrackedGraph, GraphHandle]:
        flow, found = self._flow, {}
        for each in tree_leaves(arguments):
            if isinstance(each, GRAPHS) and (handle := handle_of(each)):
                descent = flow.tracks.descent(handle.graph)
                is_cut = descent and descent.track.info.kind == "partition"
                if track := descent.track if descent and is_cut else flow.locate(handle):
                    found[track] = handle
        return found

    def _switch_to(self, track: TrackedGraph) -> None:
        if track in self._given and track is not self._current:
            self._end_current()
            self._current = track
            self._flow.open("graph", _step_name(track), track)

    def _end_current(self) -> None:
        flow, track, self._current = self._flow, self._current, None
        if track is None:
            return
        if track.graph is not None:
            flow.catch_up(track, GraphHandle(track.graph), "serialize")
        flow.close(self._depth)
        self._done.add(track)
        if track.info.kind == "partition":
            flow.tracks.release(track)


def _step_name(track: TrackedGraph) -> str:
    """Name a partition's step. Each method numbers its own partitions, so the name includes the
    method's, which keeps the step's key independent of the other methods."""
    names = [track.info.name]
    while track.parent:
        track = track.parent
        names.append(track.info.name)
    return " of ".join(names).removesuffix(" of forward")
