"""What happened inside a pass, as it was heard. `step_builder` decides which of it become steps."""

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
    item: Any  # what a `for` loop took
    hand: fx.Node | None
    tick: int
    seconds: float  # the clock at its start, until it ends
    held: fx.Graph | None  # the graph whose edits an enclosing turn was already gathering
    events: list[Event] = []
    searched: bool = False  # it looked through a whole graph
    outer: Turn | None = None  # the turn that had a current node before this one
    tried: bool = False  # in a loop that retries, it was more than the closing test
    visit: Visit | None = None  # where it builds nodes in a new graph
    hand_id: int | None = None
    hand_graph: int | None = None


class Loop(Struct, eq=False):
    """One run of a loop inside a pass, with the turns that are worth keeping."""

    facts: tuple[Any, ...]
    held: fx.Graph | None  # as when it began
    hand: fx.Node | None = None  # the node that it retries on
    turns: list[Turn] = []  # those that did or searched something
    turn: Turn | None = None
    kept: int = 0
    exhausted: bool = False
    aborted: bool = False
    closed: bool = False  # its pass's step has ended, so any further turns are ignored
    running: bool = False  # it is a copy for a preview, whose last turn is under way
    pending: int = 0  # a worklist's length when the last turn began
    grew_idle: bool = False  # a worklist that grows without an edit is only a walk
    unordered: Iterator[Any] | None = None  # what is left of the set that it goes over
    surplus: list[Event] | None = None  # the changes of the turns past the limit

    @property
    def site(self) -> LoopSite:
        return LoopSite(*self.facts)


class NestedStep(Struct, eq=False):
    """A pass, or a round of a manager inside one."""

    step: Step
    code: PassCode | None = None
    subject: Any = None
    events: list[Event] = []
    searched: bool = False
    found: list[tuple[Any, Match]] = []  # what its matchers returned
    stacks: list[KnownStack] = []  # from which its retraces have made nodes


Event = Change | Loop | NestedStep


def is_eventful(events: list[Event]) -> bool:
    """True if a graph really changed in them, or another pass ran."""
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
            changes += [change for change in event.surplus or () if isinstance(change, Change)]
        else:
            changes += [event] if isinstance(event, Change) else changes_in(event)
    return changes
