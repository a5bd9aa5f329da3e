"""Opens and closes the turns of loops. Loop probes call this, so it must be fast."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from operator import length_hint
from types import FrameType
from typing import Any

from torch import fx

from passviz.capture.loops.events import Loop, Turn
from passviz.capture.loops.journal import Journal
from passviz.capture.loops.loop_sites import LoopSite

DEFERS_INTERRUPTS = True  # read by `guard`

MAX_TURNS = 5_000  # the turns recorded of one repeating loop; the rest become a single step
# These indexes read a loop's facts without the cost of building a `LoopSite`.
_REPEATS, _TAKES, _RETRIES = map(LoopSite._fields.index, ("repeats", "takes", "retries"))


class _Loops(threading.local):
    def __init__(self) -> None:
        self.open: list[Loop | None] = []


class Turns:
    """The object that loop probes call, which opens and closes turns in the journal."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._guard = journal.guard
        self._thread = journal.guard.thread
        self._loops = _Loops()

    def enter(self, facts: tuple[Any, ...]) -> None:
        # The loops of a detected function are followed by their line events.
        self._loops.open.append(None if self._thread.in_detected else self.open_loop(facts))

    def over(self, items: Iterable[Any]) -> Iterable[Any]:
        loop = self._loops.open[-1]
        # A Proxy reads its caller's bytecode to learn how it is being iterated.
        if loop is None or isinstance(items, fx.Proxy):
            return items
        if type(items) in (set, frozenset):
            items = loop.unordered = iter(items)
        return self._each(loop, items)

    def again(self, in_test: bool, pending: Any = None) -> bool:
        """Begin a turn of a probed `while` loop. `in_test` says that its test does the work."""
        loop = self._loops.open[-1]
        if loop is not None:
            self.begin_test(loop, in_test, pending, sys._getframe(1))
        return True

    def body(self) -> None:
        loop = self._loops.open[-1]
        if loop and loop.turn:
            loop.turn.tried = True

    def bound(self, outcome: Any, ends: bool) -> Any:
        loop = self._loops.open[-1]
        if loop and isinstance(outcome, bool):
            loop.exhausted = outcome is ends
        return outcome

    def abort(self) -> None:
        if loop := self._loops.open[-1]:
            loop.aborted = True

    def leave(self) -> None:
        if loop := self._loops.open.pop():
            self.close_loop(loop)

    def leave_all(self) -> None:
        """Close this thread's probed loops, because their pass's step ends before they do."""
        opened = self._loops.open
        for loop in filter(None, opened[::-1]):
            self.close_loop(loop)
        opened[:] = [None] * len(opened)

    def open_loop(self, facts: tuple[Any, ...]) -> Loop | None:
        journal = self._journal
        # Inside a retrace, the node being run is the unit of work.
        if not self._thread.in_pass or journal.rebuilding:
            return None
        loop = Loop(facts, journal.rewrite_graph)
        if facts[_RETRIES] and journal.node_turn:
            # Each try on the current node is a rewrite of its own.
            loop.current_node, journal.rewrite_graph = journal.node_turn.current_node, None
        return loop

    def begin_test(self, loop: Loop, in_test: bool, pending: Any, frame: FrameType) -> None:
        """Begin a turn of a `while` loop, ahead of its test. `pending` is its worklist, if any."""
        item = loop.current_node
        if isinstance(pending, (list, deque, set, dict)):
            grew = loop.turn is not None and len(pending) >= loop.pending
            kept = loop.kept
            self.end_turn(loop)
            loop.grew_idle |= grew and loop.kept == kept
            loop.pending, loop.exhausted = len(pending), not pending
            if pending and isinstance(pending, (list, deque)):
                item = pending[loop.facts[_TAKES]]
        self.begin_turn(loop, item, frame)
        if loop.turn and loop.facts[_RETRIES]:
            loop.turn.tried = in_test

    def close_loop(self, loop: Loop) -> None:
        loop.closed = True
        if loop.overflow is not None:
            self._thread.muted, self._thread.in_pass = False, not self._guard.fault
            self._journal.flush(into=loop.overflow)
        self.end_turn(loop)
        # A set's order differs from run to run, and a tick must mean the same turn in each.
        self._journal.tick += length_hint(loop.unordered)
        self._journal.rewrite_graph = loop.rewrite_graph
        loop.rewrite_graph = loop.current_node = loop.unordered = None

    def _each(self, loop: Loop, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if loop.closed or not self.begin_turn(loop, item):
                yield item
        self.end_turn(loop)
        loop.exhausted = True

    def begin_turn(self, loop: Loop, item: Any, frame: FrameType | None = None) -> bool:
        """Begin a turn on `item`, and return whether an observer wants it skipped."""
        journal = self._journal
        if loop.turn is not None:
            self.end_turn(loop)
        elif loop.overflow is None and journal.has_unflushed_edits():
            journal.flush()
        self._guard.deliver_interrupt()
        if loop.kept >= MAX_TURNS and loop.facts[_REPEATS]:
            self._overflow(loop)
            return False
        journal.tick += 1
        current_node = item if type(item) is fx.Node else self._node_in(item)
        turn = loop.turn = Turn(
            loop, item, current_node, journal.tick, self._guard.clock(), journal.rewrite_graph
        )
        journal.spans.append(turn)
        if current_node is not None and current_node.graph is not journal.rewrite_graph:
            if current_node.graph in journal.tracks.watched:
                journal.rewrite_graph, journal.node_turn, turn.outer = (
                    current_node.graph,
                    turn,
                    journal.node_turn,
                )
            else:
                turn.current_node = None
        watch = journal.on_turn
        return bool(watch and watch(turn.tick, frame or sys._getframe(2), turn.current_node))

    def end_turn(self, loop: Loop) -> None:
        turn, journal = loop.turn, self._journal
        if turn is None:
            return
        loop.turn = None
        journal.rewrite_graph = turn.rewrite_graph
        if turn.visit:
            journal.tracks.ancestry.settle(turn.visit)
            journal.visits.append(turn.visit)
            journal.rebuilt_at = loop.facts[:2]
        if journal.has_unflushed_edits():
            journal.flush()
        spans = journal.spans
        if spans[-1] is not turn:  # the recorder failed during this turn
            return
        spans.pop()
        if journal.node_turn is turn:
            journal.node_turn, turn.outer = turn.outer, None
        if turn.searched:
            spans[-1].searched = True
        if self._is_worth_keeping(loop, turn):
            self._keep(loop, turn)

    def _is_worth_keeping(self, loop: Loop, turn: Turn) -> bool:
        if turn.tried and loop.kept:
            return True
        if turn.events:
            return turn.current_node is None or _holds_changes(turn)
        if (
            turn.current_node is not None
            or turn.rewrite_graph is not None
            or not loop.facts[_REPEATS]
        ):
            return False
        drained = loop.exhausted and loop.facts[_TAKES] is not None
        return turn.searched or (drained and loop.kept > 0)

    def _keep(self, loop: Loop, turn: Turn) -> None:
        turn.seconds = self._guard.clock() - turn.seconds
        if turn.current_node is not None:
            tracks = self._journal.tracks
            descent = tracks.descent(turn.current_node.graph)
            turn.node_id = tracks.ancestry.id_of(turn.current_node)
            turn.node_graph = descent.track.info.id if descent else None
            turn.current_node = None
        if type(turn.item) is fx.Node:
            turn.item = None  # it would keep every graph of a long loop alive
        turn.rewrite_graph = None
        if not loop.turns:
            self._journal.spans[-1].events.append(loop)
        loop.turns.append(turn)
        self._journal.version += 1
        loop.kept += 1

    def _overflow(self, loop: Loop) -> None:
        """Stop recording a loop's turns one by one, so that an endless loop cannot fill the
        memory."""
        if loop.overflow is None:
            loop.overflow = []
            self._thread.muted, self._thread.in_pass = True, False
        loop.kept += 1
        if loop.kept % MAX_TURNS == 0:
            self._journal.flush(into=loop.overflow)

    def _node_in(self, item: Any) -> fx.Node | None:
        """Find the current node in a loop item that is a pair, a group or a match."""
        if isinstance(item, (tuple, list)):
            return next((part for part in item[:4] if isinstance(part, fx.Node)), None)
        fields = getattr(item, "__dict__", None)
        if not fields or isinstance(item, fx.GraphModule):
            return None
        for nodes in (fields.get("returning_nodes"), fields.get("output_nodes"), fields.values()):
            for part in nodes or ():
                if isinstance(part, fx.Node):
                    return part
        return None


def _holds_changes(turn: Turn) -> bool:
    """Return whether a turn has any change at all. Even a relabelling must reach the trace."""
    return any(
        not isinstance(event, Loop) or any(map(_holds_changes, event.turns))
        for event in turn.events
    )
