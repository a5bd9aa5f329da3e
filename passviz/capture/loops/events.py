"""The raw events inside a pass. `step_builder` decides which of them become steps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from torch import fx

from passviz.capture.locations import KnownStack
from passviz.capture.loops.loop_sites import LoopSite
from passviz.capture.pass_code import PassCode
from passviz.capture.snapshots.identity import Visit
from passviz.capture.snapshots.recorded_graph import Change
from passviz.trace import Match, Step


class Turn(Struct, eq=False):
    """One turn of a loop inside a pass, and what happened in it."""

    loop: Loop
    item: Any  # the item of a `for` loop
    current_node: fx.Node | None
    tick: int
    seconds: float  # the start time while the turn runs, and its duration afterwards
    rewrite_graph: fx.Graph | None  # the graph whose edits an enclosing turn was already collecting
    events: list[Event] = []
    searched: bool = False  # it looked through a whole graph
    outer: Turn | None = None  # the enclosing turn that has a current node
    tried: bool = False  # in a retry loop, this turn did more than evaluate the final test
    visit: Visit | None = None  # set if the turn builds nodes in a new graph
    node_id: int | None = None
    node_graph: int | None = None


class Loop(Struct, eq=False):
    """One run of a loop inside a pass, with the turns that are worth keeping."""

    facts: tuple[Any, ...]
    rewrite_graph: fx.Graph | None  # the journal's `rewrite_graph` when the loop began
    current_node: fx.Node | None = None  # for a retry loop, the node that it works on
    turns: list[Turn] = []  # only the turns that edited or searched a graph
    turn: Turn | None = None
    kept: int = 0
    exhausted: bool = False
    aborted: bool = False
    closed: bool = False  # its pass's step has ended, so any further turns are ignored
    running: bool = False  # it is a copy for a preview, whose last turn is under way
    pending: int = 0  # a worklist's length when the last turn began
    grew_idle: bool = False  # its worklist grew without an edit, so it is only a traversal
    unordered: Iterator[Any] | None = None  # the rest of the set, if it loops over one
    overflow: list[Event] | None = None  # the changes of the turns beyond `MAX_TURNS`

    @property
    def site(self) -> LoopSite:
        return LoopSite(*self.facts)


class NestedStep(Struct, eq=False):
    """A step that is being collected in memory: a pass, or a round or pattern inside one."""

    step: Step
    code: PassCode | None = None
    subject: Any = None
    events: list[Event] = []
    searched: bool = False
    found: list[tuple[Any, Match]] = []  # what its matchers returned
    stacks: list[KnownStack] = []  # the call stacks from which its retraces have created nodes


Event = Change | Loop | NestedStep


def is_eventful(events: list[Event]) -> bool:
    """Return whether these events include a real change to a graph, or another pass."""
    return any(
        bool(event.edits)
        if isinstance(event, Change)
        else isinstance(event, NestedStep) or any(is_eventful(turn.events) for turn in event.turns)
        for event in events
    )


def changes_in(span: Turn | NestedStep) -> list[Change]:
    changes: list[Change] = []
    for event in span.events:
        if isinstance(event, Loop):
            changes += [change for turn in event.turns for change in changes_in(turn)]
            changes += [change for change in event.overflow or () if isinstance(change, Change)]
        else:
            changes += [event] if isinstance(event, Change) else changes_in(event)
    return changes
