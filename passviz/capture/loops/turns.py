"""What the probes in a pass's loops call. They must be quick, and do nothing outside a pass."""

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

MAX_TURNS = 5_000  # recorded of one repeating loop; the rest become a single step
# A loop's facts are read without building a Site.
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
        """A `while` loop is about to test. `in_test` says that the test does the work."""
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
        loop = Loop(facts, journal.held)
        if facts[_RETRIES] and journal.hand:
            # Each try on the current node is a rewrite of its own.
            loop.hand, journal.held = journal.hand.hand, None
        return loop

    def begin_test(self, loop: Loop, in_test: bool, pending: Any, frame: FrameType) -> None:
        """Begin a turn of a `while` loop, ahead of its test. `pending` is its worklist, if any."""
        item = loop.hand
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
        if loop.surplus is not None:
            self._thread.muted, self._thread.in_pass = False, not self._guard.fault
            self._journal.flush(into=loop.surplus)
        self.end_turn(loop)
        # A set's order differs from run to run, and a tick must mean the same turn in each.
        self._journal.tick += length_hint(loop.unordered)
        self._journal.held = loop.held
        loop.held = loop.hand = loop.unordered = None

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
        elif loop.surplus is None and journal.has_news():
            journal.flush()
        self._guard.deliver_interrupt()
        if loop.kept >= MAX_TURNS and loop.facts[_REPEATS]:
            self._overflow(loop)
            return False
        journal.tick += 1
        hand = item if type(item) is fx.Node else self._node_in(item)
        turn = loop.turn = Turn(loop, item, hand, journal.tick, self._guard.clock(), journal.held)
        journal.spans.append(turn)
        if hand is not None and hand.graph is not journal.held:
            if hand.graph in journal.tracks.watched:
                journal.held, journal.hand, turn.outer = hand.graph, turn, journal.hand
            else:
                turn.hand = None
        watch = journal.on_turn
        return bool(watch and watch(turn.tick, frame or sys._getframe(2), turn.hand))

    def end_turn(self, loop: Loop) -> None:
        turn, journal = loop.turn, self._journal
        if turn is None:
            return
        loop.turn = None
        journal.held = turn.held
        if turn.visit:
            journal.tracks.ancestry.settle(turn.visit)
            journal.visits.append(turn.visit)
            journal.rebuilt_at = loop.facts[:2]
        if journal.has_news():
            journal.flush()
        spans = journal.spans
        if spans[-1] is not turn:  # the recorder gave up inside this turn
            return
        spans.pop()
        if journal.hand is turn:
            journal.hand, turn.outer = turn.outer, None
        if turn.searched:
            spans[-1].searched = True
        if self._is_worth_keeping(loop, turn):
            self._keep(loop, turn)

    def _is_worth_keeping(self, loop: Loop, turn: Turn) -> bool:
        if turn.tried and loop.kept:
            return True
        if turn.events:
            return turn.hand is None or _holds_changes(turn)
        if turn.hand is not None or turn.held is not None or not loop.facts[_REPEATS]:
            return False
        drained = loop.exhausted and loop.facts[_TAKES] is not None
        return turn.searched or (drained and loop.kept > 0)

    def _keep(self, loop: Loop, turn: Turn) -> None:
        turn.seconds = self._guard.clock() - turn.seconds
        if turn.hand is not None:
            tracks = self._journal.tracks
            descent = tracks.descent(turn.hand.graph)
            turn.hand_id = tracks.ancestry.id_of(turn.hand)
            turn.hand_graph = descent.track.info.id if descent else None
            turn.hand = None
        if type(turn.item) is fx.Node:
            turn.item = None  # it would keep every graph of a long loop alive
        turn.held = None
        if not loop.turns:
            self._journal.spans[-1].events.append(loop)
        loop.turns.append(turn)
        self._journal.version += 1
        loop.kept += 1

    def _overflow(self, loop: Loop) -> None:
        """A loop that never ends must not fill the memory."""
        if loop.surplus is None:
            loop.surplus = []
            self._thread.muted, self._thread.in_pass = True, False
        loop.kept += 1
        if loop.kept % MAX_TURNS == 0:
            self._journal.flush(into=loop.surplus)

    def _node_in(self, item: Any) -> fx.Node | None:
        """The current node, where a loop goes over pairs, groups or matches."""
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
    """Even a mere relabelling must reach the trace."""
    return any(
        not isinstance(event, Loop) or any(map(_holds_changes, event.turns))
        for event in turn.events
    )
