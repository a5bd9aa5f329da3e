"""Collects the changes inside a pass, each under the loop turn in which it was made."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import FrameType

from torch import fx

from passviz.capture.guard import RecorderGuard, guarded
from passviz.capture.locations import SourceLine, editing_function, own_line, usual_line
from passviz.capture.loops.events import Event, NestedStep, Turn
from passviz.capture.pass_objects import GraphHandle
from passviz.capture.snapshots.identity import Visit
from passviz.capture.snapshots.recorded_graph import Change
from passviz.capture.snapshots.splitting import Handling
from passviz.capture.snapshots.tracked_graph import TrackedGraph
from passviz.capture.snapshots.tracker import Depth, GraphTracker

DEFERS_INTERRUPTS = True  # read by `guard`

TurnWatcher = Callable[[int, FrameType, fx.Node | None], bool]


class Journal:
    """The events of the passes that are running, nested by loop turn."""

    def __init__(self, guard: RecorderGuard, tracks: GraphTracker) -> None:
        self.guard = guard
        self.tracks = tracks
        self.spans: list[NestedStep | Turn] = []
        self.passes: list[NestedStep] = []
        self.tick = 0
        self.version = 0  # increases with each event
        self.on_turn: TurnWatcher | None = None
        # The turn that has a current node, and so becomes one rewrite.
        self.node_turn: Turn | None = None
        self.rewrite_graph: fx.Graph | None = None  # the graph of that node
        self.edited_at: SourceLine | None = None
        # Whether `edited_at` created a node; such a line is shown in preference to others.
        self.created = False
        self.editors: dict[str, SourceLine] = {}  # the functions that edited between passes
        self.touched = False  # the outermost pass has accessed some node's `meta`
        self.rebuilding = 0  # how many retraces are under way
        self.visits: list[Visit] = []  # the visits since a rebuilt graph was last read
        # The loop in which the pass builds a new graph itself.
        self.rebuilt_at: SourceLine | None = None
        # If set, this finds the line of an edit that is made outside the pass's own code, as in a
        # pattern's handler.
        self.locate: Callable[[], SourceLine | None] | None = None

    def begin(self, nested: NestedStep) -> None:
        if not self.spans:
            self.tick, self.touched = 0, False
        self.version += 1
        self.spans.append(nested)
        if nested.step.kind == "pass":
            self.passes.append(nested)

    def end(self, nested: NestedStep, dissolve: bool = False) -> None:
        """End a nested step. With `dissolve`, its events go to the enclosing span and it leaves no
        step."""
        del self.spans[self.spans.index(nested) :]
        if nested in self.passes:
            self.passes.remove(nested)
        if self.spans:
            self.spans[-1].events += nested.events if dissolve else [nested]
            self.spans[-1].searched = True
            self.version += 1
        else:
            self.node_turn = self.rewrite_graph = self.edited_at = self.rebuilt_at = None
            self.visits.clear()

    def own_line(self, boundary: object = None) -> SourceLine | None:
        if self.locate:
            return self.locate()
        code = self.passes[-1].code
        return own_line(code.ranks if code else {}, boundary)

    def line_in_visit(self, node: fx.Node, visited: fx.Node, boundary: object) -> SourceLine | None:
        """Return the pass's line that created `node`, searching the stack only up to `boundary`."""
        running = self.passes[-1]
        code = running.code
        if not self.rebuilding or code is None or self.locate:
            return self.own_line(boundary)
        # Most nodes just repeat an op for which the pass has no handler, and so have no line.
        op = node.op
        if op == visited.op and (
            op not in code.methods  # these two ops have handlers of the same name
            if op in ("placeholder", "output")
            else not code.handler and node.target is visited.target
        ):
            return None
        return usual_line(code.ranks, boundary, running.stacks)

    def note_edit(self, creating: bool = False) -> SourceLine | None:
        if not self.guard.thread.in_pass:
            if not self.spans and (editor := editing_function(sys._getframe(1))):
                self.editors.setdefault(*editor)
            return None
        if self.edited_at is not None and not creating:
            return None
        line = self.own_line()
        if self.edited_at is None or not self.created:
            self.edited_at, self.created = line, creating
        return line

    def has_unflushed_edits(self) -> bool:
        stale = self.tracks.stale
        return bool(stale) and (len(stale) > 1 or self.rewrite_graph not in stale)

    @guarded
    def flush(self, between: str = "", into: list[Event] | None = None) -> None:
        """Record the pending edits. If `between` is given, they become a `between` step of that
        name."""
        changes = self.tracks.flush(self.rewrite_graph)
        for change in changes if between else ():
            change.kind, change.name = "between", between
        self._add(changes, into)
        if not self.tracks.stale:
            self.edited_at = None

    @guarded
    def sync(self, track: TrackedGraph, handle: GraphHandle, depth: Depth = "weights") -> None:
        self._add(self.tracks.flush())
        rebuilt = handle.graph is not track.graph
        self._add(self.tracks.sync(track, handle, depth, self._handled))
        self.edited_at = None
        if rebuilt:
            self.visits.clear()
            self.rebuilt_at = None

    def _add(self, changes: list[Change], into: list[Event] | None = None) -> None:
        span = self.spans[-1]
        for change in changes:
            if change.kind == "edit":
                change.at = self.edited_at
                change.tick = span.tick if isinstance(span, Turn) else 0
        (span.events if into is None else into).extend(changes)
        self.version += bool(changes) and into is None

    def _handled(self, track: TrackedGraph) -> Mapping[int, Handling]:
        code = self.passes[-1].code
        handler = code.handler if code else None
        handled = dict.fromkeys(track.recorded.nodes, Handling(self.rebuilt_at))
        identity_of = self.tracks.ancestry.of
        for visit in self.visits:
            result = visit.result.id if visit.result else None
            handled[identity_of(visit.node).id] = Handling(visit.at or handler, visit.tick, result)
        return handled
