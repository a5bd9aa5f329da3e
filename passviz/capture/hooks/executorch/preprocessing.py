"""The hook on a backend's `preprocess` and `preprocess_multimethod`: a step for each partition.

A backend that is given all its partitions at once need not say when it moves on to the next, so
a partition's step begins when the backend is first seen to use it.
"""

from __future__ import annotations

from typing import Any

from torch.utils._pytree import tree_leaves

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.pass_objects import GRAPHS, GraphHandle, handle_of
from passviz.capture.snapshots.tracked_graph import TrackedGraph


class PreprocessHooks:
    """Groups what a backend does under the partition that it does it to."""

    def __init__(self, flow: FlowSteps) -> None:
        self._flow = flow
        self._given: dict[TrackedGraph, GraphHandle] = {}
        self._done: set[TrackedGraph] = set()
        self._current: TrackedGraph | None = None
        self._depth = 0  # of the scopes around the partitions' own

    def run(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        flow = self._flow
        with flow.listening() as heard:
            given = self._graphs_in([args, kwargs]) if heard else {}
            only = next(iter(given.values())) if len(given) == 1 else None
            if not given or self._given:
                flow.locate(only)
                return original(*args, **kwargs)
            self._given, self._depth, flow.on_use = given, len(flow.scopes), self._turn_to
            try:
                flow.locate(only)
                result = original(*args, **kwargs)
                for track, held in given.items():
                    if track not in self._done and track is not self._current:
                        flow.locate(held)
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
            if isinstance(each, GRAPHS) and (held := handle_of(each)):
                descent = flow.tracks.descent(held.graph)
                is_cut = descent and descent.track.info.kind == "partition"
                if track := descent.track if descent and is_cut else flow.locate(held):
                    found[track] = held
        return found

    def _turn_to(self, track: TrackedGraph) -> None:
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
    """Each method numbers its own partitions, and a key must not depend on the other methods."""
    names = [track.info.name]
    while track.parent:
        track = track.parent
        names.append(track.info.name)
    return " of ".join(names).removesuffix(" of forward")
